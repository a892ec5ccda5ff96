package shuffle

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// A tracker works out the stage's progress from the shuffle's rounds and the
// workers' reports. It is safe for concurrent use, and does no I/O.
type tracker struct {
	changed     chan struct{}
	newDeadline chan struct{}
	skipShuffle bool
	stored      control.Progress // a predecessor's last report

	mu       sync.Mutex
	groups   []trackedGroup
	workers  map[string]trackedWorker // by the subject of the lease
	resuming bool                     // the shuffle has yet to say where its logs stand
	shuffled uint64
	totals   checkpoint // the shuffle's, up to there
}

type trackedGroup struct {
	wire.GroupReport
	lastEntry uint64 // the position of its shuffle log
	through   uint64
}

type trackedWorker struct {
	control.Worker
	member string // the same for all the pages of a report
	value  []byte // of its lease
	heard  time.Time
}

func newTracker(keyGroups int, skipShuffle bool, stored control.Progress) *tracker {
	return &tracker{
		changed: make(chan struct{}, 1), newDeadline: make(chan struct{}, 1), skipShuffle: skipShuffle, stored: stored, resuming: !skipShuffle,
		groups: make([]trackedGroup, keyGroups), workers: map[string]trackedWorker{},
	}
}

// update makes a change, and moves each group on. A group that has committed
// its last entry is as far as the shuffle is, which costs an idle group nothing.
func (t *tracker) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	for i := range t.groups {
		switch g := &t.groups[i]; {
		case t.skipShuffle:
			g.through = g.Source
		case g.Source >= g.lastEntry:
			g.through = t.shuffled
		default:
			g.through = max(g.through, min(g.Source, t.shuffled))
		}
	}
	signal(t.changed)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// deadlines copies what the groups that have reported wait for.
func (t *tracker) deadlines(into []deadline) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.groups {
		if g := &t.groups[i]; g.Commit > 0 {
			into[i] = deadline{g.Deadline, g.Source}
		}
	}
}

// watermark returns the shuffle's or, where each group has its own, the greatest: an idle group's
// stands still until it has something to close.
func (t *tracker) watermark() time.Time {
	greatest := watermark.None
	if t.totals.Clock != nil {
		greatest = t.totals.Clock.Watermark
	}
	for i := range t.groups {
		if g := &t.groups[i]; g.Commit > 0 && g.Watermark < watermark.End {
			greatest = max(greatest, g.Watermark)
		}
	}
	if greatest == watermark.None {
		return t.stored.Watermark
	}
	return greatest.Time()
}

func (t *tracker) resumed(through uint64, positions []uint64, totals checkpoint) {
	t.update(func() {
		t.resuming, t.shuffled, t.totals = false, through, totals
		for group, position := range positions {
			t.groups[group].lastEntry = position
		}
	})
}

func (t *tracker) wrote(r round) {
	t.update(func() {
		t.shuffled, t.totals = r.through, r.totals
		for i, group := range r.groups {
			t.groups[group].lastEntry = r.positions[i]
		}
	})
}

// renewed notes a write to a lease, and reports whether it says nothing new.
func (t *tracker) renewed(lease string, value []byte, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	w, known := t.workers[lease]
	if known {
		w.heard = now
		t.workers[lease] = w
	}
	return bytes.Equal(w.value, value)
}

func (t *tracker) heard(lease string, value []byte, r wire.Report, now time.Time) {
	t.update(func() {
		worker := control.Worker{ID: r.Member.Name, Groups: make([]int, 0, len(r.Groups)), Retrying: r.Waiting}
		for _, g := range r.Groups {
			if g.Group < 0 || g.Group >= len(t.groups) {
				continue
			}
			if worker.Groups = append(worker.Groups, g.Group); g.Commit > t.groups[g.Group].Commit {
				if g.Deadline != t.groups[g.Group].Deadline {
					signal(t.newDeadline)
				}
				t.groups[g.Group].GroupReport = g
			}
		}
		t.workers[lease] = trackedWorker{worker, r.Member.ID, value, now}
	})
}

func (t *tracker) left(lease string) { t.update(func() { delete(t.workers, lease) }) }

