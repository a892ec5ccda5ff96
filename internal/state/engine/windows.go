package engine

import (
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/state/watermark"
)

// Windows says which windows of event time the aggregates are kept for. The zero value is none.
type Windows struct {
	// Length and Slide give hopping windows, or tumbling ones if they are equal.
	Length, Slide time.Duration
	// Gap gives sessions.
	Gap time.Duration
}

// A windowStore holds one group's open windows.
type windowStore interface {
	// add folds a record's operands in. No window is due. An error is [ErrDamaged], or the
	// reason for the record's dead letter.
	add(key []byte, at, now watermark.Time, operands []byte) error
	// next returns the watermark at which closeNext has something to do, or watermark.End.
	next() watermark.Time
	// closeNext gives the rows of what is due first, and frees their state.
	closeNext(emit func(window) error) error

	// changed gives the open windows that have changed since the last commit.
	changed(visit func(window) error) error
	// of gives a key's open windows, in order.
	of(key []byte, visit func(window) error) error
	// keys yields each key that has an open window, perhaps several times.
	keys() iter.Seq[[]byte]

	usage() usage
	// encode appends all or what has changed, and counts that as committed.
	encode(dst []byte, all bool) []byte
	restore(r *varint.Reader)
}

// A window is one key's aggregates over a span of event time.
type window struct {
	key, state []byte
	start, end watermark.Time
}

// usage is how many states a store holds, their bytes, and about the bytes of those that changed.
type usage struct{ states, size, pending int }

func (u *usage) add(other usage, sign int) {
	u.states, u.size, u.pending = u.states+sign*other.states, u.size+sign*other.size, u.pending+sign*other.pending
}

func (e *Engine) newWindowStore() windowStore {
	switch w := e.time.Windows; {
	case w.Gap > 0:
		return &sessions{engine: e, gap: watermark.Span(w.Gap), byKey: map[string]*keySessions{}}
	case w.Length > 0:
		return &slicedWindows{
			engine: e, length: watermark.Span(w.Length), slide: watermark.Span(w.Slide),
			byStart: map[watermark.Time]*slice{}, closed: watermark.None,
		}
	}
	return nil
}

// ErrLate marks the reason of a record whose windows have all closed.
var ErrLate = errors.New("late")

func late(at, now watermark.Time) error {
	return fmt.Errorf("%w: its time is %s, and the watermark had closed its windows, at %s; a greater --lateness waits longer",
		ErrLate, appendTime(nil, at), appendTime(nil, now))
}

func appendTime(dst []byte, t watermark.Time) []byte {
	return t.Time().AppendFormat(dst, time.RFC3339Nano)
}
