package worker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/wire"
)

const (
	// stuckPatience is how long Skip looks for a stuck group: a report can fall between two attempts.
	stuckPatience = time.Second
	stuckPoll     = 100 * time.Millisecond
)

// Skip makes dead letters of the events and timers on which groups are stuck now, and returns them
// once their workers have gone on. With groups it skips only in those. The order names each event,
// so one that comes late or twice skips no other.
func Skip(ctx context.Context, p *control.Pipeline, groups ...int) (skipped []wire.Stuck, err error) {
	if p.Spec.Handler == "" {
		return nil, spec.Errorf("pipeline %s has no --handler, and only a handler's call can be skipped", p.Spec.Name)
	}
	start := time.Now()
	err = pollStuck(ctx, p, func(stuck []wire.Stuck) bool {
		skipped = slices.DeleteFunc(stuck, func(s wire.Stuck) bool { return len(groups) > 0 && !slices.Contains(groups, s.Group) })
		return len(skipped) > 0 || time.Since(start) > stuckPatience
	})
	if err != nil {
		return nil, err
	} else if len(skipped) == 0 {
		return nil, fmt.Errorf("there is nothing to skip: no running worker of pipeline %s reports such a stuck key group", p.Spec.Name)
	}
	ids := make([]uint64, len(skipped))
	for i, s := range skipped {
		ids[i] = s.ID
	}
	if err := p.Skip(ctx, ids); err != nil {
		return nil, err
	}
	return skipped, pollStuck(ctx, p, func(stuck []wire.Stuck) bool {
		return !slices.ContainsFunc(stuck, func(s wire.Stuck) bool { return slices.Contains(ids, s.ID) })
	})
}

// pollStuck reads what the workers are stuck on until enough says so.
func pollStuck(ctx context.Context, p *control.Pipeline, enough func([]wire.Stuck) bool) error {
	for {
		leases, err := p.Leases().Holders(ctx, wire.WorkerLease(p, "*"))
		if err != nil {
			return err
		}
		var stuck []wire.Stuck
		for _, value := range leases {
			report, err := wire.DecodeReport(value)
			if err != nil {
				return err
			}
			stuck = append(stuck, report.Stuck...)
		}
		slices.SortFunc(stuck, func(a, b wire.Stuck) int { return cmp.Compare(a.Group, b.Group) })
		if enough(slices.Compact(stuck[:min(len(stuck), control.MaxSkips)])) {
			return nil
		}
		select {
		case <-time.After(stuckPoll):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
