package input

import (
	"bytes"

	"github.com/millrace/millrace/internal/record"
)

// deepest is the nesting at which a value is given up on. The stages have a
// lower limit, with a better message; this one only bounds memory.
const deepest = 10000

type scanState int

const (
	unfinished scanState = iota
	complete
	broken
)

// valueScanner finds where a JSON value ends, a piece at a time. It checks only
// what shows that the end was missed: a line end in a string, brackets that do
// not match, and an opening bracket where no value can stand.
type valueScanner struct {
	open     []byte // the brackets that are not closed yet
	last     byte   // the last byte outside a string that is not a space
	inString bool
	escaped  bool
}

func (s *valueScanner) reset() { *s = valueScanner{open: s.open[:0]} }

// feed returns how many bytes of b belong to the value, or come before its flaw.
func (s *valueScanner) feed(b []byte) (int, scanState) {
	for i := 0; i < len(b); i++ {
		if s.inString {
			if !s.escaped {
				i += record.PlainPrefix(b[i:])
			}
			switch {
			case i == len(b):
			case b[i] == '\n':
				return i, broken
			case s.escaped || b[i] == '\\':
				s.escaped = !s.escaped
			case b[i] == '"':
				if s.inString = false; len(s.open) == 0 {
					return i + 1, complete
				}
			}
			continue
		}
		c, depth := b[i], len(s.open)
		if depth == 0 && s.last != 0 && (isSpace(c) || c == ',' || c == ']') {
			return i, complete // A number or a word.
		}
		switch c {
		case ' ', '\t', '\r', '\n':
			continue
		case '"':
			s.inString = true
		case '{', '[':
			if !s.expectsValue() || depth == deepest {
				return i, broken
			}
			s.open = append(s.open, c)
		case '}', ']':
			if depth == 0 || s.open[depth-1] != c-2 { // In ASCII each pair is two apart.
				return i, broken
			}
			if s.open = s.open[:depth-1]; depth == 1 {
				return i + 1, complete
			}
		}
		s.last = c
	}
	return len(b), unfinished
}

func (s *valueScanner) expectsValue() bool {
	if len(s.open) == 0 {
		return s.last == 0
	}
	return s.last == ':' || s.last == '[' || s.last == ',' && s.open[len(s.open)-1] == '['
}

// atEnd is the state of an unfinished value when the input ends.
func (s *valueScanner) atEnd() scanState {
	if s.inString || len(s.open) > 0 {
		return broken
	}
	return complete
}

// unclosedSibling reports whether the flaw at b[at] is the start of the next
// object on the same line, after one that lacks its closing brace.
func (s *valueScanner) unclosedSibling(b []byte, at int) bool {
	return at > 0 && at < len(b) && b[at] == '{' && len(s.open) == 1 && s.last == ',' && bytes.IndexByte(b[:at], '\n') < 0
}

// recordSeeker finds the next line that starts, at no more than a given indent,
// with an object; or, at less, with the end of the array.
type recordSeeker struct {
	indent  int
	inArray bool
	column  int // -1 once the line is ruled out
}

// feed returns the position of what it seeks in b, or -1.
func (s *recordSeeker) feed(b []byte) int {
	for i, c := range b {
		switch {
		case c == '\n':
			s.column = 0
		case s.column < 0:
		case isSpace(c):
			s.column++
		case c == '{' && s.column <= s.indent, c == ']' && s.inArray && s.column < max(s.indent, 1):
			return i
		default:
			s.column = -1
		}
	}
	return -1
}
