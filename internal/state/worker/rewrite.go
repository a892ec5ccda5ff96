package worker

import (
	"context"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/wire"
)

// rewrite writes the state of a pipeline that has stopped at a barrier in the form of its next
// revision, and puts that in force. The lease only saves other workers the same work.
func (s *Service) rewrite(ctx context.Context, p *control.Pipeline) error {
	lease, err := p.Leases().Acquire(ctx, p.Leases().Subject("keyed"), []byte(s.name))
	if err != nil {
		return err
	}
	defer lease.Release()
	barrier, next, err := p.Rewriting()
	if err != nil {
		return err
	}
	zerolog.Ctx(ctx).Info().Int("key_groups", next.Spec.KeyGroups).Uint64("through", barrier.Through).Msg("rewriting the state for a revision")
	from, err := closeGroups(ctx, p)
	if err != nil {
		return err
	}
	if from.Input, from.Settled = barrier.Through, barrier.Replays.Keyed.Settled; !p.Spec.SkipShuffle {
		info, err := p.Shuffle().Info(ctx)
		if err != nil {
			return err
		}
		from.Input = info.State.LastSeq // all of the new generation's entries come later
	}
	if err := Seed(ctx, next, from, p.Confirm); err != nil {
		return err
	}
	if err := p.Rewritten(ctx, barrier.Rewrite); err != nil || !p.State().Paused() {
		return err
	}
	// No loop follows to do this, and ctx ends with the change.
	ctx, cancel := wire.Linger(ctx)
	defer cancel()
	tidyGenerations(ctx, p)
	return nil
}

// closeGroups takes every group from its owner for good, and finishes its last relay.
func closeGroups(ctx context.Context, p *control.Pipeline) (from Inheritance, err error) {
	from.Summary = engine.NewSummary()
	from.Each = func(ctx context.Context, take func(*engine.Group) error) error { return EachGroup(ctx, p, take) }
	if from.Engine, err = newReader(p); err != nil {
		return from, err
	}
	if from.Size, err = storedBytes(ctx, p); err != nil {
		return from, err
	}
	for indexes := range batches(p.Spec.KeyGroups, from.Size, batchBytes) {
		const owner = "rewrite"
		logs := stateLogs(p, indexes)
		if err := p.States().ClaimAll(ctx, logs, owner); err != nil {
			return from, fmt.Errorf("claiming key groups: %w", err)
		}
		if err := p.Confirm(ctx); err != nil {
			return from, err
		}
		groups, err := replay(ctx, p, from.Engine, indexes, logs)
		if err != nil {
			return from, fmt.Errorf("reading key groups: %w", err)
		}
		err = eachOf(ctx, len(groups), func(ctx context.Context, i int) error {
			return newChangelog(p, indexes[i], owner, logs[i]).resume(ctx, &groups[i].last)
		})
		if err != nil {
			return from, fmt.Errorf("sending the last outputs of the old key groups: %w", err)
		}
		for _, g := range groups {
			from.Summary.Add(g.state)
		}
	}
	return from, nil
}
