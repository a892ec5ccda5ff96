package wire

import (
	"cmp"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

const (
	// maxLanes bounds the cores that one loop keeps busy. Beyond it, the loop itself is the limit.
	maxLanes = 8
	// laneRecords is the least work that pays for a goroutine.
	laneRecords = 1000
)

func lanes() int { return min(runtime.GOMAXPROCS(0), runtime.NumCPU(), maxLanes) }

// InLanes does the work of some key groups, which have about so many records in all, on as many cores as that is worth.
func InLanes[Group any](groups []Group, records int, do func(Group) error) error {
	var taken atomic.Int64
	work := func() error {
		for i := taken.Add(1); i <= int64(len(groups)); i = taken.Add(1) {
			if err := do(groups[i-1]); err != nil {
				return err
			}
		}
		return nil
	}
	var others errgroup.Group
	for range min(lanes(), len(groups), records/laneRecords) - 1 {
		others.Go(work)
	}
	err := work()
	return cmp.Or(others.Wait(), err)
}
