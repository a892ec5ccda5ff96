package deadletter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/versioned"
)

// A Mend is a printed letter that a user has changed. What it leaves out stays as it is stored.
type Mend struct {
	ID, Stage string

	subject *string
	time    time.Time
	header  map[string][]string
	text    *bool
	data    []byte
}

// ParseMend reads a letter as dead-letters prints it. Its data may also be the record itself.
func ParseMend(line []byte) (*Mend, error) {
	var given struct {
		V       int                 `json:"v"`
		ID      json.RawMessage     `json:"id"`
		Stage   string              `json:"stage"`
		Subject *string             `json:"subject"`
		Time    time.Time           `json:"time"`
		Header  map[string][]string `json:"headers"`
		Text    *bool               `json:"text"`
		Data    json.RawMessage     `json:"data"`
		Base64  []byte              `json:"data_base64"`
	}
	if !utf8.Valid(line) {
		return nil, errors.New("it is not UTF-8; give other bytes as data_base64")
	}
	err := json.Unmarshal(line, &given)
	m := &Mend{Stage: given.Stage, subject: given.Subject, time: given.Time.UTC(), header: given.Header, text: given.Text, data: given.Base64}
	if _, broken := errors.AsType[*json.SyntaxError](err); broken {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	if json.Unmarshal(given.ID, &m.ID) != nil || m.ID == "" {
		return nil, errors.New("it has no letter's id; give whole lines of `millrace dead-letters`, without --raw")
	}
	if refusal := versioned.Check(given.V, Version); versioned.IsNewer(refusal) {
		return nil, refusal
	} else if err != nil {
		return nil, fmt.Errorf("it is not a dead letter: %w", err)
	}
	var text string
	switch {
	case given.Data == nil:
	case given.Data[0] == '{' || given.Data[0] == '[':
		var compact bytes.Buffer
		err = json.Compact(&compact, given.Data)
		m.data = compact.Bytes()
	case given.Data[0] != '"':
		err = errors.New("its data is neither a string nor a record")
	default:
		err = json.Unmarshal(given.Data, &text)
		m.data = append([]byte{}, text...)
	}
	// A message's time is held in nanoseconds.
	if year := m.time.Year(); !m.time.IsZero() && (year < 1970 || year > 2261) {
		err = errors.New("its time is not between 1970 and 2261")
	}
	return m, err
}

// Apply returns the stored letter as it is to be replayed.
func (m *Mend) Apply(l Letter) (Letter, error) {
	if m.subject != nil {
		l.Subject = *m.subject
	}
	if !m.time.IsZero() {
		l.Time = m.time
	}
	if m.text != nil {
		l.Text = *m.text
	}
	stored := l.Header
	l.Header = nil
	for name, values := range m.header {
		if name == record.StylesHeader || !strings.HasPrefix(name, "Millrace-") && !strings.Contains(name, ":") { // the rest are Millrace's own
			l.setHeader(name, values...)
		}
	}
	for name, values := range stored {
		if !l.hasHeader(name) {
			l.setHeader(name, values...)
		}
	}
	if m.data == nil || bytes.Equal(m.data, l.Data) {
		return l, nil
	}
	if l.Data = m.data; utf8.Valid(l.Data) {
		// A body that could not be expanded has been replaced by plain text.
		maps.DeleteFunc(l.Header, func(name string, _ []string) bool { return strings.EqualFold(name, record.EncodingHeader) })
	}
	for range record.Split(&l.Replay(l.Time).message) {
		return l, nil
	}
	return l, errors.New("its data holds no record; `dead-letters --discard` settles a letter without one")
}

// SameRecord reports whether a stage would read the same record in both letters.
func (l *Letter) SameRecord(other *Letter) bool {
	return bytes.Equal(l.Data, other.Data) && l.Time.Equal(other.Time) && l.Subject == other.Subject && l.Text == other.Text &&
		maps.EqualFunc(l.Header, other.Header, slices.Equal)
}
