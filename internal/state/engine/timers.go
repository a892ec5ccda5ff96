package engine

import (
	"cmp"
	"container/heap"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/state/varint"
)

// expiry is the name of the timer that enforces a key's TTL. Handlers cannot use it.
const expiry = ""

type timerID struct{ key, name string }

func (id timerID) compare(other timerID) int {
	// Names descend, so that a timer due at the moment of expiry still sees the state.
	return cmp.Or(cmp.Compare(id.key, other.key), cmp.Compare(other.name, id.name))
}

type timer struct {
	timerID
	at    int64 // Unix nanoseconds, or a watermark.Time
	index int   // in the queue
}

// timers are a group's timers, in the order in which they fire, and which of them changed.
// The zero value has none.
type timers struct {
	queue   timerQueue
	byID    map[timerID]*timer
	changed map[timerID]struct{}
	size    int // about their encoded bytes
}

const timerOverhead = 12

func (ts *timers) set(id timerID, at int64) {
	if t := ts.byID[id]; t != nil {
		t.at = at
		heap.Fix(&ts.queue, t.index)
		return
	}
	if ts.byID == nil {
		ts.byID = map[timerID]*timer{}
	}
	t := &timer{timerID: id, at: at}
	ts.byID[id] = t
	ts.size += len(id.key) + len(id.name) + timerOverhead
	heap.Push(&ts.queue, t)
}

// cancel reports whether the timer was set.
func (ts *timers) cancel(id timerID) bool {
	t := ts.byID[id]
	if t == nil {
		return false
	}
	delete(ts.byID, id)
	ts.size -= len(id.key) + len(id.name) + timerOverhead
	heap.Remove(&ts.queue, t.index)
	return true
}

// schedule is set, as a change to commit.
func (ts *timers) schedule(id timerID, at int64) {
	ts.set(id, at)
	ts.touch(id)
}

// unschedule is cancel, as a change to commit.
func (ts *timers) unschedule(id timerID) {
	if ts.cancel(id) {
		ts.touch(id)
	}
}

func (ts *timers) touch(id timerID) {
	if ts.changed == nil {
		ts.changed = map[timerID]struct{}{}
	}
	ts.changed[id] = struct{}{}
}

// encode appends all the timers or those that have changed, and counts them as committed.
// The notes go with them, as cancelled timers.
func (ts *timers) encode(dst []byte, all bool, notes ...timerID) []byte {
	var ids []timerID
	if all {
		for _, t := range ts.queue {
			ids = append(ids, t.timerID)
		}
	} else {
		ids = slices.SortedFunc(maps.Keys(ts.changed), timerID.compare)
	}
	ids = append(ids, notes...)
	dst = binary.AppendUvarint(dst, uint64(len(ids)))
	for _, id := range ids {
		dst = varint.AppendBytes(varint.AppendBytes(dst, id.key), id.name)
		if t := ts.byID[id]; t != nil {
			dst = binary.AppendVarint(append(dst, 1), t.at)
		} else {
			dst = append(dst, 0)
		}
	}
	ts.changed = nil
	return dst
}

// restore returns the key of the last timer that was cancelled.
func (ts *timers) restore(r *varint.Reader) (cancelled string) {
	for range r.Count() {
		if id := (timerID{key: string(readKey(r)), name: string(r.Bytes())}); r.Uint() == 1 {
			ts.set(id, r.Int())
		} else {
			ts.cancel(id)
			cancelled = id.key
		}
	}
	return cancelled
}

// nanos is UnixNano, held at the ends of its range.
func nanos(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }

type timerQueue []*timer

func (q timerQueue) Len() int { return len(q) }

func (q timerQueue) Less(i, j int) bool {
	if q[i].at != q[j].at {
		return q[i].at < q[j].at
	}
	return q[i].compare(q[j].timerID) < 0
}

func (q timerQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *timerQueue) Push(x any) {
	t := x.(*timer)
	t.index = len(*q)
	*q = append(*q, t)
}

func (q *timerQueue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return t
}
