// Package deadletter owns the records that a stage could not use, for both stages.
// It is pure, so that the rules can use it. Below it, package replay is the log of
// settled letters that the stages read, and package backlog is what the commands do.
//
// Its invariants:
//   - A letter's ID follows from what is stored, so every build gives the same one.
//   - A letter holds all that its stage read of the record and its message, or
//     [Keeper.Lacks] says what it does not.
package deadletter

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/versioned"
)

// Version is the version of the dead letter format, and of a Settlement.
const Version = 1

// The stages that reject records.
const (
	Files = "files"
	Keyed = "keyed"
)

// Letter is a record that a stage could not use, with the reason. In JSON
// its bytes are "data", or "data_base64" if they are not UTF-8.
type Letter struct {
	V int `json:"v"`
	// ID and Settled are filled in when a stored letter is read.
	ID      string  `json:"id,omitempty"`
	Settled Outcome `json:"settled,omitempty"`
	// Replays is the ID of the letter whose replay this one came of.
	Replays string `json:"replays,omitempty"`

	Stage  string `json:"stage"`
	Reason string `json:"reason"`
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	Seq    uint64 `json:"seq"`
	Index  int    `json:"index"`
	// Element counts, from 1, the records that one was unwrapped or exploded into.
	Element int `json:"element,omitempty"`

	Subject string    `json:"subject,omitempty"`
	Time    time.Time `json:"time,omitzero"` // of the message
	// Header has no values for a name that the spec reads and the message lacked.
	Header map[string][]string `json:"headers,omitempty"`
	// Text says that Data is a line of text rather than JSON.
	Text bool   `json:"text,omitempty"`
	Data []byte `json:"-"`
}

// fields is Letter without its methods.
type fields Letter

type letterJSON struct {
	fields
	UTF8   *string `json:"data,omitempty"`
	Base64 []byte  `json:"data_base64,omitempty"`
}

// MarshalJSON writes the dead letter on one line.
func (l Letter) MarshalJSON() ([]byte, error) {
	stored := letterJSON{fields: fields(l)}
	if stored.V == 0 {
		stored.V = Version
	}
	if utf8.Valid(l.Data) {
		stored.UTF8 = new(string(l.Data))
	} else {
		stored.Base64 = l.Data
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(stored); err != nil {
		return nil, fmt.Errorf("encoding a dead letter: %w", err)
	}
	return bytes.TrimSuffix(out.Bytes(), []byte{'\n'}), nil
}

// UnmarshalJSON reads a dead letter, and refuses a version that it does not know.
func (l *Letter) UnmarshalJSON(data []byte) error {
	var stored letterJSON
	if err := versioned.Unmarshal(data, &stored, &stored.V, Version); err != nil {
		return fmt.Errorf("reading a dead letter: %w", err)
	}
	*l = Letter(stored.fields)
	if l.Data = stored.Base64; stored.UTF8 != nil {
		l.Data = []byte(*stored.UTF8)
	}
	return nil
}
