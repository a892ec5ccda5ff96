package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// DeadLetterVersion is the version of the dead letter format.
const DeadLetterVersion = 1

// DeadLetter is a record that a stage could not use, with the reason. In JSON
// its bytes are "data", or "data_base64" if they are not UTF-8.
type DeadLetter struct {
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

// DeadLetter returns the record's dead letter, which shares no bytes with it.
func (r Record) DeadLetter(stage, reason string) DeadLetter {
	d := DeadLetter{V: DeadLetterVersion, Stage: stage, Reason: reason, Index: r.Index, Data: bytes.Clone(r.Data)}
	if r.Msg == nil {
		return d
	}
	d.Seq, d.Subject = r.Msg.Seq, r.Msg.Subject
	d.File, d.Line = r.Place()
	if r.Msg.own(headerKind) != "" {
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

// deadLetterFields is DeadLetter without its methods.
type deadLetterFields DeadLetter

type deadLetterJSON struct {
	deadLetterFields
	Text   *string `json:"data,omitempty"`
	Base64 []byte  `json:"data_base64,omitempty"`
}

// MarshalJSON writes the dead letter on one line.
func (d DeadLetter) MarshalJSON() ([]byte, error) {
	stored := deadLetterJSON{deadLetterFields: deadLetterFields(d)}
	if stored.V == 0 {
		stored.V = DeadLetterVersion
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
func (d *DeadLetter) UnmarshalJSON(data []byte) error {
	var stored deadLetterJSON
	if err := json.Unmarshal(data, &stored); err != nil {
		return fmt.Errorf("reading a dead letter: %w", err)
	}
	if stored.V != DeadLetterVersion {
		return fmt.Errorf("a dead letter has version %d, and this build of Millrace reads version %d", stored.V, DeadLetterVersion)
	}
	*d = DeadLetter(stored.deadLetterFields)
	if d.Data = stored.Base64; stored.Text != nil {
		d.Data = []byte(*stored.Text)
	}
	return nil
}

// Cause returns the reason as a label under which like dead letters are counted.
func (d DeadLetter) Cause() string { return Cause(d.Reason) }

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
		case isDigit(c):
			size = len(rest) - len(strings.TrimLeft(rest, "0123456789"))
			// The digits in a word, as in int64 or UTF-8, are no value.
			if word := bytes.TrimSuffix(cause, []byte{'-'}); (at(word, len(word)-1)|0x20)-'a' < 26 {
				label = rest[:size]
			} else {
				label = "N"
			}
		}
		cause, rest = append(cause, label...), rest[size:]
	}
	return clip(string(cause), longest)
}
