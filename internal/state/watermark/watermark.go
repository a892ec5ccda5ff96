// Package watermark tells how far event time has come in a keyed stage.
//
// The watermark is the greatest event time so far, less the lateness. While the source is quiet it
// moves on at the clock's pace. Both follow from the messages alone, their event times and the
// times at which the stream stored them, so neither a backlog, a crash nor downtime changes which
// records are late.
package watermark

import (
	"math"
	"time"
)

// A Time is in microseconds since the Unix epoch. Unlike nanoseconds, those reach every year that
// an event may name.
type Time int64

// The ends of time. They leave room to add a window's length.
const (
	None Time = math.MinInt64 / 2 // the watermark before the first event
	End  Time = math.MaxInt64 / 2 // the watermark of a pipeline that has ended
)

const (
	// maxAhead is how far an event time may lie after its message's, and still move the watermark.
	maxAhead = Time(time.Minute / time.Microsecond)
	// quietAfter is the pause between two messages from which the source counts as quiet.
	quietAfter = Time(time.Second / time.Microsecond)
	// inFlight allows for a message that has its time, and that the stream does not show yet.
	inFlight = Time(250 * time.Millisecond / time.Microsecond)
)

// Of returns t, rounded down.
func Of(t time.Time) Time {
	const perSecond = 1e6
	if s := t.Unix(); s <= int64(None)/perSecond {
		return None
	} else if s >= int64(End)/perSecond {
		return End
	}
	return Time(t.UnixMicro())
}

// Span returns a duration in the unit of a Time.
func Span(d time.Duration) Time { return Time(d.Microseconds()) }

// Time returns t in UTC, and the zero time for None.
func (t Time) Time() time.Time {
	if t <= None {
		return time.Time{}
	}
	return time.UnixMicro(int64(t)).UTC()
}

// Floor returns the greatest multiple of step that is not after t.
func (t Time) Floor(step Time) Time { return t - (t%step+step)%step }

// A Generator works out the watermark from a source's messages, in order.
type Generator struct {
	Watermark Time `json:"watermark"`
	// Stored is the time of the latest message, or what stands for it after [Generator.Tick].
	Stored Time `json:"stored"`
}

// NewGenerator returns the Generator of a source that has had no message.
func NewGenerator() Generator { return Generator{Watermark: None, Stored: None} }

// Message moves on through the quiet before a message. Doing so twice changes nothing.
func (g *Generator) Message(stored Time) {
	if quiet := stored - g.Stored - quietAfter; quiet > 0 && g.Watermark > None {
		g.Watermark += quiet
	}
	g.Stored = max(g.Stored, stored)
}

// Event takes the time of a record of the latest message.
func (g *Generator) Event(at, lateness Time) {
	if at <= g.Stored+maxAhead {
		g.Watermark = max(g.Watermark, at-lateness)
	}
}

// Tick moves on as far as the next message is sure to, given that the source held none at a time
// of its own clock. So it only brings forward what would happen anyway.
func (g *Generator) Tick(now Time) {
	if quiet := now - inFlight - g.Stored - quietAfter; quiet > 0 && g.Watermark > None {
		g.Watermark, g.Stored = g.Watermark+quiet, g.Stored+quiet
	}
}

// Reaches returns the time of the source's clock at which a Tick brings the watermark to t.
func (g *Generator) Reaches(t Time) (at Time, ok bool) {
	if g.Watermark <= None || t >= End {
		return 0, false
	}
	return g.Stored + quietAfter + inFlight + t - g.Watermark, true
}
