package input

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/record"
)

// jsonParser cuts JSON into values, and opens the arrays at the top.
type jsonParser struct {
	in    *window
	chars *charset
	lines bool // a line is a record, unless it plainly is several or the start of one

	scan      valueScanner
	inArray   bool
	indent    int   // of the value being read, or of the last that started a line
	splitTo   int64 // in lines: the offset up to which values are cut one by one
	rescanned int64 // the offset up to which broken values have been gone over
	compact   bytes.Buffer
}

func (p *jsonParser) next() (Record, error) {
	for p.lines {
		if p.in.offset < p.splitTo {
			if p.skipSpace(p.splitTo) {
				return p.value()
			}
			p.splitTo = 0
		}
		n := p.in.peekLine()
		if n <= 0 {
			return p.in.takeLine()
		}
		if p.needsCutting(n) {
			p.splitTo = p.in.offset + int64(n)
			continue
		}
		if rec := p.in.takePeeked(n); !blank(rec.Data) {
			return p.decoded(rec), nil
		}
	}
	if p.skipSpace(-1) {
		return p.value()
	}
	if p.inArray && p.in.failure() == nil {
		p.inArray = false
		return Record{Line: p.in.line, Rejected: "JSON array is never closed: the input is cut short"}, nil
	}
	return Record{}, p.in.err
}

// plainLines takes the lines that are in the window already, for as long as each is an object that stands as it is.
func (p *jsonParser) plainLines(most int) (lines Record, n int) {
	in := p.in
	if !p.lines || p.splitTo != 0 {
		return lines, 0
	}
	block, size := in.unread[:max(min(most, len(in.unread)), 0)], 0
	for ; ; n++ {
		rest := block[size:]
		end := bytes.IndexByte(rest, '\n')
		if end < 2 || rest[0] != '{' || rest[end-1] != '}' || holdsSeveral(rest[:end]) {
			break
		}
		if !isASCII(rest[:end]) {
			if !utf8.Valid(rest[:end]) {
				break
			}
			p.chars.balance++
		}
		size += end + 1
	}
	if n > 0 {
		lines = in.takePeeked(size)
		in.line += n - 1
	}
	return lines, n
}

// needsCutting finds what joining files leaves in JSON Lines: a pretty-printed
// object, or two objects on a line where a last newline was missing. The next
// line is n bytes long.
func (p *jsonParser) needsCutting(n int) bool {
	line := trimLine(p.in.unread[:n])
	if len(line) == 0 || line[0] != '{' {
		return false
	}
	if last := line[len(line)-1]; last == '{' || last == '[' || last == ',' {
		if len(p.in.unread) == n && !p.in.fill() {
			return false
		}
		next := p.in.unread[n]
		return next == ' ' || next == '\t' || next == '"' || next == '}'
	}
	return holdsSeveral(line)
}

// holdsSeveral reports whether a line that starts with an object is more than one.
func holdsSeveral(line []byte) bool {
	// Searching for one byte is much faster than searching for the pair.
	for at := 1; at < len(line); at++ {
		i := bytes.IndexByte(line[at:], '{')
		if i < 0 {
			break
		}
		at += i
		if before := line[at-1]; before == '}' || before == utf8BOM[2] || before == ' ' && line[at-2] == '}' {
			return objectsOn(line) > 1
		}
	}
	return false
}

// objectsOn counts the objects of a line that holds whole objects alone.
func objectsOn(line []byte) (count int) {
	var scan valueScanner
	for ; len(line) > 0 && line[0] == '{'; count++ {
		scan.reset()
		n, state := scan.feed(line)
		if state != complete {
			return 0
		}
		line = bytes.TrimLeft(line[n:], " \t,\ufeff")
	}
	if len(line) > 0 {
		return 0
	}
	return count
}

