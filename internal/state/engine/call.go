package engine

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/watermark"
)

const (
	// TimersPerCommit is the most timers that a group fires before it asks for a commit.
	TimersPerCommit = 100_000
	// maxOutboxSize is the size at which a group fires no more timers until its outbox is taken.
	maxOutboxSize = 8 << 20
)

// minTimerDelay keeps a timer that sets itself again from holding time still.
const minTimerDelay = time.Millisecond

var errNoHandler = errors.New("this process does not have the pipeline's handler")

func (g *Group) handle(r *record.Record, key []byte) error {
	h := g.engine.handler
	if h == nil {
		return errNoHandler
	}
	e, ok := g.event(r)
	if !ok {
		return nil
	}
	if clock := g.ownClock(r); clock != nil && g.engine.Step() > 0 {
		clock.Event(watermark.Of(e.Time), watermark.Span(g.engine.time.Lateness))
		if err := g.Advance(clock.Watermark); err != nil {
			return err
		}
	}
	c := &handler.Call{Key: string(key), Group: g.index, Now: r.Msg.Time, Watermark: g.clock.Watermark.Time(), NoWatermark: !g.engine.time.Watermark}
	ok, err := g.callOnState(siteOf(r, c.Key), c, &e, func() *record.Record { return r }, func() error { return h.Event(c, e) })
	if err != nil {
		return fmt.Errorf("handler %q failed on key %q at stream sequence %d: %w", h.Name, key, r.Msg.Seq, err)
	}
	if ok {
		g.storeTimers(c, g.renewal(r, c))
		g.counts.Applied++
	}
	return nil
}

func (g *Group) handleMisaligned(r *record.Record, s guard.Stray) error {
	e, ok := g.event(r)
	if !ok {
		return nil
	}
	h, c := g.engine.handler, &handler.Call{}
	if _, err := g.call(siteOf(r, s.Key), c, func() *record.Record { return r }, func() error {
		return h.Misaligned(c, handler.Misaligned{Key: s.Key, Belongs: s.Belongs, Arrived: s.Arrived}, e)
	}); err != nil {
		return fmt.Errorf("handler %q failed on misaligned key %q at stream sequence %d: %w", h.Name, s.Key, s.Seq, err)
	}
	return nil
}

// event gives the handler's view of the scanned record, or makes a dead letter of one whose event
// time cannot be read.
func (g *Group) event(r *record.Record) (_ event.Event, ok bool) {
	at, err := g.engine.program.Time()
	if err != nil {
		g.deadLetter(r, err.Error())
		return event.Event{}, false
	}
	m := r.Msg
	return event.Event{Data: r.Data, Text: r.Text, Subject: m.Subject, Header: m.Header, Time: at, Sequence: m.Seq, Index: r.Index, Element: r.Element, Stored: m.Time}, true
}

// NextTimer returns when [Group.Fire] next has something to do.
func (g *Group) NextTimer() (time.Time, bool) {
	if len(g.timers.queue) == 0 {
		return time.Time{}, false
	}
	return time.Unix(0, g.timers.queue[0].at).UTC(), true
}

// Fire runs the timers, and expires the states, that are due at a time, in order. Give it the
// time of day only when the group has no record waiting, or a timer would overtake the record
// that cancels it. Its errors are those of [Group.Apply]; the timers before one have fired.
func (g *Group) Fire(now time.Time) error {
	for until := nanos(now); len(g.timers.queue) > 0 && g.timers.queue[0].at <= until; g.fired++ {
		if g.engine.handler == nil {
			return errNoHandler
		}
		if g.fired >= TimersPerCommit || g.outboxSize >= maxOutboxSize {
			return ErrFull
		}
		if t := g.timers.queue[0]; t.name == expiry {
			g.expire(t.timerID)
		} else if err := g.fire(&g.timers, time.Unix(0, t.at).UTC()); err != nil {
			return err
		}
		g.dirty = true
	}
	return nil
}

func (g *Group) expire(id timerID) {
	g.timers.unschedule(id)
	if g.engine.handler.TTL > 0 { // else an earlier build had one
		g.kept.drop(g.kept.cells[id.key])
		slot, _ := g.table.find([]byte(id.key))
		g.table.put(slot, []byte(id.key), nil, true)
	}
}

