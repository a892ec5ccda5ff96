// Package keyed is the API for handlers: Go code that keeps state for each key, exactly once.
//
//	type Account struct{ Visits int }
//
//	func visit(c *keyed.Context, a *Account, e event.Event) error {
//		a.Visits++
//		return nil
//	}
//
//	func main() { millrace.Main(keyed.Define("visits", keyed.Func(visit))) }
//
// A key's events and timers reach the handler one at a time, in order. What a call does to the
// state and through its [Context] is committed together with the event's position, or not at all.
// A call may be made again, after a crash or when a later call for its key fails before the commit,
// so anything else that it does must be safe to repeat.
// Calls for different keys may run at the same time, and so may a call that has timed out and the
// next one for its key.
package keyed

import (
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/state/handler"
)

// A Handler keeps a state of type S for each key. The state is stored as encoding/json writes it,
// and is the zero S for a key that has none.
type Handler[S any] interface {
	// Handle applies an event to its key's state. An error or a panic discards all that the call
	// did. A [Permanent] error makes the event a dead letter; after any other the same event comes
	// again, with back-off, and its key group waits. No argument may be used after the call.
	Handle(c *Context, state *S, e event.Event) error
}

// Func makes a Handler of a function.
func Func[S any](handle func(c *Context, state *S, e event.Event) error) Handler[S] {
	return handlerFunc[S](handle)
}

type handlerFunc[S any] func(*Context, *S, event.Event) error

func (f handlerFunc[S]) Handle(c *Context, state *S, e event.Event) error { return f(c, state, e) }

// A TimerHandler is a Handler that sets timers.
type TimerHandler[S any] interface {
	// HandleTimer is called when a timer of [Context.SetTimer] or [Context.SetEventTimer] is due.
	// It fails as Handle does.
	HandleTimer(c *Context, state *S, name string) error
}

// An AssignmentHandler is a Handler that wants to know its worker's share of the pipeline.
type AssignmentHandler interface {
	// HandleAssignment is called at the start and after each rebalance.
	HandleAssignment(a Assignment)
}

// An Assignment is a worker's share of a pipeline.
type Assignment struct {
	Index       int   // from 0, below Parallelism
	Parallelism int   // the number of workers
	KeyGroups   int   // the pipeline's number of key groups: Flink's maxParallelism
	Groups      []int // the key groups that this worker owns, ascending
}

// A MisalignedHandler is a Handler that takes misaligned events itself, in a pipeline with
// --on-misaligned dead-letter. The other modes halt and drop as they do for any handler.
type MisalignedHandler interface {
	// HandleMisaligned has no state: the key's is another group's. If it returns nil the event is
	// taken care of, and is no dead letter unless it asks for one. It fails as Handle does.
	HandleMisaligned(out *Output, m Misaligned, e event.Event) error
}

// Misaligned describes an event that arrived in another key group than its key's.
type Misaligned struct {
	Key     string
	Belongs int // the key's group
	Arrived int // the group that the subject names, or -1 if it names none
}

// Permanent marks an error as one that trying again cannot mend: the event becomes a dead letter,
// with the error's text as its reason. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &handler.PermanentError{Err: err}
}

// An Option changes a [Definition].
type Option struct{ apply func(*handler.Handler) }

// TTL deletes a key's state once no event has been applied to it for d. Its timers stay set.
// By default state is kept for ever.
func TTL(d time.Duration) Option {
	return Option{func(h *handler.Handler) { h.TTL = d }}
}