// progress returns what to report, and the least sequence of the shuffle stream
// that must stay.
func (t *tracker) progress(state control.State, now time.Time) (p control.Progress, keep uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var total engine.Counts
	p.Through, p.Settled, keep = math.MaxUint64, math.MaxUint64, math.MaxUint64
	p.Done = state.Ended() && !t.resuming && (t.skipShuffle || t.shuffled >= state.Last)
	p.Load = make([]int64, len(t.groups))
	allKnown := !t.resuming
	for i := range t.groups {
		g := &t.groups[i]
		p.Through, keep, p.Done = min(p.Through, g.through), min(keep, g.Input), p.Done && g.Finished
		p.Load[i], p.Keys = int64(g.Counts.Applied), p.Keys+int64(g.Keys)
		total.Add(g.Counts)
		p.Late += int64(g.Late)
		p.Settled = min(p.Settled, g.Settled)
		if g.Commit == 0 {
			if allKnown = false; i < len(t.stored.Load) {
				p.Load[i] = t.stored.Load[i]
			}
		}
	}
	if !allKnown {
		p.Keys = max(p.Keys, t.stored.Keys)
	}
	if p.Done {
		p.Through = max(p.Through, state.Last)
	}
	// Until every group has reported to this leader, its predecessor knew more.
	p.Through = max(p.Through, t.stored.Through)
	p.Settled = max(p.Settled, t.stored.Settled)
	p.Records = max(int64(total.Applied), t.stored.Records)
	p.DeadLetters = max(int64(total.DeadLetters)+t.totals.DeadLetters, t.stored.DeadLetters)
	p.Tally = total.Tally
	p.Add(t.totals.Tally)
	p.Raise(t.stored.Tally)
	p.Misaligned = max(int64(total.Misaligned), t.stored.Misaligned)
	p.Dropped = max(int64(total.Dropped), t.stored.Dropped)
	p.Late, p.Watermark = max(p.Late+t.totals.Late, t.stored.Late), t.watermark()
	p.Outputs = max(int64(total.Outputs), t.stored.Outputs)
	if p.Workers = t.liveWorkers(now); !p.Done {
		p.Waiting = waiting(p.Workers, len(t.groups))
	}
	return p, keep
}

// skipped returns a group that has finished without its log's last entry, or -1.
// That takes a shuffle stream which lost writes and used their sequences again.
// An entry beyond the end is no sign of it: a user's stream goes on, and the
// shuffle may write more of it before it hears of the end.
func (t *tracker) skipped(state control.State) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.IndexFunc(t.groups, func(g trackedGroup) bool {
		return g.Finished && g.Source < g.lastEntry && state.Ended() && g.lastEntry <= state.Last
	})
}

func (t *tracker) liveWorkers(now time.Time) (live []control.Worker) {
	maps.DeleteFunc(t.workers, func(_ string, w trackedWorker) bool { return now.Sub(w.heard) > streams.LeaseTTL })
	at := map[string]int{}
	for _, lease := range slices.Sorted(maps.Keys(t.workers)) { // a worker's first page comes first
		w := t.workers[lease]
		if i, paged := at[w.member]; paged && w.member != "" {
			live[i].Groups = slices.Compact(slices.Sorted(slices.Values(slices.Concat(live[i].Groups, w.Groups))))
			continue
		}
		at[w.member], live = len(live), append(live, w.Worker)
	}
	slices.SortFunc(live, func(a, b control.Worker) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), slices.Compare(a.Groups, b.Groups))
	})
	return live
}

func waiting(workers []control.Worker, keyGroups int) string {
	owned := make([]bool, keyGroups)
	for _, w := range workers {
		if w.Retrying != "" {
			return w.Retrying
		}
		for _, group := range w.Groups {
			owned[group] = true
		}
	}
	first := slices.Index(owned, false)
	if first < 0 {
		return ""
	}
	missing := len(slices.DeleteFunc(owned, func(is bool) bool { return is }))
	return fmt.Sprintf("no worker runs %d of the %d key groups (the first is group %d): start a keyed-worker that has the handler, or the missing --index",
		missing, keyGroups, first)
}
