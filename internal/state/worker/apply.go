package worker

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

const (
	// MaxUncommittedBytes is the size of changed state and outboxes at which a
	// worker must commit.
	MaxUncommittedBytes = 32 << 20
	// longestRetry caps the back-off after a handler's error.
	longestRetry = 10 * time.Second
)

const (
	firstRetry = 50 * time.Millisecond
	// evidenceFor is how long a worker reads on after a violation, since one
	// stray seldom settles the cause.
	evidenceFor = 100 * time.Millisecond
)

// A unit is a group's records in one piece of input: a message of the source,
// or an entry of its shuffle log.
type unit struct {
	seq    uint64 // in the stream that the worker reads
	source uint64
	size   int

	message *record.Message // nil for an entry
	digest  *engine.Digest  // of the message, if it has one
	arrived int             // the group that the message's subject names
	pack    wire.Pack
}

// offer applies a unit, or keeps it until its group can go on. A handler is called only in a turn.
func (w *worker) offer(g *group, u unit) error {
	if g.read = u.seq; len(g.waiting) == 0 && !g.held() && w.p.Spec.Handler == "" {
		if w.postpone(g, &u) {
			return nil
		}
		if len(g.digests) > 0 {
			if err := w.applyDigests(); err != nil {
				return err
			}
		}
		if done, err := w.apply(g, &u); done || err != nil {
			return err
		}
	}
	if u.message != nil {
		u.message, u.digest = new(*u.message), nil // lets go of the rest of its batch
	}
	g.waiting = append(g.waiting, u)
	w.waitingBytes += u.size
	return nil
}

// advance takes a group as far as it can go: through replays and waiting input, then
// through its timers and windows up to the high-water mark.
func (w *worker) advance(g *group, now time.Time) error {
	if g.failure != nil && !now.Before(g.retryAt) {
		g.failure, w.unreported = nil, true
	}
	if err := w.applyReplays(g); err != nil {
		return err
	}
	for len(g.waiting) > 0 && !g.held() {
		if done, err := w.apply(g, &g.waiting[0]); !done {
			return err
		}
		w.waitingBytes -= g.waiting[0].size
		g.waiting[0], g.waiting = unit{}, g.waiting[1:]
	}
	if g.held() || g.finished || g.behind {
		return nil
	}
	if w.p.Spec.SkipShuffle && w.through > g.position.Seq {
		g.position, g.source = streams.Position{Seq: w.through}, w.through
	}
	if at, ok := g.state.NextTimer(); ok && !at.After(w.highWater.time) {
		if err := w.fire(g, func() error { return g.state.Fire(w.highWater.time) }); err != nil {
			return w.hold(g, err)
		}
	}
	g.state.Tick(w.highWater.stored)
	to := g.state.Watermark()
	final := w.highWater.final && g.replays.Seq >= w.p.State().Due().Keyed.Settled
	if final {
		to = watermark.End
	}
	if due := g.state.Deadline(); due <= to && due < watermark.End {
		if err := w.fire(g, func() error { return g.state.Advance(to) }); err != nil {
			return w.hold(g, err)
		}
	}
	g.finished = final
	return nil
}

// fire has a group do what is due by one of the two clocks.
func (w *worker) fire(g *group, due func() error) error {
	if w.pending >= MaxUncommittedBytes {
		return engine.ErrFull
	}
	before := g.state.Pending()
	err := due()
	if w.pending += g.state.Pending() - before; err == nil {
		g.attempts = 0
	}
	return err
}

// apply consumes the records of a unit that the group's position has not passed.
// Unless it is done or fails, the group is held at one of them.
func (w *worker) apply(g *group, u *unit) (done bool, err error) {
	from, others := g.position.Index, w.pending-g.state.Pending()
	room := MaxUncommittedBytes - others // a handler can make much of little input
	var refusal error
	if u.message != nil {
		if g.position.Seq != u.seq-1 {
			// The position names the message that it is within, as --allow-gaps can lose that one.
			g.position, g.source, from = streams.Position{Seq: u.seq - 1}, u.seq-1, 0
		}
		refusal = w.applyMessage(g, u, room)
	} else if refusal, err = w.applyPack(g, u, room); err != nil {
		return false, err
	}
	w.pending = others + g.state.Pending()
	if applied := g.position.Index - from; applied > 0 {
		w.applied += applied
		g.attempts = 0
	}
	if refusal != nil {
		return false, w.hold(g, refusal)
	}
	g.position, g.source = streams.Position{Seq: u.seq}, u.source
	w.roundBytes += u.size
	return true, nil
}

