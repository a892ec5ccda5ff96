package worker

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// A group that is stuck must not fill the worker's memory with its input, or the others would wait
// too. So it falls behind: its input is passed over, stays in NATS, and is read again for it alone.

// rereadBytes is about how much input is read at a time for a group that is behind.
const rereadBytes = 4 << 20

// shed makes room for the other groups' input. Each stuck group keeps the unit that it is stuck in,
// which no longer counts.
func (w *worker) shed() {
	if w.waitingBytes < w.mostWaiting {
		return
	}
	for _, g := range w.owned {
		if len(g.waiting) == 0 || g.failure == nil && !g.inCall() {
			continue
		}
		for _, u := range g.waiting {
			w.waitingBytes -= u.size
		}
		if g.waiting[0].size = 0; len(g.waiting) > 1 {
			g.waiting, g.read, g.behind = []unit{g.waiting[0]}, g.waiting[0].seq, true
		}
	}
}

// catchUp reads on for each group that is behind and has run out of input, and reports whether any had.
func (w *worker) catchUp(ctx context.Context) (read bool, err error) {
	for _, g := range slices.Clone(w.owned) {
		if g.behind && len(g.waiting) == 0 && !g.held() && w.groups[g.index] == g && w.input.batches != nil && w.waitingBytes < w.mostWaiting {
			if err := w.reread(ctx, g); err != nil {
				return false, err
			}
			read = true
		}
	}
	return read, nil
}

// reread takes the group towards where the worker's reader is. That stands still meanwhile, so the
// group can join it there, even within an entry.
func (w *worker) reread(ctx context.Context, g *group) error {
	if g.behind = false; g.read >= w.through {
		return nil
	}
	reader := w.read(ctx, []int{g.index}, g.read+1, w.through)
	defer reader.Close()
	for size := 0; size < rereadBytes || len(g.waiting) == 0 && w.input.entries.Unfinished(g.subject); {
		batch, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if _, gap := errors.AsType[*streams.GapError](err); gap || len(batch.Gaps) > 0 {
			if _, err := w.stillOwnsAll(ctx); err != nil || w.groups[g.index] != g {
				return err // the input is trimmed behind a successor
			} else if !gap {
				if err := w.p.Source.PassKeyed(ctx, batch, false); err != nil {
					return err
				}
			}
		}
		if err == nil && w.p.Spec.SkipShuffle {
			err = w.p.AdmitEncoded(ctx, batch.Messages)
		}
		if err == nil {
			err = w.takeAll(&wire.Input{Batch: batch})
		}
		if err != nil {
			return err
		}
		if !w.input.entries.Unfinished(g.subject) {
			g.read = max(g.read, batch.Through)
		}
		for _, m := range batch.Messages {
			size += len(m.Data) + messageOverhead
		}
	}
	g.behind = true
	return nil
}
