package worker

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// receive takes the next input, once it has dealt with any gap in it.
func (w *worker) receive(ctx context.Context, in wire.Input) error {
	if w.p.Spec.SkipShuffle {
		if err := w.p.AdmitEncoded(ctx, in.Messages); err != nil {
			return err
		}
	}
	gap, inShuffle := errors.AsType[*streams.GapError](in.Err)
	if !inShuffle && len(in.Gaps) == 0 {
		return w.take(in)
	}
	// The input is trimmed behind the groups' owners, so a gap is a loss only if this
	// worker is still all of them and the gap is ahead of one of their positions.
	kept, err := w.stillOwnsAll(ctx)
	if err != nil {
		return err
	}
	least := uint64(math.MaxUint64)
	for _, g := range w.owned {
		if !g.finished {
			least = min(least, g.read)
		}
	}
	switch {
	case !kept || inShuffle && gap.Last <= least:
		w.openInput(ctx)
		return nil
	case inShuffle:
		return gap
	}
	if in.Gaps = slices.DeleteFunc(in.Gaps, func(g streams.Gap) bool { return g.Last <= least }); len(in.Gaps) > 0 {
		first := &in.Gaps[0]
		first.First = max(first.First, least+1)
		fresh := !slices.ContainsFunc(w.owned, func(g *group) bool {
			return g.read < first.Last && (g.state.Counts().Records > 0 || len(g.waiting) > 0)
		})
		if err := w.p.Source.PassKeyed(ctx, in.Batch, fresh); err != nil {
			return err
		}
	}
	return w.take(in)
}

// stillOwnsAll drops the groups that another worker has claimed, and reports whether there were none.
func (w *worker) stillOwnsAll(ctx context.Context) (bool, error) {
	if err := w.awaitRound(); err != nil {
		return false, err
	}
	var lost []*group
	for _, g := range w.owned {
		if err := g.changelog.stillOwned(ctx); errors.Is(err, streams.ErrFenced) {
			lost = append(lost, g)
		} else if err != nil {
			return false, err
		}
	}
	w.lose(lost)
	return len(lost) == 0, nil
}
