// Package record turns messages into records and reads their fields.
//
// Its invariants:
//   - Split depends on the message alone, so every reader of a stream sees the
//     same records at the same positions.
//   - Nothing but blank space is dropped: what cannot be read is still a
//     record, and Scanner.Scan gives the reason for its dead letter.
//   - A time or a number that can be read in two ways is refused, not guessed.
//   - A valid JSON record is split and scanned without allocation or copying.
//     Records and values point into their message, which must not change.
package record

import (
	"fmt"
	"strings"
	"time"
)

// MaxRecordBytes is the size of the largest record.
const MaxRecordBytes = 16 << 20

// Message is one message of a source stream. It has the layout of
// streams.Message, so that a pointer to one converts to a pointer to the other.
type Message struct {
	Seq     uint64
	Subject string
	Header  map[string][]string
	Time    time.Time
	Data    []byte
}

// HeaderValue returns the first value of a header, in whatever case its name
// is written.
func (m *Message) HeaderValue(name string) (value string, ok bool) {
	if m == nil || len(m.Header) == 0 {
		return "", false
	}
	if values := m.Header[name]; len(values) > 0 {
		return values[0], true
	}
	// Of several spellings take the least: map order must not decide.
	var spelling string
	for key, values := range m.Header {
		if len(key) == len(name) && len(values) > 0 && strings.EqualFold(key, name) && (!ok || key < spelling) {
			spelling, value, ok = key, values[0], true
		}
	}
	return value, ok
}

// own returns one of Millrace's own headers, which have one spelling.
func (m *Message) own(name string) string {
	if m == nil {
		return ""
	}
	if values := m.Header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// Record is one event. Its exported fields and its message's subject, headers
// and time are all that is needed to rebuild it elsewhere.
type Record struct {
	Msg *Message
	// Index is the record's place in its message, from 0. In a pack it is the
	// line of the body, so it skips a number at a blank line.
	Index int
	// Data is the record as it came, without the line ending.
	Data []byte
	// Text says that Data is a line of text rather than JSON.
	Text bool
	// Rejected is the reason why the record could not be read, if that was
	// known before it was scanned.
	Rejected string
	// Replay is nil unless the record comes back from a dead letter.
	Replay *Replay

	// Element numbers the records that --unwrap and --explode made of one, from 1. It is 0 for any other.
	Element int
	// Origin is set if shaping has changed Data: see [Record.Source].
	Origin Origin
	// Skipped says that the record is only to be counted: see [Tally.Count].
	Skipped Skip

	// whole saves Scan a search of the headers: Split has found that the
	// record is not the body of a binary CloudEvent.
	whole bool
}

// Replay is what a replayed record knows of its dead letter, beyond its message.
type Replay struct {
	ID, File      string
	Line, Element int
	// Timeless says that the letter kept no time, so that the message's is only a stand-in.
	Timeless bool
}

// Whole returns r as a record that is known not to be the body of a binary CloudEvent.
func (r Record) Whole() Record {
	r.whole = true
	return r
}

type messageKind int

const (
	bodyMessage messageKind = iota
	jsonPack
	textPack
	binaryEvent
	rejectedMessage
	endMessage
	unknownMessage
)

func (m *Message) kind() messageKind {
	if m == nil || len(m.Header) == 0 {
		return bodyMessage
	}
	if !m.hasHeaderOfKind() {
		return bodyMessage
	}
	switch m.own(headerKind) {
	case "":
	case kindJSON:
		return jsonPack
	case kindText:
		return textPack
	case kindRejected:
		return rejectedMessage
	case kindEnd:
		return endMessage
	default:
		return unknownMessage
	}
	contentType, _ := m.HeaderValue(headerContentType)
	media := mediaType(contentType)
	if _, ok := m.HeaderValue("ce-specversion"); ok && !strings.HasPrefix(media, "application/cloudevents") {
		return binaryEvent
	}
	switch media {
	case ContentTypePack, "application/ndjson", "application/jsonl", "application/jsonlines", "application/x-jsonlines":
		if !spansLines(m.Data) {
			return jsonPack
		}
	case contentTypeText:
		// Many clients label any string as text, JSON included.
		if body := trimBody(m.Data); !isUTF16(body) && !isSequence(body) {
			return textPack
		}
	}
	return bodyMessage
}

// hasHeaderOfKind rules out, in one look, the common message whose headers (a
// message ID, a trace) say nothing about its body.
func (m *Message) hasHeaderOfKind() bool {
	for name := range m.Header {
		if name == headerKind || name != "" && name[0]|0x20 == 'c' {
			return true
		}
	}
	return false
}

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

// Check returns an error if a newer Millrace published the message, as a pack
// of a file in a format that this build does not know. A reader should halt on
// it. Any other client's message never halts a pipeline: Split yields one with
// such a header as a rejected record.
func (m *Message) Check() error {
	if m.own(headerKind) == "" || m.kind() != unknownMessage {
		return nil
	}
	if tokens := strings.SplitN(m.Subject, ".", 4); len(tokens) == 4 && tokens[0] == "millrace" && tokens[2] == "input" {
		return fmt.Errorf("message %d is %s; upgrade Millrace", m.Seq, m.unknownFormat())
	}
	return nil
}

func (m *Message) unknownFormat() string {
	return "a pack in the unknown format " + excerpt(m.own(headerKind))
}
