// Package oracle says whether a pipeline did right by the events that a test gave it.
//
// It imports only the standard library, and reads results as a user would, so
// that no mistake in Millrace can hide itself by being made here too. An event
// is a function of its ID, so the oracle keeps a byte or two for each.
package oracle

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"
)

// Workload makes events. Publish each key's in the order of their IDs, from 0.
type Workload struct {
	Seed uint64
	// Keys and Regions are how many different ones there are, at least 1.
	Keys, Regions int
	// BadEvery makes every so-manyth event invalid JSON, which must become a dead letter.
	BadEvery int
	// Event times rise from Start by Step for each ID, less a random part of Disorder.
	Start          time.Time
	Step, Disorder time.Duration
}

// Event is a good event. Route it with --key key, --time time and --destination 'region={region}'.
type Event struct {
	ID     int    `json:"id"`
	Key    string `json:"key"`
	Region string `json:"region"`
	Amount int64  `json:"amount"`
	Time   string `json:"time"`
}

// Bad reports whether the event must become a dead letter.
func (w Workload) Bad(id int) bool { return w.BadEvery > 0 && id%w.BadEvery == w.BadEvery-1 }

// Event returns the fields of an event.
func (w Workload) Event(id int) Event {
	random := rand.NewPCG(w.Seed, uint64(id))
	below := func(n int64) int64 { return int64(random.Uint64() % uint64(max(n, 1))) }
	return Event{
		ID:     id,
		Key:    "k" + strconv.FormatInt(below(int64(w.Keys)), 10),
		Region: "r" + strconv.FormatInt(below(int64(w.Regions)), 10),
		Amount: 1 + below(1000),
		Time:   w.Start.Add(time.Duration(id)*w.Step - time.Duration(below(int64(w.Disorder)))).UTC().Format(time.RFC3339Nano),
	}
}

// Line returns an event as it is published, without a newline.
func (w Workload) Line(id int) []byte {
	if w.Bad(id) {
		return fmt.Appendf(nil, `{"id":%d,"key":oops}`, id)
	}
	e := w.Event(id)
	return fmt.Appendf(nil, `{"id":%d,"key":"%s","region":"%s","amount":%d,"time":"%s"}`, id, e.Key, e.Region, e.Amount, e.Time)
}

// Lines returns the events from one ID up to, but not including, another, as JSON Lines.
func (w Workload) Lines(from, to int) []byte {
	var lines []byte
	for id := from; id < to; id++ {
		lines = append(append(lines, w.Line(id)...), '\n')
	}
	return lines
}

// idOf returns the ID with which an event or an output starts.
func idOf(line []byte) (int, bool) {
	rest, found := bytes.CutPrefix(line, []byte(`{"id":`))
	digits, _, _ := bytes.Cut(rest, []byte(","))
	id, err := strconv.Atoi(string(digits))
	return id, found && err == nil && id >= 0
}

type fate uint8

const (
	refused fate = iota // or never sent
	unsure
	acknowledged
)

// Ledger is what the publishers were told. An event that it has not heard of
// must be in no result. Ack and Unsure are safe for concurrent use; call the
// checks once publishing is over. Each returns nil, or what is wrong.
type Ledger struct {
	Workload

	mu    sync.Mutex
	fates []fate
}

// NewLedger returns a ledger of no events.
func NewLedger(w Workload) *Ledger { return &Ledger{Workload: w} }

// Ack records that the events from one ID up to another were acknowledged:
// each must be in the results exactly once.
func (l *Ledger) Ack(from, to int) { l.record(from, to, acknowledged) }

// Unsure records events that were sent with no answer: each may be there once.
func (l *Ledger) Unsure(from, to int) { l.record(from, to, unsure) }

func (l *Ledger) record(from, to int, f fate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fates = append(l.fates, make([]fate, max(0, to-len(l.fates)))...)
	for id := from; id < to; id++ {
		l.fates[id] = max(l.fates[id], f)
	}
}
