package keyed

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/state/handler"
)

const (
	// maxCallOutput is the most that a handler may emit for one record or timer.
	maxCallOutput = 64 << 20
	// maxTimerName is the longest name of a timer, in bytes.
	maxTimerName = 256
)

// Output is where a call sends things. They leave only if the call returns nil.
type Output struct{ call *handler.Call }

// Context returns a context for whatever the call waits for. It ends after --handler-timeout, or
// when the worker stops or loses the key's group. From then on the call's result is discarded.
func (o *Output) Context() context.Context { return o.call.Context() }

// Emit publishes v on millrace.NAME.out.GROUP: JSON in a []byte, or a value as encoding/json
// writes it. One that cannot be encoded, or that takes more than 900 KiB, fails the call with a
// [Permanent] error.
func (o *Output) Emit(v any) {
	if raw, ok := v.([]byte); ok {
		v = json.RawMessage(raw)
	}
	data, err := marshal(v)
	switch {
	case err != nil:
		o.call.Refuse(fmt.Errorf("encode an output: %w", err))
	case len(data) > handler.MaxOutputSize:
		o.call.Refuse(fmt.Errorf("an output of %d bytes is over the limit of %d", len(data), handler.MaxOutputSize))
	case o.call.OutputBytes+len(data) > maxCallOutput:
		o.call.Refuse(fmt.Errorf("one call's outputs are over the limit of %d bytes", maxCallOutput))
	default:
		o.call.Outputs = append(o.call.Outputs, data)
		o.call.OutputBytes += len(data)
	}
}

// DeadLetter keeps the event as a dead letter with this reason, and lets the call's other effects
// stand. To discard them, return a [Permanent] error instead.
func (o *Output) DeadLetter(reason string) {
	o.call.Reasons = append(o.call.Reasons, reason)
}

// A Context is one call's view of its key.
type Context struct {
	Output
	hasTimers bool
	reset     func()
}

// Key returns the key; an integer is in decimal.
func (c *Context) Key() string { return c.call.Key }

// Group returns the key's group.
func (c *Context) Group() int { return c.call.Group }

// Now returns the time at which the stream stored the event, or at which the timer was due.
// It is the clock of timers and of the TTL. Unlike time.Now it is
// the same when a backlog is worked off or a call is made again.
func (c *Context) Now() time.Time { return c.call.Now }

// Delete sets the state to its zero value and, if the call leaves it so, removes the key.
// The key's timers stay set.
func (c *Context) Delete() {
	c.call.Deleted = true
	c.reset()
}

// SetTimer has [TimerHandler.HandleTimer] called for this key at a time, in place of the key's
// timer of that name if there is one. The time is at least a millisecond after [Context.Now].
func (c *Context) SetTimer(name string, at time.Time) {
	c.setTimer(handler.TimerChange{Name: name, At: at})
}

// Watermark returns how far event time has come: the greatest event time so far, less --lateness.
// An event before it is late, and still reaches the handler. It is the zero time before the first
// event and throughout a run without --follow. In an event-time timer it is the timer's time.
func (c *Context) Watermark() time.Time { return c.call.Watermark }

// SetEventTimer is [Context.SetTimer] in event time: the timer fires when the watermark reaches
// at, which is at least a millisecond after [Context.Watermark]. The two kinds share their names.
// When the pipeline ends, every event-time timer fires, and those that it sets then do not.
func (c *Context) SetEventTimer(name string, at time.Time) {
	if c.call.NoWatermark && c.call.Err == nil {
		c.call.Err = errors.New("the pipeline keeps no watermark for event-time timers; turn that on with `millrace update NAME --event-timers`")
	}
	c.setTimer(handler.TimerChange{Name: name, At: at, EventTime: true})
}

func (c *Context) setTimer(t handler.TimerChange) {
	switch {
	case !c.hasTimers:
		c.call.Refuse(errors.New("the handler sets a timer but has no HandleTimer method"))
	case t.Name == "" || len(t.Name) > maxTimerName:
		c.call.Refuse(fmt.Errorf("a timer's name must have 1 to %d bytes", maxTimerName))
	default:
		c.call.Timers = append(c.call.Timers, t)
	}
}

// CancelTimer removes the key's timer of that name, of either kind, if there is one.
func (c *Context) CancelTimer(name string) {
	if name != "" {
		c.call.Timers = append(c.call.Timers, handler.TimerChange{Name: name, Cancel: true})
	}
}

// marshal is json.Marshal without the escapes meant for HTML.
func marshal(v any) ([]byte, error) {
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return nil, err
	}
	return b.Bytes()[:b.Len()-1], nil
}
