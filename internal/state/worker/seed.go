package worker

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// seedBytes is about how much stored state is regrouped in one pass over the old groups.
const seedBytes = 128 << 20

// An Inheritance is the state with which a pipeline's groups start.
type Inheritance struct {
	// Engine reads the old groups, and Each gives all of them afresh, one at a time.
	Engine  *engine.Engine
	Each    func(ctx context.Context, take func(*engine.Group) error) error
	Batches bool // of keys from an export stand for the groups
	Summary engine.Summary
	Size    uint64 // about their stored bytes
	// Others are counts that none of them has.
	Others engine.Summary
	// Resumed, unless it is 0, is the time from which a quiet source moves the watermark again.
	Resumed watermark.Time
	// Input and Settled are where the groups go on in the stream that they read, and among the replays.
	Input, Settled uint64
}

// Seed writes the first commit of each of a pipeline's groups. No worker may have run under its
// layout. Confirm must check that with the leader: it is called after the old groups have been read
// and the new logs claimed, and before anything is written, so a late Seed can harm nothing.
func Seed(ctx context.Context, p *control.Pipeline, from Inheritance, confirm func(context.Context) error) error {
	e, err := newReader(p)
	if err != nil {
		return err
	}
	at := mark{position: streams.Position{Seq: from.Input}, replays: streams.Position{Seq: from.Settled}}
	if p.Spec.SkipShuffle {
		at.source = from.Input
	}
	for indexes := range batches(p.Spec.KeyGroups, from.Size, seedBytes) {
		r := e.Regroup(from.Engine, from.Summary, from.Batches, indexes[0], indexes[0]+len(indexes))
		if err := from.Each(ctx, r.Take); err != nil {
			return err
		}
		if indexes[0] == 0 {
			r.Groups[0].Inherit(from.Others.Counts, from.Others.Late)
		}
		logs, changes := stateLogs(p, indexes), make([]*change, len(indexes))
		if err := p.States().ClaimAll(ctx, logs, "seed"); err != nil {
			return fmt.Errorf("claiming the new key groups: %w", err)
		}
		err := eachOf(ctx, len(indexes), func(ctx context.Context, i int) (err error) {
			g := &group{index: indexes[i], state: r.Groups[i], changelog: newChangelog(p, indexes[i], "seed", logs[i]), mark: at, whole: true}
			if from.Resumed != 0 {
				g.state.ResumeAt(from.Resumed)
			}
			// The subjects of outputs and dead letters outlive the groups, and are counted on.
			if err := g.changelog.sync(ctx, true); err != nil {
				return err
			}
			g.totalOutputs, g.totalDead = g.changelog.sent, g.changelog.dead.Position().Seq
			changes[i], err = g.takeChange()
			return err
		})
		if err == nil {
			err = confirm(ctx)
		}
		if err == nil {
			err = storeSeeds(ctx, p, changes)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// storeSeeds relays nothing: that is left to each group's first owner.
func storeSeeds(ctx context.Context, p *control.Pipeline, changes []*change) error {
	entries := make([]*streams.Append, len(changes))
	for i, c := range changes {
		entries[i] = &c.entry
	}
	p.States().TryAppends(ctx, entries)
	if err := eachOf(ctx, len(entries), func(ctx context.Context, i int) error { return entries[i].Finish(ctx) }); err != nil {
		return fmt.Errorf("storing the new key groups: %w", err)
	}
	return nil
}

// eachOf does something for each of n groups, several at once.
func eachOf(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(wire.GroupsAtOnce)
	for i := range n {
		tasks.Go(func() error { return do(ctx, i) })
	}
	return tasks.Wait()
}
