package engine

import (
	"reflect"
	"time"
	"unsafe"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/state/handler"
)

// journalDiscount is how many bytes of a journal weigh as one of changed state. That is held a second
// time while it is committed, and a journal never is.
const journalDiscount = 2

// A journal is the calls that have succeeded on a state since it was last encoded. Full journals force
// a commit, which encodes every busy state, so a call takes little room besides its event's bytes.
type journal struct {
	calls []made
	data  []byte // the events', end to end
}

// made is a call that has succeeded.
type made struct {
	*cause
	time           time.Time
	effects        uint64
	end            int // in data
	index, element int32
}

// A cause is what the calls for one message have in common, or the timer of one call. It never changes.
type cause struct {
	timer, subject         string
	header                 map[string][]string
	sequence               uint64
	stored, now, watermark time.Time
	text                   bool
}

func causeOf(c *handler.Call, timer string, e *event.Event) *cause {
	return &cause{timer, e.Subject, e.Header, e.Sequence, e.Stored, c.Now, c.Watermark, e.Text}
}

// is reports whether causeOf would give the same.
func (o *cause) is(c *handler.Call, timer string, e *event.Event) bool {
	return o != nil && o.sequence == e.Sequence && o.timer == timer && o.subject == e.Subject && o.text == e.Text &&
		o.stored.Equal(e.Stored) && o.now.Equal(c.Now) && o.watermark.Equal(c.Watermark) &&
		reflect.ValueOf(o.header).Pointer() == reflect.ValueOf(e.Header).Pointer() // to compare the values costs as much as a call
}

func (o *cause) weight() int {
	size := int(unsafe.Sizeof(*o)) + len(o.timer) + len(o.subject)
	for name, values := range o.header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size / journalDiscount
}

// add returns the weight that it has added.
func (j *journal) add(o *cause, e *event.Event, effects uint64) int {
	j.data = append(j.data, e.Data...)
	j.calls = append(j.calls, made{o, e.Time, effects, len(j.data), int32(e.Index), int32(e.Element)})
	return (int(unsafe.Sizeof(made{})) + len(e.Data)) / journalDiscount
}

// event returns that of the call at an index.
func (j *journal) event(i int) event.Event {
	m, start := j.calls[i], 0
	if i > 0 {
		start = j.calls[i-1].end
	}
	return event.Event{
		Data: j.data[start:m.end:m.end], Text: m.text, Subject: m.subject, Header: m.header, Time: m.time,
		Sequence: m.sequence, Index: int(m.index), Element: int(m.element), Stored: m.stored,
	}
}

// reset empties the journal, and keeps its memory unless most of that was unused.
func (j *journal) reset() {
	if 4*len(j.calls) < cap(j.calls) {
		*j = journal{}
	}
	clear(j.calls)
	j.calls, j.data = j.calls[:0], j.data[:0]
}
