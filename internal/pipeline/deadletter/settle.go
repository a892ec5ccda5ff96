package deadletter

import (
	"encoding/json"
	"fmt"
	"iter"
	"path"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/versioned"
)

// Outcome is how a letter was settled. That of a pending letter is empty.
type Outcome string

// The outcomes.
const (
	Replayed  Outcome = "replayed"
	Discarded Outcome = "discarded"
)

// A Settlement is letters of one stage that were settled together.
type Settlement struct {
	V       int      `json:"v"`
	Outcome Outcome  `json:"settled"`
	IDs     []string `json:"ids"`
}

// Encode returns the settlement as the target keeps it: one line of JSON.
func (s Settlement) Encode() []byte {
	s.V = Version
	line, _ := json.Marshal(s) // strings cannot fail
	return append(line, '\n')
}

// DecodeSettlement is the inverse of Encode.
func DecodeSettlement(data []byte) (s Settlement, err error) {
	if err := versioned.Unmarshal(data, &s, &s.V, Version); err != nil {
		return s, fmt.Errorf("reading settled IDs: %w", err)
	}
	return s, nil
}

// Outcomes says how letters were settled. Its zero value is ready.
type Outcomes struct {
	byID map[string]Outcome
	// given has the records that were replayed for a letter other than their first.
	given map[string]bool
}

// Add notes a settlement.
func (o *Outcomes) Add(s Settlement) {
	if o.byID == nil {
		o.byID, o.given = map[string]Outcome{}, map[string]bool{}
	}
	for _, id := range s.IDs {
		if o.byID[id] = s.Outcome; s.Outcome == Replayed && RecordOf(id) != id {
			o.given[RecordOf(id)] = true
		}
	}
}

// Of returns how a letter was settled, or "" if it is pending.
func (o *Outcomes) Of(id string) Outcome { return o.byID[id] }

// Given reports whether a letter's record has been replayed, for this letter or another.
func (o *Outcomes) Given(id string) bool {
	return o.given[RecordOf(id)] || o.byID[RecordOf(id)] == Replayed
}

// A Replay is a letter on its way back to its stage.
type Replay struct {
	origin  record.Replay
	index   int
	message record.Message
}

// Replay makes a message of the letter again. One that kept no time gets the given one.
func (l *Letter) Replay(at time.Time) *Replay {
	if !l.Time.IsZero() {
		at = l.Time
	}
	m := record.Message{Seq: l.Seq, Subject: l.Subject, Time: at, Data: l.Data}
	if len(l.Header) > 0 || l.Text {
		m.Header = make(map[string][]string, len(l.Header)+1)
	}
	for name, values := range l.Header {
		if len(values) > 0 {
			m.Header[name] = values
		}
	}
	if l.Text {
		name, value := record.TextHeader()
		m.Header[name] = []string{value}
	}
	return &Replay{record.Replay{ID: l.ID, File: l.File, Line: l.Line, Element: l.Element, Timeless: l.Time.IsZero()}, l.Index, m}
}

// Records yields what a program's Records makes of the letter: as a rule one record, but
// mended data can hold several.
func (p *Replay) Records(of func(*record.Message) iter.Seq[*record.Record]) iter.Seq[*record.Record] {
	return func(yield func(*record.Record) bool) {
		for r := range of(&p.message) {
			placed := *r
			if placed.Index, placed.Replay = r.Index+p.index, &p.origin; !yield(&placed) {
				return
			}
		}
	}
}

// GuardNumbers is for a stored letter that is about to be replayed. One without a time
// may also have lost how its table wrote numbers, so a cell such as 1.234 is refused
// rather than guessed at.
func (l *Letter) GuardNumbers() {
	name := strings.ToLower(path.Base(l.File))
	isJSON := strings.Contains(name, ".json") || strings.Contains(name, ".ndjson")
	if l.Time.IsZero() && l.File != "" && !isJSON && !l.hasHeader(record.StylesHeader) {
		l.setHeader(record.StylesHeader, record.UnknownStyles)
	}
}
