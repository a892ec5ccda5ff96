package worker

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/handler"
)

const (
	// callWatch is how often the loop looks at a turn. A call that it sees twice is left behind.
	callWatch = 50 * time.Millisecond
	// slowCallShown is how long a call runs before status names it.
	slowCallShown = 5 * time.Second
	// callGrace is how long a stopping worker waits for calls whose contexts it has ended.
	callGrace = time.Second
	// leftBehind is the count of a turn that the loop has taken the worker back from.
	leftBehind = math.MaxUint64
)

// calls keeps a handler that hangs from holding up more than its own group.
//
// The loop lends the worker to a goroutine for a turn, in which that advances the groups and calls
// the handler directly, for two atomic operations a call. If one call is slow, the loop takes the
// worker back and the goroutine keeps only that call. Its group waits; later it comes to the same
// call again, and is given the result.
type calls struct {
	turn     *turn
	next     int  // the place among the owned groups at which the next turn starts
	more     bool // the last turn ended with work left
	returned chan struct{}
	running  sync.WaitGroup
	unknown  engine.UnknownFields // that have been reported
}

type turn struct {
	ctx    context.Context
	cancel context.CancelFunc
	count  atomic.Uint64 // odd within a call
	over   atomic.Bool   // it is to make no more calls

	// The latest call. The loop may read these once it has left the turn behind, and err once done is closed.
	group int
	site  engine.Site
	call  *handler.Call
	err   error
	done  chan struct{}
}

// A slowCall is the call of a turn that was left behind.
type slowCall struct {
	*turn
	since    time.Time
	shown    bool
	over     bool // it has returned or timed out
	timedOut bool
}

// advanceAll takes the groups as far as they can go, or for one turn if they have a handler.
func (w *worker) advanceAll(ctx context.Context, now time.Time) error {
	if w.p.Spec.Handler == "" {
		return w.advanceEach(now)
	}
	t, result := &turn{done: make(chan struct{})}, make(chan error, 1)
	t.ctx, t.cancel = context.WithCancel(ctx)
	w.calls.turn, w.calls.more = t, false
	w.calls.running.Go(func() { result <- w.advanceEach(now) })
	defer w.reportUnknownFields()
	watch := time.NewTicker(min(callWatch, max(w.p.Spec.CallTimeout()/2, time.Millisecond)))
	defer watch.Stop()
	for seen, seenAt := uint64(0), now; ; {
		select {
		case err := <-result:
			t.cancel()
			return err
		case at := <-watch.C:
			count := t.count.Load()
			if count == seen && count%2 == 1 && t.count.CompareAndSwap(count, leftBehind) {
				return w.leave(t, seenAt)
			}
			t.over.Store(seen > 0)
			seen, seenAt = count, at
		}
	}
}

// advanceEach starts after the group at which the last turn ended, so that a slow one starves no other.
func (w *worker) advanceEach(now time.Time) error {
	for range w.owned {
		at := w.calls.next % len(w.owned)
		w.calls.next = at + 1
		g := w.owned[at]
		err := w.advance(g, now)
		if err == nil && !g.inCall() && g.state.Repair() != nil {
			w.calls.more = true
		}
		if err != nil || w.calls.more {
			return err
		}
	}
	return nil
}

// dropAstray has the groups recovered whose work since their last commit cannot be kept.
func (w *worker) dropAstray() {
	var astray []*group
	for _, g := range w.owned {
		if err := g.state.Astray(); err != nil {
			astray = append(astray, g)
			w.log.Warn().Err(err).Int("group", g.index).Msg("the group starts again from its last commit, and this worker now encodes the state after every call")
		}
	}
	w.lose(astray)
}