func (w *worker) applyMessage(g *group, u *unit, room int) error {
	skip := g.position.Index
	for r := range w.engine.Records(u.message) {
		if skip > 0 {
			skip--
			continue
		}
		if g.state.Pending() >= room {
			return engine.ErrFull
		}
		if err := g.state.Apply(r, u.arrived); err != nil {
			return err
		}
		g.position.Index++
	}
	return nil
}

func (w *worker) applyPack(g *group, u *unit, room int) (refusal, err error) {
	shuffle := w.p.Shuffle
	if u.pack.Follows != g.source {
		return nil, &streams.LostError{Stream: shuffle().Name(), Detail: fmt.Sprintf(
			"key group %d has applied the source up to sequence %d, but its next entry (message %d) follows %d", g.index, g.source, u.seq, u.pack.Follows)}
	}
	if u.pack.Combined != nil {
		if g.state.Pending() >= room {
			return engine.ErrFull, nil
		}
		g.position.Index, refusal = g.state.ApplyCombined(u.pack.Combined)
		return refusal, nil
	}
	skip := g.position.Index
	err = u.pack.Each(func(r *record.Record, projected []byte) bool {
		switch {
		case skip > 0:
			skip--
			return true
		case g.state.Pending() >= room:
			refusal = engine.ErrFull
		case r == nil:
			refusal = g.state.ApplyProjected(projected)
		default:
			refusal = g.state.Apply(r, g.index)
		}
		if refusal == nil {
			g.position.Index++
		}
		return refusal == nil
	}, func(to watermark.Time) bool {
		if refusal = engine.ErrFull; g.state.Pending() < room {
			refusal = g.state.Advance(to)
		}
		return refusal == nil
	})
	if err != nil {
		return nil, wire.Damaged(shuffle(), streams.Entry{Subject: shuffle().Group(g.index), Seq: u.seq}, err)
	}
	return refusal, nil
}

// hold notes why the engine would not go on. It returns an error only if that is for good.
func (w *worker) hold(g *group, refusal error) error {
	violation, violated := errors.AsType[*guard.Violation](refusal)
	switch {
	case violated:
		if g.violation = violation; w.haltAt.IsZero() {
			w.haltAt = time.Now().Add(evidenceFor)
		}
	case errors.Is(refusal, engine.ErrFull):
		g.full = true
	case errors.Is(refusal, engine.ErrLater):
		g.later, w.calls.more = true, true
	case errors.Is(refusal, engine.ErrDamaged):
		return control.Lostf("applying the input of key group %d: %w", g.index, refusal)
	default:
		wait := min(firstRetry<<min(g.attempts, 16), longestRetry)
		g.failure, g.retryAt, w.unreported = refusal, time.Now().Add(wait), true
		g.attempts++
		w.meter.add(w.meter.all.retries, 1)
		w.retryLog.Warn().Err(refusal).Int("group", g.index).Int("attempt", g.attempts).Stringer("retry_in", wait).Msg("the handler failed")
	}
	return nil
}

// explain gives the halt for the earliest violation, or nil if no group that
// had one is still this worker's.
func (w *worker) explain() error {
	const mostEvidence = 10_000 // records; the diagnosis keeps few of them
	var first *guard.Violation
	observed := 0
	for _, g := range w.owned {
		if g.violation == nil {
			continue
		}
		if first == nil || g.violation.Seq < first.Seq {
			first = g.violation
		}
		for _, u := range g.waiting {
			if u.message == nil || observed > mostEvidence {
				break
			}
			for r := range w.engine.Records(u.message) {
				w.engine.Observe(r, u.arrived)
				observed++
			}
		}
	}
	if first == nil {
		return nil
	}
	cause := w.engine.Explain(first, func(group int) string {
		if owner, ok := w.assignment.Owner(group); ok {
			return fmt.Sprintf("worker %d of %d, %s", owner.Index, w.assignment.Parallelism(), owner.Name)
		}
		return "no worker"
	})
	return control.Haltf(control.Misaligned, "%s; if the publisher is right, create a pipeline with its settings; "+
		"if not, mend it and set the strays aside with `millrace update %s --on-misaligned dead-letter`", cause, w.p.Spec.Name)
}
