package finalizer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
)

// checkpointBytes is the size of the FileResults after which a continuous
// pipeline saves a checkpoint, though it has committed nothing.
const checkpointBytes = 256 << 10

// reportEvery spaces progress reports, each of which is a synced write.
const reportEvery = 100 * time.Millisecond

// errGatherAgain says that an external pipeline has ended below a bundle that
// was gathered.
var errGatherAgain = errors.New("results beyond the end were gathered")

// gather reads FileResults and commits what they make due, until the last
// round is finished.
func (t *term) gather(ctx context.Context) error {
	stopUpkeep, err := t.startUpkeep(ctx)
	if err != nil {
		return err
	}
	defer stopUpkeep()
	for !t.gatherer.Status().Ended {
		err := t.follow(ctx)
		if errors.Is(err, errGatherAgain) {
			t.gatherer, t.read = commit.NewGatherer(t.config), 0
		} else if gap, ok := errors.AsType[*streams.GapError](err); ok {
			return control.Lostf("FileResults %d to %d are gone, but no checkpoint covers them: NATS has lost writes, or %s was purged",
				gap.First, gap.Last, gap.Stream)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (t *term) follow(ctx context.Context) error {
	batches, stop := t.readResults(ctx)
	defer stop()
	report, sweep := newChore(reportEvery), newChore(t.sweepEvery)
	report.want()
	if t.config.Continuous() {
		sweep.want()
	}
	var end externalEnd
	for {
		changed := t.p.Changed()
		if err := t.learnEnd(ctx, &end); err != nil {
			return err
		}
		if ended, err := t.settle(ctx, end); ended || err != nil {
			return err
		}
		if t.config.Continuous() && t.unsaved >= max(checkpointBytes, t.saved) {
			if err := t.checkpoint(ctx); err != nil {
				return err
			}
		}
		select {
		case next := <-batches:
			if ended, err := t.take(ctx, next, end); ended || err != nil {
				return err
			}
			report.want()
			if t.config.Continuous() {
				sweep.want()
			}
		case <-changed:
			if t.p.State().Gone() {
				return control.ErrNotFound
			}
			report.want()
		case <-report.due:
			if err := t.report(ctx, t.progress()); err != nil {
				return err
			}
			report.done()
		case err := <-t.upkeep.passed:
			if err := t.afterUpkeep(ctx, err); err != nil {
				return err
			}
			report.want()
		case <-sweep.due:
			err := t.sweep(ctx)
			if sweep.done(); err != nil {
				t.leaveForLater(ctx, err)
				sweep.want()
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

type delivery struct {
	messages []streams.Message
	err      error
}

// readResults delivers the messages after t.read, until stop.
func (t *term) readResults(ctx context.Context) (_ <-chan delivery, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	reader := t.p.Results().Read(ctx, streams.Range{From: t.read + 1})
	batches, done := make(chan delivery), make(chan struct{})
	go func() {
		defer close(done)
		defer reader.Close()
		for {
			batch, err := reader.Next(ctx)
			select {
			case batches <- delivery{batch.Messages, err}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return batches, func() { cancel(); <-done }
}

// take settles after each message, so that how they were batched decides nothing.
func (t *term) take(ctx context.Context, d delivery, end externalEnd) (ended bool, err error) {
	if d.err != nil {
		return false, fmt.Errorf("reading the results: %w", d.err)
	}
	for i := range d.messages {
		m := &d.messages[i]
		if reason := t.gatherer.Add(m.Data); reason != nil {
			if err := t.reject(ctx, m, reason); err != nil {
				return false, err
			}
		}
		t.read, t.unsaved = m.Seq, t.unsaved+len(m.Data)
		if ended, err := t.settle(ctx, end); ended || err != nil {
			return ended, err
		}
	}
	return false, nil
}

// settle takes every bundle that has its turn and a winner, and commits what is due.
func (t *term) settle(ctx context.Context, end externalEnd) (ended bool, err error) {
	for {
		if err := t.checkMark(ctx); err != nil {
			return false, err
		}
		step, ok, err := t.gatherer.Next()
		if err != nil {
			return false, control.Lostf("%v: NATS has lost writes", err)
		}
		if !ok && end.known && t.read >= end.read {
			step.Round = t.gatherer.Freeze()
		}
		if err := t.keepDeadLetters(ctx, step.DeadLetters); err != nil {
			return false, err
		}
		if step.Round != nil {
			if err := t.commit(ctx, step.Round); err != nil || step.Round.Last {
				return step.Round.Last, err
			}
			// A backlog can bring a great many rounds in one batch.
			if time.Since(t.reportedAt) >= reportEvery {
				if err := t.report(ctx, t.progress()); err != nil {
					return false, err
				}
			}
		}
		if !ok {
			return false, nil
		}
	}
}

// externalEnd is the end of an external pipeline, which comes from outside the
// results. The set is not frozen before the result at sequence read, so that
// every invalid message from before the end gets its dead letter.
type externalEnd struct {
	known bool
	read  uint64
}

func (t *term) learnEnd(ctx context.Context, end *externalEnd) (err error) {
	if !t.config.External || end.known {
		return nil
	}
	state := t.p.State()
	if t.begun() > 0 {
		// A predecessor froze the set, so this process must not lag behind the end.
		if state, err = t.p.Refresh(ctx); err != nil {
			return err
		}
	}
	if !state.Ended() {
		return nil
	}
	if !t.gatherer.Expect(state.Bundles) {
		return errGatherAgain
	}
	if t.begun() > 0 {
		*end = externalEnd{true, t.log.Position().Seq}
		return nil
	}
	info, err := t.p.Results().Info(ctx)
	if err != nil {
		return fmt.Errorf("looking at the results: %w", err)
	}
	*end = externalEnd{true, info.State.LastSeq}
	return nil
}

// chore is work that is done soon after it is wanted, but not too often. One
// that nobody wants costs nothing.
type chore struct {
	due   <-chan time.Time
	every time.Duration
	last  time.Time
}

func newChore(every time.Duration) *chore { return &chore{every: every} }

func (c *chore) want() {
	if c.due == nil {
		c.due = time.After(time.Until(c.last.Add(c.every)))
	}
}

func (c *chore) done() { c.due, c.last = nil, time.Now() }