// call is the engine's Caller. It runs in a turn's goroutine.
func (w *worker) call(group int, at engine.Site, c *handler.Call, run func() error) error {
	t, g, timeout, returned := w.calls.turn, w.groups[group], w.p.Spec.CallTimeout(), w.calls.returned
	if slow := g.slow; slow != nil {
		if g.endSlowCall(); slow.site == at && slow.timedOut {
			return outlasted(timeout)
		} else if slow.site == at {
			c.Adopt(slow.call)
			return slow.err
		}
	}
	if t.over.Load() || t.ctx.Err() != nil {
		return engine.ErrLater
	}
	t.group, t.site, t.call, c.Parent, c.Timeout = group, at, c, t.ctx, timeout
	count := t.count.Add(1)
	err := run()
	if c.End() {
		if c.Err, err = nil, outlasted(timeout); t.ctx.Err() != nil {
			err = engine.ErrLater // the worker is stopping, which is not the event's fault
		}
	}
	if !t.count.CompareAndSwap(count, count+1) {
		t.err = err
		close(t.done)
		signal(returned)
		runtime.Goexit() // the worker and the engine are the loop's again
	}
	return err
}

func outlasted(timeout time.Duration) error {
	return fmt.Errorf("the call took longer than --handler-timeout %s", timeout)
}

// leave gives a turn's call to its group to wait for.
func (w *worker) leave(t *turn, since time.Time) error {
	g := w.groups[t.group]
	if at, attempts := g.state.Failing(); at != t.site || attempts == 0 {
		g.attempts = 0
	}
	g.slow, w.calls.more = &slowCall{turn: t, since: since, shown: g.attempts > 0}, true
	return w.engine.Abandon()
}

// tend lets a group go on whose call has returned, has timed out or is to be skipped.
func (w *worker) tend(g *group, now time.Time) {
	g.later = false
	if at, stuck := g.stuckAt(); stuck && slices.Contains(w.state.Skips, at.ID()) {
		g.state.Skip(at)
		g.endSlowCall()
		g.failure, w.unreported = nil, true
	}
	slow := g.slow
	if slow == nil || slow.over {
		return
	}
	select {
	case <-slow.done:
		slow.over = true
	default:
		slow.timedOut = now.Sub(slow.since) >= w.p.Spec.CallTimeout()
		slow.over = slow.timedOut
	}
	if slow.over {
		slow.cancel()
		w.unreported = w.unreported || slow.shown
	} else if !slow.shown && now.Sub(slow.since) >= slowCallShown {
		slow.shown, w.unreported = true, true
	}
}

// callDue returns when tend next has something to do for a group, or the zero time.
func (w *worker) callDue(g *group) time.Time {
	switch slow := g.slow; {
	case slow == nil || slow.over:
		return time.Time{}
	case slow.shown:
		return slow.since.Add(w.p.Spec.CallTimeout())
	default:
		return slow.since.Add(min(slowCallShown, w.p.Spec.CallTimeout()))
	}
}

func (g *group) inCall() bool { return g.slow != nil && !g.slow.over }

func (g *group) endSlowCall() {
	if g.slow != nil {
		g.slow.cancel()
		g.slow = nil
	}
}

// awaitCalls gives the calls that are left a moment to return. Nothing can stop one that ignores its context.
func (w *worker) awaitCalls() {
	if !waitWithGrace(&w.calls.running) {
		w.log.Warn().Msg("a call of the handler has not returned; give c.Context() to whatever it waits for")
	}
}

// waitWithGrace reports whether goroutines that may be in a user's code have ended within callGrace.
func waitWithGrace(running *sync.WaitGroup) bool {
	returned := make(chan struct{})
	go func() {
		running.Wait()
		close(returned)
	}()
	select {
	case <-returned:
		return true
	case <-time.After(callGrace):
		return false
	}
}

func (w *worker) reportUnknownFields() {
	before, now := w.calls.unknown, w.engine.UnknownFields()
	if now.States == before.States {
		return
	}
	for i := len(before.Names); i < len(now.Names); i++ {
		w.log.Warn().Str("field", now.Names[i]).Str("key", now.Keys[i]).Msg("stored state has a field that the handler's type lacks, " +
			"and each key loses it at its next call; if it was renamed, stop this build and give the handler keyed.Migrate")
	}
	w.meter.add(w.meter.all.unknownFields, now.States-before.States)
	w.calls.unknown = now
}
