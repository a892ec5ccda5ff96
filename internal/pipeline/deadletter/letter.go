// Package deadletter owns the records that a stage could not use, for both stages.
// It is pure: it has the letter and its stored forms, and reaches no server.
package deadletter

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/versioned"
)

// Version is the version of the dead letter format.
const Version = 1

// Letter is a record that a stage could not use, with the reason. In JSON
// its bytes are "data", or "data_base64" if they are not UTF-8.
type Letter struct {
	V       int    `json:"v"`
	Stage   string `json:"stage"`
	Reason  string `json:"reason"`
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Seq     uint64 `json:"seq"`
	Index   int    `json:"index"`
	Subject string `json:"subject,omitempty"`
	// Header holds the content type and a binary CloudEvent's attributes.
	Header map[string][]string `json:"headers,omitempty"`
	Data   []byte              `json:"-"`
}

// New returns the record's dead letter, which shares no bytes with it.
func New(r record.Record, stage, reason string) Letter {
	d := Letter{V: Version, Stage: stage, Reason: reason, Index: r.Index, Data: bytes.Clone(r.Data)}
	if r.Msg == nil {
		return d
	}
	d.Seq, d.Subject = r.Msg.Seq, r.Msg.Subject
	d.File, d.Line = r.Place()
	if r.Msg.IsPack() {
		return d
	}
	for name, values := range r.Msg.Header {
		// Dead letters are stored in the target, where a token must not go.
		if lower := strings.ToLower(name); strings.HasPrefix(lower, "ce-") || lower == "content-type" {
			if d.Header == nil {
				d.Header = map[string][]string{}
			}
			d.Header[name] = values
		}
	}
	return d
}

// fields is Letter without its methods.
type fields Letter

type letterJSON struct {
	fields
	Text   *string `json:"data,omitempty"`
	Base64 []byte  `json:"data_base64,omitempty"`
}

// MarshalJSON writes the dead letter on one line.
func (d Letter) MarshalJSON() ([]byte, error) {
	stored := letterJSON{fields: fields(d)}
	if stored.V == 0 {
		stored.V = Version
	}
	if utf8.Valid(d.Data) {
		stored.Text = new(string(d.Data))
	} else {
		stored.Base64 = d.Data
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
func (d *Letter) UnmarshalJSON(data []byte) error {
	var stored letterJSON
	if err := versioned.Unmarshal(data, &stored, &stored.V, Version); err != nil {
		return fmt.Errorf("reading a dead letter: %w", err)
	}
	*d = Letter(stored.fields)
	if d.Data = stored.Base64; stored.Text != nil {
		d.Data = []byte(*stored.Text)
	}
	return nil
}

// Cause returns the reason as a label under which like dead letters are counted.
func (d Letter) Cause() string { return Cause(d.Reason) }

// Cause takes the values out of a reason and bounds its length. Text in double
// quotes becomes "...", a number becomes N, and a name in backquotes stays. Of
// a syntax error only "invalid JSON" is left.
func Cause(reason string) string {
	const (
		longest = 120
		syntax  = "invalid JSON"
	)
	if before, _, found := strings.Cut(reason, syntax+":"); found {
		reason = before + syntax
	}
	var cause []byte
	for rest := reason; rest != "" && len(cause) <= longest; {
		size, label := 1, rest[:1]
		switch c := rest[0]; {
		case c == '`':
			size = strings.IndexByte(rest[1:], '`') + 2
			label = rest[:size]
		case c == '"':
			if quoted, err := strconv.QuotedPrefix(rest); err == nil {
				size, label = len(quoted), `"..."`
			}
		case '0' <= c && c <= '9':
			size = len(rest) - len(strings.TrimLeft(rest, "0123456789"))
			// The digits in a word, as in int64 or UTF-8, are no value.
			if word := bytes.TrimSuffix(cause, []byte{'-'}); len(word) > 0 && (word[len(word)-1]|0x20)-'a' < 26 {
				label = rest[:size]
			} else {
				label = "N"
			}
		}
		cause, rest = append(cause, label...), rest[size:]
	}
	return record.Clip(string(cause), longest)
}