// skipSpace moves to the next value, over commas and the brackets of an array
// at the top. It reports false at the end of the input or at the offset stop.
func (p *jsonParser) skipSpace(stop int64) bool {
	const recordSeparator = 0x1e // RFC 7464
	lineStart := int64(-1)
	for in := p.in; in.offset != stop && (len(in.unread) > 0 || in.fill()); in.take(1) {
		switch c := in.unread[0]; {
		case c == '\n':
			lineStart = in.offset + 1
		case isSpace(c), c == ',', c == recordSeparator:
		case (c == filler[0] || c == filler[1]) && len(bytes.TrimLeft(in.peek(HeadBytes), filler)) == 0:
			in.take(min(len(in.unread), HeadBytes) - 1)
		case c == '[' && !p.inArray:
			p.inArray, p.indent = true, 1
		case c == ']' && p.inArray:
			p.inArray = false
		case c == utf8BOM[0] && string(in.peek(3)) == utf8BOM:
			in.take(2)
		default:
			if lineStart >= 0 {
				p.indent = int(in.offset - lineStart)
			}
			return true
		}
	}
	return false
}

// value consumes the value that starts at the first unread byte.
func (p *jsonParser) value() (Record, error) {
	in := p.in
	if in.unread[0] != '{' && !p.inArray && startsComment(in.peek(3)) {
		rec, err := in.takeLine()
		rec.Rejected = cmp.Or(rec.Rejected, "invalid JSON: a comment or a fence is not a record")
		return rec, err
	}
	p.scan.reset()
	size, state := p.scan.feed(in.unread)
	for state == unfinished {
		if size > record.MaxRecordBytes {
			return p.skipValue()
		}
		if !in.fill() {
			if err := in.failure(); err != nil {
				return Record{}, err
			}
			state = p.scan.atEnd()
			break
		}
		var n int
		n, state = p.scan.feed(in.unread[size:])
		size += n
	}
	if state == broken {
		return p.reject(size)
	}
	line := in.line
	if c := in.unread[0]; c != '{' && (!p.inArray || !json.Valid(in.unread[:size])) {
		// Words in a stray line of text are not records, whatever JSON makes of them.
		return p.reject(0)
	}
	raw := in.take(size)
	rec := p.decoded(Record{Data: raw, Line: line})
	if in.line == line || rec.Rejected != "" {
		return rec, nil
	}
	p.compact.Reset()
	if err := json.Compact(&p.compact, rec.Data); err != nil {
		return Record{Data: raw, Line: line, Rejected: fmt.Sprintf("invalid JSON: %v", err)}, nil
	}
	rec.Data = p.compact.Bytes()
	return rec, nil
}

func (p *jsonParser) skipValue() (Record, error) {
	p.scan.reset()
	return p.in.skipRecord(func(b []byte) int {
		n, state := p.scan.feed(b)
		if state == unfinished {
			return -1
		}
		return n
	})
}

// reject consumes a value that is broken at the given position, and all up to
// where the next record seems to start: at an object on a line that is indented
// no deeper, since a deeper one is a part of the broken record.
func (p *jsonParser) reject(at int) (Record, error) {
	in := p.in
	rec := Record{Line: in.line, Rejected: "invalid JSON: quotes or brackets do not match, or the record is cut short"}
	if in.unread[0] != '{' {
		rec.Rejected = "invalid JSON: expected an object"
	}
	// The break may show only in a later record, as when a line is cut after a
	// colon. Going back for those is done once for any byte, to stay linear.
	from := 0
	if in.offset < p.rescanned {
		from = max(0, bytes.LastIndexByte(in.unread[:at], '\n'))
	}
	p.rescanned = max(p.rescanned, in.offset+int64(at))

	seek := recordSeeker{indent: p.indent, column: -1, inArray: p.inArray}
	size := -1
	if p.scan.unclosedSibling(in.unread, at) {
		size = at
	}
	for size < 0 {
		if i := seek.feed(in.unread[from:]); i >= 0 {
			size = from + i
		} else if from = len(in.unread); from > record.MaxRecordBytes {
			seek.column = -1
			return in.skipRecord(seek.feed)
		} else if !in.fill() {
			size, p.inArray = from, false
		}
	}
	rec.Data = bytes.TrimRight(in.take(size), " \t\r\n,")
	return rec, in.failure()
}

// decoded makes UTF-8 of a record, or rejects it.
func (p *jsonParser) decoded(rec Record) Record {
	text, ok := p.chars.decode(rec.Data)
	switch {
	case !ok:
		rec.Rejected = reasonEncoding
	case len(text) == len(rec.Data):
	case json.Valid(text):
		return rec.as(text)
	default: // Its dead letter should have the bytes that were in the file.
		rec.Rejected = "invalid JSON, and not valid UTF-8"
	}
	return rec
}
