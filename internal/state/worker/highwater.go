package worker

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/wire"
)

// shufflePoll is how often the shuffle's checkpoint is read while a high-water mark waits for it.
const shufflePoll = 25 * time.Millisecond

// A high-water mark ties the clock to the input: all that the source held at a time is
// in the worker's input up to a sequence. Timers fire by the clock only up to a
// high-water mark that has been read, so none overtakes the record that cancels it.
type highWater struct {
	time   time.Time
	stored time.Time // the same by the source's clock, if the groups have watermarks of their own
	seq    uint64
	final  bool // the source will hold no more
	err    error
}

func findHighWater(ctx context.Context, p *control.Pipeline) highWater {
	h := highWater{time: time.Now(), final: p.State().Ended()}
	if p.Spec.SkipShuffle && p.Spec.KeyedWatermark() && !h.final {
		if h.stored, h.err = p.Source.Now(ctx); h.err != nil {
			return h
		}
	}
	if h.seq, h.err = p.Source.Last(ctx); h.err == nil && !p.Spec.SkipShuffle {
		h.seq, h.err = awaitShuffle(ctx, p, h.seq)
	}
	return h
}

// awaitShuffle returns the end of the shuffle stream, once that covers the source up to a sequence.
func awaitShuffle(ctx context.Context, p *control.Pipeline, source uint64) (uint64, error) {
	for checkpoint, started := p.Meta().Log(wire.Checkpoint(p)), time.Now(); source >= p.Source.First; {
		position, err := checkpoint.Peek(ctx)
		if err != nil {
			return 0, err
		}
		if position.Seq >= source {
			break
		}
		select {
		case <-time.After(min(shufflePoll+time.Since(started)/50, time.Second)):
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	info, err := p.Shuffle().Info(ctx)
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}

// seekHighWater starts looking for the next high-water mark if a timer or the end calls
// for one. Otherwise it returns when one will, or the zero time.
func (w *worker) seekHighWater(ctx context.Context, now time.Time) (due time.Time) {
	if w.seeking || !w.ahead.time.IsZero() || w.highWater.final {
		return time.Time{}
	}
	for _, g := range w.owned {
		if g.finished {
			continue
		}
		if w.state.Ended() {
			due = now
		} else if at, ok := g.state.NextTimer(); ok && !g.held() {
			due = earliest(due, at)
		}
		if at, ok := g.state.NextTick(); ok && !g.held() {
			due = earliest(due, at)
		}
	}
	if due.IsZero() {
		return due
	}
	if paced := w.highWater.time.Add(w.p.Spec.CommitInterval); paced.After(due) && !w.state.Ended() {
		due = paced
	}
	if due.After(now) {
		return due
	}
	w.seeking = true
	w.background.Go(func() { w.highWaters <- findHighWater(ctx, w.p) })
	return time.Time{}
}

// earliest returns the earlier of two times, of which the zero time is never one.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
