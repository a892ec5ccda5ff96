// Package handler is the untyped form of a user's handler: package keyed makes one, and the
// engine calls it. It exists so that neither's inner workings are exported to users.
//
// A call only records what it wants done, in a [Call]. The engine carries that out if the call
// succeeds, which is how a failed call comes to have no effects.
package handler

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/millrace/millrace/event"
)

const (
	// MaxStateSize is the most that one key's encoded state may take.
	MaxStateSize = 16 << 20
	// MaxOutputSize keeps an output, with its headers, within a NATS message.
	MaxOutputSize = 900 << 10
)

// A Handler takes and gives state as JSON. The optional functions are nil when not implemented.
type Handler struct {
	Name    string
	TTL     time.Duration
	Invalid error // why the definition cannot be used

	// Version is that of the states which it writes, and Migrate reads the earlier ones.
	Version int
	Migrate func(from int, state json.RawMessage) (json.RawMessage, error)
	// Fit returns the stored form of a state's JSON, or why the handler's type cannot hold it.
	Fit func(state []byte) ([]byte, error)

	Event      func(c *Call, e event.Event) error
	Timer      func(c *Call, name string) error
	Misaligned func(c *Call, m Misaligned, e event.Event) error
	Assigned   func(a Assignment)
}

// Misaligned describes an event that arrived in another key group than its key's.
type Misaligned struct {
	Key              string
	Belongs, Arrived int
}

// An Assignment is a worker's share of a pipeline.
type Assignment struct {
	Index, Parallelism, KeyGroups int
	Groups                        []int
}

// A Ref hides a Handler: a type defined from Ref has neither its field nor its methods.
type Ref struct{ h *Handler }

// NewRef hides h.
func NewRef(h *Handler) Ref { return Ref{h} }

// Handler returns what r hides, or nil for the zero Ref.
func (r Ref) Handler() *Handler { return r.h }

// Err reports why the handler cannot be used.
func (r Ref) Err() error {
	if r.h == nil {
		return errors.New("a handler's definition must come from keyed.Define")
	}
	return r.h.Invalid
}

// A Call is one invocation of a handler: what it is given, and what it wants done.
type Call struct {
	Limit
	Key   string
	Group int
	Now   time.Time
	State []byte // nil if the key has none; the call replaces it and never writes into it

	// Decoded, unless it is nil, stands for State, which is then older. A call leaves one only with Keep.
	Decoded Decoded
	Keep    bool
	Begun   bool // the Decoded that it was given may have changed

	Watermark   time.Time
	NoWatermark bool // the pipeline keeps none

	Deleted     bool
	Timers      []TimerChange
	Outputs     [][]byte
	OutputBytes int
	Reasons     []string // of dead letters that leave the other effects standing
	Err         error    // the first misuse of the call, which fails it
	Unknown     string   // a field of the stored state that the handler's type lacks
}

// A Decoded is a state as a value of the handler's type.
type Decoded interface{ Encode() ([]byte, error) }

// Adopt takes the effects of an equal call that has been made already.
func (c *Call) Adopt(made *Call) {
	c.State, c.Deleted, c.Timers, c.Unknown = made.State, made.Deleted, made.Timers, made.Unknown
	c.Decoded, c.Begun = made.Decoded, made.Begun
	c.Outputs, c.OutputBytes, c.Reasons, c.Err = made.Outputs, made.OutputBytes, made.Reasons, made.Err
}

// A TimerChange sets or cancels one of the key's timers.
type TimerChange struct {
	Name      string
	At        time.Time
	EventTime bool // At is a watermark
	Cancel    bool
}

// Refuse fails the call for good, whatever the handler returns.
func (c *Call) Refuse(err error) {
	if c.Err == nil {
		c.Err = &PermanentError{Err: err}
	}
}

// A PermanentError is a failure that trying again cannot mend.
type PermanentError struct{ Err error }

func (e *PermanentError) Error() string { return e.Err.Error() }
func (e *PermanentError) Unwrap() error { return e.Err }

// IsPermanent reports whether err is or wraps a PermanentError.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[*PermanentError](err)
	return ok
}
