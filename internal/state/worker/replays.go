package worker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	replaylog "github.com/millrace/millrace/internal/pipeline/deadletter/replay"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/streams"
)

// replays is the entry of the log of replays that a worker has in hand. Every worker reads
// every entry and keeps its own groups' records, so replays need no shuffle. Each group
// commits its position in that log with the state that the records made.
type replays struct {
	reader        *replaylog.Reader
	from, through uint64                 // the positions before and after the entry
	byGroup       [][]*deadletter.Replay // nil without an entry
}

// nextReplays returns the least position of the worker's groups that are not stuck for now, and
// whether the entry that follows it is due and not in hand.
func (w *worker) nextReplays(now time.Time) (position uint64, load bool) {
	head := w.state.Due().Keyed.Settled
	if head == 0 || w.p.Check(w.state) != nil { // what follows a barrier is for the next loop
		return 0, false
	}
	position, wanted := math.MaxUint64, false
	for _, g := range w.owned {
		if g.finished {
			continue
		}
		if wanted = wanted || g.replays.Seq == w.replays.from; !g.inCall() && (g.failure == nil || !now.Before(g.retryAt)) {
			position = min(position, g.replays.Seq)
		}
	}
	if !wanted || position != w.replays.from && position < head {
		w.replays.byGroup = nil
	}
	return position, position < head && w.replays.byGroup == nil
}

// loadReplays takes the next entry in hand, once every such group has applied the one before.
func (w *worker) loadReplays(ctx context.Context, now time.Time) error {
	position, load := w.nextReplays(now)
	if !load {
		return nil
	}
	if w.replays.reader == nil {
		w.replays.reader = replaylog.NewReader(w.p, control.Keyed)
	}
	e, err := w.replays.reader.Next(ctx, position, w.state.Due().Keyed)
	if err != nil {
		return err
	}
	letters, err := w.replays.reader.Replays(ctx, e)
	if _, lost := errors.AsType[*streams.LostError](err); lost {
		// The records are trimmed behind a successor, too.
		if all, lookErr := w.stillOwnsAll(ctx); !all || lookErr != nil {
			return lookErr
		}
	}
	if err != nil {
		return err
	}
	byGroup := make([][]*deadletter.Replay, len(w.groups))
	for _, letter := range letters {
		for r := range letter.Records(w.engine.Records) {
			if has := &byGroup[w.groupOf(r)]; len(*has) == 0 || (*has)[len(*has)-1] != letter {
				*has = append(*has, letter)
			}
		}
	}
	w.replays.from, w.replays.through, w.replays.byGroup = position, e.Head.Settled, byGroup
	return nil
}

// checkReplays makes sure that a recovered group has taken no more replays than the state
// knows of. If it had, it would pass over the next ones.
func checkReplays(ctx context.Context, l *changelog, taken uint64) error {
	if taken <= l.p.State().Replays.Keyed.Settled {
		return nil
	}
	state, err := l.p.Refresh(ctx)
	if err != nil || state.Gone() || taken <= state.Replays.Keyed.Settled {
		return err
	}
	return &streams.LostError{Stream: l.p.ProgressLog().Name(), Detail: fmt.Sprintf(
		"it knows of %d settled dead letters, but key group %d has taken %d", state.Replays.Keyed.Settled, l.group, taken)}
}

// groupOf returns the group that applies a replayed record, or makes a new letter of it.
func (w *worker) groupOf(r *record.Record) int {
	if group, err := w.engine.Route(r, nil); err == nil {
		return group
	}
	return strayGroup
}

// applyReplays takes a group through the entry in hand, unless one of its records holds it.
func (w *worker) applyReplays(g *group) error {
	if g.held() || g.finished {
		return nil
	} else if w.replays.byGroup == nil || g.replays.Seq != w.replays.from {
		g.later = g.inReplay // no event overtakes the one that it was stuck on
		return nil
	}
	from, others := g.replays.Index, w.pending-g.state.Pending()
	g.inReplay = true // a call that is left behind never returns here
	refusal := w.applyLetters(g, MaxUncommittedBytes-others)
	w.pending = others + g.state.Pending()
	if applied := g.replays.Index - from; applied > 0 {
		w.applied += applied
		g.attempts = 0
	}
	if g.inReplay = refusal != nil; g.inReplay {
		return w.hold(g, refusal)
	}
	g.replays = streams.Position{Seq: w.replays.through}
	return nil
}

func (w *worker) applyLetters(g *group, room int) error {
	skip := g.replays.Index
	for _, letter := range w.replays.byGroup[g.index] {
		for r := range letter.Records(w.engine.Records) {
			if w.groupOf(r) != g.index {
				continue
			}
			if skip > 0 {
				skip--
				continue
			}
			if g.state.Pending() >= room {
				return engine.ErrFull
			}
			if err := g.state.Apply(r, g.index); err != nil {
				return err
			}
			g.replays.Index++
		}
	}
	return nil
}
