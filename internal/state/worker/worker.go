package worker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/assignment"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/wire"
)

// maxWaitingBytes is how much input a worker holds for groups that have yet to
// apply it. Beyond it those that are stuck fall behind, and the reader waits for the others.
const maxWaitingBytes = 64 << 20

// A worker is one pipeline's loop. Only that loop, or the turn that it waits for, calls the engine; reading,
// committing and finding highWaters go on beside it and answer through channels.
type worker struct {
	p             *control.Pipeline
	state         control.State
	engine        *engine.Engine
	member        *member
	meter         meter
	log, retryLog zerolog.Logger
	background    sync.WaitGroup

	assignment assignment.Assignment
	share      handler.Assignment
	groups     []*group // by number; nil where another worker's
	owned      []*group // ascending
	unreported bool
	shelf      *shelf
	taken      chan struct{} // a group may be another's

	input        input
	through      uint64 // the input's sequence up to which all has been read
	waitingBytes int
	mostWaiting  int
	haltAt       time.Time // set by a violation

	digested digested
	replays  replays
	calls    calls

	highWater  highWater // the latest that has been read up to
	ahead      highWater // one that has not
	seeking    bool
	highWaters chan highWater

	trigger      wire.Trigger
	applied      int // records that the trigger has yet to be told of
	roundBytes   int // of input, since the last round
	pending      int // bytes of the groups' uncommitted changes and outboxes
	forwardAt    time.Time
	committing   bool
	roundStarted time.Time
	rounds       chan []*change
}

func (s *Service) newWorker(p *control.Pipeline, e *engine.Engine, m *member) *worker {
	w := &worker{
		p: p, engine: e, member: m, meter: s.metrics.of(p.Spec.Name), shelf: &s.shelf, mostWaiting: s.mostWaiting,
		taken: make(chan struct{}, 1), groups: make([]*group, p.Spec.KeyGroups),
		trigger: wire.TriggerOf(&p.Spec), forwardAt: time.Now().Add(forwardEvery),
		highWaters: make(chan highWater, 1), rounds: make(chan []*change, 1), calls: calls{returned: make(chan struct{}, 1)},
	}
	e.CallThrough(w.call)
	e.KeepDecoded()
	return w
}

func (w *worker) run(ctx context.Context) error {
	w.log = *zerolog.Ctx(ctx)
	w.retryLog = w.log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Second})
	defer w.background.Wait()
	defer w.awaitCalls()
	writeCtx, stopWrites := wire.Linger(ctx)
	defer stopWrites()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer w.closeInput()
	defer func() { w.shelf.withdraw(w.owned) }()
	w.background.Go(func() { w.watchMends(ctx) })

	err := w.loop(ctx, writeCtx)
	if ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
		return err
	}
	// Whatever this leaves undone, the next owner repeats.
	if err := w.commitAll(writeCtx); err != nil {
		w.log.Debug().Err(err).Msg("stopping without a last commit")
	}
	return nil
}

func (w *worker) loop(ctx, writeCtx context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	changed := w.p.Changed()
	for w.state = w.p.State(); ; {
		wake, full, err := w.step(ctx, writeCtx)
		if err != nil {
			return err
		}
		if timer.Stop(); !wake.IsZero() {
			timer.Reset(time.Until(wake))
		}
		batches := w.input.batches
		if full || w.waitingBytes >= w.mostWaiting {
			batches = nil
		}
		select {
		case in := <-batches:
			err = w.receive(ctx, in)
		case changes := <-w.rounds:
			err = w.finishRound(changes)
		case r := <-w.member.assignments:
			err = w.follow(ctx, r)
		case w.ahead = <-w.highWaters:
			if w.seeking, err = false, w.ahead.err; w.input.batches != nil {
				w.input.nudge()
			}
		case <-changed:
			changed = w.p.Changed()
			mends := w.state.Mends
			if w.state = w.p.State(); w.state.Mends != mends {
				_, err = w.stillOwnsAll(ctx) // a group that is stuck makes no commit by which to find out
			}
		case <-w.taken:
			_, err = w.stillOwnsAll(ctx)
		case <-w.calls.returned:
		case <-timer.C:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}

// step does all that is due. It returns when something next will be, and whether
// input must wait for a commit.
func (w *worker) step(ctx, writeCtx context.Context) (wake time.Time, full bool, err error) {
	now := time.Now()
	if !w.haltAt.IsZero() && !now.Before(w.haltAt) {
		if err := w.halt(writeCtx); err != nil {
			return wake, false, err
		}
	}
	if !w.ahead.time.IsZero() && w.through >= w.ahead.seq && w.input.batches != nil {
		w.highWater, w.ahead = w.ahead, highWater{}
	}
	for _, g := range w.owned {
		w.tend(g, now)
	}
	if err := w.loadReplays(ctx, now); err != nil {
		return wake, false, err
	}
	if err := w.advanceAll(ctx, now); err != nil {
		return wake, false, err
	}
	w.shed()
	reread, err := w.catchUp(ctx)
	if err != nil {
		return wake, false, err
	}
	wake = w.haltAt
	for _, g := range w.owned {
		if wake = earliest(wake, w.callDue(g)); g.failure != nil {
			wake = earliest(wake, g.retryAt)
		}
	}
	if _, more := w.nextReplays(now); more || reread || w.calls.more {
		wake = now
	}
	w.paceApplied(now)
	if !slices.ContainsFunc(w.owned, func(g *group) bool { return !g.finished }) {
		w.closeInput()
	}
	wake = earliest(wake, w.seekHighWater(ctx, now))

	due, full := w.roundDue(now)
	switch {
	case w.committing || due.IsZero():
	case due.After(now):
		wake = earliest(wake, due)
	default:
		full, err = false, w.startRound(writeCtx, now)
	}
	if w.dropAstray(); w.unreported {
		w.report()
	}
	return wake, full, err
}

// halt commits all that came before the violations, and returns the earliest.
// If their groups have gone to another worker it returns nil: that one will meet them.
func (w *worker) halt(ctx context.Context) error {
	w.haltAt = time.Time{}
	if err := w.commitAll(ctx); err != nil {
		return err
	}
	w.report()
	return w.explain()
}