// fire runs the first of the timers, which is due at the given time.
func (g *Group) fire(ts *timers, at time.Time) error {
	h, id := g.engine.handler, ts.queue[0].timerID
	if h == nil {
		return errNoHandler
	}
	c := &handler.Call{Key: id.key, Group: g.index, Now: at, Watermark: g.clock.Watermark.Time(), NoWatermark: !g.engine.time.Watermark}
	renewed := at
	if ts == &g.alarms {
		// How far the watermark has jumped depends on the rounds, so the timer does not see that.
		c.Watermark, renewed = at, g.clock.Stored.Time()
	}
	if _, state := g.table.find([]byte(id.key)); state != nil {
		renewed = time.Time{}
	}
	ok, err := g.callOnState(Site{Key: id.key, Timer: id.name, Due: at}, c, nil, func() *record.Record { return timerRecord(id, at) }, func() error {
		if h.Timer == nil {
			return errors.New("it has no HandleTimer method; run a build that has one")
		}
		return h.Timer(c, id.name)
	})
	if err != nil {
		return fmt.Errorf("handler %q failed on timer %q of key %q: %w", h.Name, id.name, id.key, err)
	}
	ts.unschedule(id)
	if ok {
		g.storeTimers(c, renewed)
	}
	g.counts.Timers++
	return nil
}

// call runs the handler. It puts what the call sent in the outbox and reports true, or makes a
// permanent failure a dead letter, of the record that about gives.
func (g *Group) call(at Site, c *handler.Call, about func() *record.Record, run func() error) (ok bool, err error) {
	if err = g.attempt(at, c, run); handler.IsPermanent(err) {
		c.Reasons, c.Outputs, c.OutputBytes = []string{err.Error()}, nil, 0
	} else if err != nil {
		return false, err
	}
	for _, reason := range c.Reasons {
		g.deadLetter(about(), cmp.Or(reason, "the handler gave no reason"))
	}
	g.outbox.Outputs = append(g.outbox.Outputs, c.Outputs...)
	g.outboxSize += c.OutputBytes
	g.counts.Outputs += uint64(len(c.Outputs))
	return err == nil, nil
}

// timerRecord stands for a timer in a dead letter.
func timerRecord(t timerID, at time.Time) *record.Record {
	data := record.AppendString([]byte(`{"key":`), t.key)
	data = record.AppendString(append(data, `,"timer":`...), t.name)
	data = fmt.Appendf(data, `,"due":%q}`, at.Format(time.RFC3339Nano))
	return &record.Record{Msg: &record.Message{Time: at}, Data: data}
}

// renewal returns when a record's call starts the state's time to live again. A replay's old
// time must not shorten the life that newer records gave it.
func (g *Group) renewal(r *record.Record, c *handler.Call) time.Time {
	if r.Replay != nil {
		if t := g.timers.byID[timerID{c.Key, expiry}]; t != nil && t.at > nanos(c.Now.Add(g.engine.handler.TTL)) {
			return time.Time{}
		}
	}
	return c.Now
}

// storeTimers keeps a call's timers. The state's time to live starts again at renewed, unless that is zero.
func (g *Group) storeTimers(c *handler.Call, renewed time.Time) {
	if c.Unknown != "" {
		g.engine.unknown.add(c.Unknown, c.Key)
	}
	if ttl := g.engine.handler.TTL; c.State == nil || ttl == 0 {
		g.timers.unschedule(timerID{c.Key, expiry})
	} else if !renewed.IsZero() {
		g.timers.schedule(timerID{c.Key, expiry}, nanos(renewed.Add(ttl)))
	}
	for _, change := range c.Timers {
		switch id := (timerID{c.Key, change.Name}); {
		case change.Cancel, change.EventTime && g.clock.Watermark == watermark.End: // or the end might never come
			g.timers.unschedule(id)
			g.alarms.unschedule(id)
		case change.EventTime:
			g.timers.unschedule(id)
			g.alarms.schedule(id, int64(min(max(watermark.Of(change.At), watermark.Of(c.Watermark.Add(minTimerDelay))), watermark.End-1)))
		default:
			g.alarms.unschedule(id)
			g.timers.schedule(id, max(nanos(change.At), nanos(c.Now.Add(minTimerDelay))))
		}
	}
}

// protect turns a panic in a user's code into an error that says where it happened.
func protect(run func() error) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case error:
			err = fmt.Errorf("panic%s: %w", panicSite(), p)
		default:
			err = fmt.Errorf("panic%s: %v", panicSite(), p)
		}
	}()
	return run()
}

func panicSite() string {
	const own = 3 // runtime.Callers, panicSite and the deferred function
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(own, callers[:])])
	for {
		frame, more := frames.Next()
		if !strings.HasPrefix(frame.Function, "runtime.") && !strings.HasPrefix(frame.Function, "internal/runtime/") {
			return fmt.Sprintf(" at %s:%d", frame.File, frame.Line)
		}
		if !more {
			return ""
		}
	}
}
