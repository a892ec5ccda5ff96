package record

import (
	"bytes"
	"cmp"
	"iter"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// maxNesting is how deep objects and arrays may lie in a record.
const maxNesting = 512

// Split yields the records of a message, in order: the lines of a pack, the
// elements of an array of objects, each of several objects, or else the body.
// A blank message and an end marker have none.
func Split(m *Message) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		m.SplitInto(new(Record), func(r *Record) bool { return yield(*r) })
	}
}

// SplitInto is [Split] that puts each record in r, which costs much less than to pass it on.
func (m *Message) SplitInto(r *Record, yield func(*Record) bool) {
	switch kind := m.kind(); kind {
	case bodyMessage:
		m.splitBody(r, yield)
	case jsonPack, textPack:
		m.splitLines(kind == textPack, r, yield)
	case binaryEvent:
		*r = Record{Msg: m, Data: m.Data}
		yield(r)
	case rejectedMessage:
		m.reject(r, cmp.Or(unescapeHeader(m.own(headerReason)), "rejected by its publisher"), yield)
	case unknownMessage:
		m.reject(r, m.unknownFormat(), yield)
	case endMessage:
		if len(m.Data) > 0 {
			m.reject(r, "an end marker has a body", yield)
		}
	}
}

func (m *Message) reject(r *Record, reason string, yield func(*Record) bool) {
	*r = Record{Msg: m, Data: m.Data, Rejected: reason}
	yield(r)
}

// part makes r a record that has been split off m.
func (m *Message) part(r *Record, index int, data []byte, text bool) *Record {
	*r = Record{} // in place, where a literal with values is built aside and copied
	r.Msg, r.Index, r.Data, r.Text, r.whole = m, index, data, text, true
	return r
}

func (m *Message) splitLines(text bool, r *Record, yield func(*Record) bool) {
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
		if !yield(m.part(r, index, line, text)) {
			return
		}
	}
}

// splitBody takes a body apart only if all of it is sound. Otherwise the whole
// is one record, so that its dead letter keeps every byte.
func (m *Message) splitBody(r *Record, yield func(*Record) bool) {
	body := trimBody(m.Data)
	if len(body) == 0 {
		return
	}
	start, wide := 0, isUTF16(body)
	if wide {
		body = trimBody(fromUTF16(m.Data))
	}
	switch first := at(body, 0); {
	case first == '[' && isArrayOfObjects(body):
		start = 1
	case first == '{' && (wide || mayHoldSeveral(body)) && isSequence(body):
	default:
		yield(m.part(r, 0, m.Data, false))
		return
	}
	var p parser
	for i, index := p.space(body, start), 0; i < len(body) && body[i] != ']'; index++ {
		end := p.value(body, i, maxNesting, nil)
		if !yield(m.part(r, index, body[i:end:end], false)) {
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
		if i = p.value(body, i, maxNesting, nil); i < 0 {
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
	return (first == '{' || first == ']') && p.value(body, 0, maxNesting+1, nil) == len(body)
}

// spansLines reports whether a body that is labelled JSON Lines is really an
// array or pretty-printed objects, or else cannot be cut at its newlines.
func spansLines(data []byte) bool {
	body := trimBody(data)
	if len(body) == 0 || isUTF16(body) {
		return true
	}
	if body[0] == '[' {
		return isArrayOfObjects(body)
	}
	first, _, more := bytes.Cut(body, []byte{'\n'})
	if !more {
		return bytes.IndexByte(body, '\r') >= 0 && isSequence(body)
	}
	return !bytes.HasSuffix(trimBody(first), []byte{'}'}) && isSequence(body)
}

func isUTF16(b []byte) bool {
	return len(b) >= 2 && (b[0] == 0xff && b[1] == 0xfe || b[0] == 0xfe && b[1] == 0xff)
}

// fromUTF16 returns nil unless every character could be converted.
func fromUTF16(b []byte) []byte {
	text, err := unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder().Bytes(b)
	if err != nil || bytes.ContainsRune(text, utf8.RuneError) {
		return nil
	}
	return text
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
