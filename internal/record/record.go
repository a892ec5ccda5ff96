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
	"bytes"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/limit"
)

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

	// whole saves Scan a search of the headers: Split has found that the
	// record is not the body of a binary CloudEvent.
	whole bool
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
		if body := trimBody(m.Data); len(body) == 0 || body[0] != '{' || !isSequence(body) {
			return textPack
		}
	}
	return bodyMessage
}

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

// Check returns an error if the message is a pack in a format that this build
// does not know. A reader should halt on it; Split yields it as one rejected
// record.
func (m *Message) Check() error {
	switch kind := m.own(headerKind); kind {
	case "", kindJSON, kindText, kindRejected, kindEnd:
		return nil
	default:
		return fmt.Errorf("message %d is a pack in the unknown format %s; upgrade Millrace", m.Seq, excerpt(kind))
	}
}

// Split yields the records of a message, in order: the lines of a pack, the
// elements of an array of objects, each of several objects, or else the body.
// A blank message and an end marker have none.
func Split(m *Message) iter.Seq[Record] {
	return func(yield func(Record) bool) { m.split(yield) }
}

func (m *Message) split(yield func(Record) bool) {
	switch kind := m.kind(); kind {
	case bodyMessage:
		m.splitBody(yield)
	case jsonPack, textPack:
		m.splitLines(kind == textPack, yield)
	case binaryEvent:
		yield(Record{Msg: m, Data: m.Data})
	case rejectedMessage:
		reason := unescapeHeader(m.own(headerReason))
		if reason == "" {
			reason = "rejected by its publisher"
		}
		yield(Record{Msg: m, Data: m.Data, Rejected: reason})
	case unknownMessage:
		yield(Record{Msg: m, Data: m.Data, Rejected: m.Check().Error()})
	case endMessage:
	}
}

func (m *Message) splitLines(text bool, yield func(Record) bool) {
	rest := bytes.TrimPrefix(m.Data, []byte(byteOrderMark))
	for index := 0; len(rest) > 0; index++ {
		line := rest
		if end := bytes.IndexByte(rest, '\n'); end >= 0 {
			line, rest = rest[:end:end], rest[end+1:]
		} else {
			rest = nil
		}
		if isBlank(line) {
			continue
		}
		if last := len(line) - 1; line[last] == '\r' {
			line = line[:last:last]
		}
		if !yield(Record{Msg: m, Index: index, Data: line, Text: text, whole: true}) {
			return
		}
	}
}

// splitBody takes a body apart only if all of it is sound. Otherwise the whole
// is one record, so that its dead letter keeps every byte.
func (m *Message) splitBody(yield func(Record) bool) {
	body := trimBody(m.Data)
	if len(body) == 0 {
		return
	}
	start := 0
	switch {
	case body[0] == '[' && isArrayOfObjects(body):
		start = 1
	case body[0] == '{' && mayHoldSeveral(body) && isSequence(body):
	default:
		yield(Record{Msg: m, Data: m.Data, whole: true})
		return
	}
	var p parser
	for i, index := p.space(body, start), 0; i < len(body) && body[i] != ']'; index++ {
		end := p.value(body, i, limit.Nesting, nil)
		if !yield(Record{Msg: m, Index: index, Data: body[i:end:end], whole: true}) {
			return
		}
		if i = p.space(body, end); i < len(body) && body[i] == ',' {
			i = p.space(body, i+1)
		}
	}
}

// mayHoldSeveral looks for "}{", which one object can hold only in a string.
// It spares nearly every single event a second parse.
func mayHoldSeveral(body []byte) bool {
	for rest := body[1:]; ; {
		open := bytes.IndexByte(rest, '{')
		if open < 0 {
			return false
		}
		i := open - 1
		for i >= 0 && isSpace(rest[i]) {
			i--
		}
		if i >= 0 && rest[i] == '}' {
			return true
		}
		rest = rest[open+1:]
	}
}

// isSequence reports whether body is JSON objects with only space between them.
func isSequence(body []byte) bool {
	var p parser
	for i := 0; i < len(body); i = p.space(body, i) {
		if body[i] != '{' {
			return false
		}
		if i = p.value(body, i, limit.Nesting, nil); i < 0 {
			return false
		}
	}
	return true
}

// isArrayOfObjects reports whether body is one valid array that is empty or
// starts with an object.
func isArrayOfObjects(body []byte) bool {
	var p parser
	first := at(body, p.space(body, 1))
	return (first == '{' || first == ']') && p.value(body, 0, limit.Nesting+1, nil) == len(body)
}

// spansLines reports whether a body that is labelled JSON Lines is really an
// array or pretty-printed objects.
func spansLines(data []byte) bool {
	body := trimBody(data)
	if len(body) == 0 {
		return false
	}
	if body[0] == '[' {
		return isArrayOfObjects(body)
	}
	first, _, more := bytes.Cut(body, []byte{'\n'})
	return more && !bytes.HasSuffix(trimBody(first), []byte{'}'}) && isSequence(body)
}

const byteOrderMark = "\xef\xbb\xbf"

// trimBody removes a byte order mark and the space around a JSON text.
func trimBody(b []byte) []byte {
	if len(b) >= len(byteOrderMark) && string(b[:len(byteOrderMark)]) == byteOrderMark {
		b = b[len(byteOrderMark):]
	}
	for len(b) > 0 && isSpace(b[0]) {
		b = b[1:]
	}
	for len(b) > 0 && isSpace(b[len(b)-1]) {
		b = b[:len(b)-1]
	}
	return b
}

func isBlank(line []byte) bool {
	for _, c := range line {
		if !isSpace(c) {
			return false
		}
	}
	return true
}
