package keyed

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/state/handler"
)

const (
	// maxOutputSize keeps what a handler emits, with its headers, within a NATS message.
	maxOutputSize = 900 << 10
	// maxCallOutput is the most that a handler may emit for one record or timer.
	maxCallOutput = 64 << 20
	// maxTimerName is the longest name of a timer, in bytes.
	maxTimerName = 256
)

// Output is where a call sends things. They leave only if the call returns nil.
type Output struct{ call *handler.Call }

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
	case len(data) > maxOutputSize:
		o.call.Refuse(fmt.Errorf("an output of %d bytes is over the limit of %d", len(data), maxOutputSize))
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
	switch {
	case !c.hasTimers:
		c.call.Refuse(errors.New("the handler sets a timer but has no HandleTimer method"))
	case name == "" || len(name) > maxTimerName:
		c.call.Refuse(fmt.Errorf("a timer's name must have 1 to %d bytes", maxTimerName))
	default:
		c.call.Timers = append(c.call.Timers, handler.TimerChange{Name: name, At: at})
	}
}

// CancelTimer removes the key's timer of that name, if there is one.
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
