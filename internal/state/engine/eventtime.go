package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/state/watermark"
)

// EventTime says how a keyed stage follows event time. The zero value does not.
type EventTime struct {
	Watermark bool // there is one
	Windows   Windows
	Lateness  time.Duration
	// Bounded holds the watermark back until the end, so that nothing is late.
	Bounded bool
	// PerGroup has each group work out its own. Otherwise the caller gives it, by [Group.Advance].
	PerGroup bool
}

// eventTime is a group's place in event time, and what waits for it.
type eventTime struct {
	clock   watermark.Generator
	windows windowStore // nil unless the aggregates have windows
	alarms  timers      // a handler's event-time timers, in microseconds
	late    uint64
	ended   watermark.Time // the watermark that would have closed the windows which the end has, or None
}

// Step returns the multiples at which the watermark matters to the groups, or 0 if it never moves.
func (e *Engine) Step() watermark.Time {
	if !e.time.Watermark || e.time.Bounded {
		return 0
	}
	return max(watermark.Span(e.time.Windows.Slide), 1)
}

// Windowed reports whether the aggregates are kept by window or session.
func (e *Engine) Windowed() bool { return e.time.Windows != Windows{} }

// Stored tells a clock of the next message of the source.
func (e *Engine) Stored(clock *watermark.Generator, m *record.Message) {
	if e.Step() > 0 {
		clock.Message(watermark.Of(m.Time))
	}
}

// observe returns the event time of the record that has been read, and tells the clock.
func (e *Engine) observe(clock *watermark.Generator) (watermark.Time, error) {
	if !e.time.Watermark {
		return 0, nil
	}
	t, err := e.program.Time()
	if err != nil {
		return 0, err
	}
	at := watermark.Of(t)
	if clock != nil && !e.time.Bounded {
		clock.Event(at, watermark.Span(e.time.Lateness))
	}
	return at, nil
}

// ownClock returns nil unless the record moves the group's watermark.
func (g *Group) ownClock(r *record.Record) *watermark.Generator {
	if !g.engine.time.PerGroup || r.Replay != nil {
		return nil
	}
	return &g.clock
}

// arrive does what is due in event time before a record of a message.
func (g *Group) arrive(m *record.Message) error {
	if g.engine.time.PerGroup {
		g.engine.Stored(&g.clock, m)
	} else {
		g.clock.Stored = max(g.clock.Stored, watermark.Of(m.Time))
	}
	return g.Advance(g.clock.Watermark)
}

// Watermark returns how far the group has come in event time.
func (g *Group) Watermark() watermark.Time { return g.clock.Watermark }

// Late returns how many of the group's records have been late.
func (g *Group) Late() uint64 { return g.late }

// Deadline returns the watermark at which the group next has something to do, or watermark.End.
func (g *Group) Deadline() watermark.Time {
	switch {
	case g.windows != nil:
		return g.windows.next()
	case len(g.alarms.queue) > 0:
		return watermark.Time(g.alarms.queue[0].at)
	}
	return watermark.End
}

// NextTick returns the time of the source's clock at which its quiet would bring a group that has
// its own watermark to its deadline.
func (g *Group) NextTick() (time.Time, bool) {
	if !g.engine.time.PerGroup {
		return time.Time{}, false
	}
	at, ok := g.clock.Reaches(g.Deadline())
	return at.Time(), ok
}

// Tick tells such a group that it has every record that the source held at a time of its clock.
// [Group.Advance] then does what is due.
func (g *Group) Tick(now time.Time) {
	if at, ok := g.NextTick(); ok && !now.Before(at) {
		g.clock.Tick(watermark.Of(now))
		g.dirty = true
	}
}

// Advance raises the watermark, and closes the windows and fires the event-time timers that it has
// reached, in order. Its errors are those of [Group.Apply]; what came before one is done.
func (g *Group) Advance(to watermark.Time) error {
	if !g.engine.time.Watermark {
		return nil
	}
	if to > g.clock.Watermark {
		g.clock.Watermark, g.dirty = to, true
	}
	for due := g.Deadline(); due <= g.clock.Watermark && due < watermark.End; due = g.Deadline() {
		if g.fired >= TimersPerCommit || g.outboxSize >= maxOutboxSize {
			return ErrFull
		}
		var err error
		if g.windows != nil {
			if g.clock.Watermark == watermark.End {
				g.ended = due
			}
			err = g.windows.closeNext(func(w window) error { return g.emitRow(w, false) })
		} else {
			err = g.fire(&g.alarms, due.Time())
		}
		if err != nil {
			return err
		}
		g.fired, g.dirty = g.fired+1, true
	}
	return nil
}

// checkTime returns the reason for the dead letter of a record that is late for windows of a fixed
// length, which needs no state to tell.
func (e *Engine) checkTime(at, now watermark.Time) error {
	if w := e.time.Windows; w.Length > 0 && at.Floor(watermark.Span(w.Slide))+watermark.Span(w.Length) <= now {
		return late(at, now)
	}
	return nil
}

// refuse makes a dead letter of a record that its key's state did not take, unless that is damaged.
func (g *Group) refuse(r *record.Record, key []byte, reason error) error {
	if errors.Is(reason, ErrDamaged) {
		return fmt.Errorf("update key %q of group %d: %w", key, g.index, reason)
	} else if errors.Is(reason, ErrLate) {
		g.late++
	}
	g.deadLetter(r, reason.Error())
	return nil
}

func (g *Group) appendEventTime(dst []byte, all bool) []byte {
	dst = binary.AppendVarint(binary.AppendVarint(dst, int64(g.clock.Watermark)), int64(g.clock.Stored))
	dst = g.alarms.encode(binary.AppendUvarint(dst, g.late), all, g.endNote()...)
	if g.windows != nil {
		dst = g.windows.encode(dst, all)
	}
	return dst
}

func (g *Group) readEventTime(r *varint.Reader) {
	g.clock.Watermark, g.clock.Stored, g.late = watermark.Time(r.Int()), watermark.Time(r.Int()), r.Uint()
	if note, ok := strings.CutPrefix(g.alarms.restore(r), tallyMark); ok {
		ended := varint.NewReader([]byte(note))
		g.ended = watermark.Time(ended.Int())
	}
	if g.windows != nil {
		g.windows.restore(r)
	}
	if w, sliced := g.windows.(*slicedWindows); sliced && g.clock.Watermark == watermark.End {
		g.ended = w.closed
	}
}

// endNote stores ended for sessions, of which nothing else tells. Like the tally's note it is a
// cancelled timer, which earlier builds pass over.
func (g *Group) endNote() []timerID {
	if g.ended == watermark.None || g.engine.time.Windows.Gap == 0 {
		return nil
	}
	return []timerID{{key: string(binary.AppendVarint([]byte(tallyMark), int64(g.ended)))}}
}
