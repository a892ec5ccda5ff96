package record

import (
	"bytes"
	"iter"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Kind is the JSON type of a value.
type Kind uint8

// The kinds of value. Missing means that the record has no such field.
const (
	Missing Kind = iota
	Null
	Bool
	Number
	String
	Object
	Array
)

// String names the kind as a message would: "a number".
func (k Kind) String() string {
	return [...]string{"missing", "null", "a boolean", "a number", "a string", "an object", "an array"}[k]
}

// Value is a field of a record.
type Value struct {
	Kind Kind
	// Raw is the value as JSON: a string has its quotes and escapes.
	Raw []byte
}

// valueOf wraps one valid JSON value.
func valueOf(raw []byte) Value { return Value{kinds[raw[0]], raw} }

// kinds gives the kind of a valid value by its first byte.
var kinds = [256]Kind{
	'"': String, '{': Object, '[': Array, 't': Bool, 'f': Bool, 'n': Null, '-': Number,
	'0': Number, '1': Number, '2': Number, '3': Number, '4': Number, '5': Number, '6': Number, '7': Number, '8': Number, '9': Number,
}

// StringValue returns s as a value.
func StringValue(s string) Value { return Value{String, AppendString(nil, s)} }

// Absent reports whether the value is missing or null.
func (v Value) Absent() bool { return v.Kind <= Null }

// Text returns the characters of a string, nothing for a missing or null value,
// and the JSON of any other. The result is part of Raw unless there are escapes
// to undo, for which scratch is overwritten: do not write to the result, or
// pass it as the next scratch.
func (v Value) Text(scratch []byte) []byte {
	switch v.Kind {
	case Missing, Null:
		return nil
	case String:
		last := len(v.Raw) - 1
		text := v.Raw[1:last:last]
		if bytes.IndexByte(text, '\\') < 0 {
			return text
		}
		return appendUnescaped(scratch[:0], text)
	default:
		return v.Raw
	}
}

// Excerpt returns the start of the value in quotes, for a dead letter's reason.
func (v Value) Excerpt() string {
	if v.Kind == String {
		return excerpt(string(v.Text(nil)))
	}
	return excerpt(string(v.Raw))
}

// Members yields the members of a valid JSON object, in order and with any
// repeats, and nothing for any other value. Names are unescaped.
func Members(object []byte) iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) { members(object, yield) }
}

func members(b []byte, yield func([]byte, Value) bool) {
	var p parser
	i := p.space(b, 0)
	for before := byte('{'); at(b, i) == before; before = ',' {
		if i = p.space(b, i+1); at(b, i) != '"' {
			return
		}
		end, escaped := stringEnd(b, i+1)
		if end < 0 {
			return
		}
		name := b[i+1 : end-1 : end-1]
		if escaped {
			name = appendUnescaped(nil, name)
		}
		i = p.space(b, p.space(b, end)+1)
		if end = p.value(b, i, maxNesting, nil); end < 0 || !yield(name, valueOf(b[i:end:end])) {
			return
		}
		i = p.space(b, end)
	}
}

// Elements yields the elements of a valid JSON array, and nothing for any other value.
func Elements(array []byte) iter.Seq[Value] {
	return func(yield func(Value) bool) { elements(array, yield) }
}

func elements(b []byte, yield func(Value) bool) {
	var p parser
	i := p.space(b, 0)
	for before := byte('['); at(b, i) == before; before = ',' {
		i = p.space(b, i+1)
		end := p.value(b, i, maxNesting, nil)
		if end < 0 || !yield(valueOf(b[i:end:end])) {
			return
		}
		i = p.space(b, end)
	}
}

// appendUnescaped takes the inside of a valid JSON string. Half a surrogate
// pair becomes U+FFFD, as in encoding/json.
func appendUnescaped(dst, text []byte) []byte {
	for {
		i := bytes.IndexByte(text, '\\')
		if i < 0 {
			return append(dst, text...)
		}
		dst = append(dst, text[:i]...)
		c := text[i+1]
		text = text[i+2:]
		if c != 'u' {
			if j := strings.IndexByte("bfnrt", c); j >= 0 {
				c = "\b\f\n\r\t"[j]
			}
			dst = append(dst, c)
			continue
		}
		r := hex4(text, 0)
		text = text[4:]
		if utf16.IsSurrogate(r) && at(text, 0) == '\\' && at(text, 1) == 'u' {
			if r = utf16.DecodeRune(r, hex4(text, 2)); r != utf8.RuneError {
				text = text[6:]
			}
		}
		dst = utf8.AppendRune(dst, r)
	}
}

// appendCompact copies valid JSON without the space between its tokens.
func appendCompact(dst, b []byte) []byte {
	for i := 0; i < len(b); {
		end := i + 1
		if b[i] == '"' {
			end, _ = stringEnd(b, end)
		}
		if !isSpace(b[i]) {
			dst = append(dst, b[i:end]...)
		}
		i = end
	}
	return dst
}

// excerpt quotes the start of a user's value for a message.
func excerpt(s string) string {
	const shown = 48
	return strconv.Quote(Clip(s, shown))
}

// Clip cuts s to about size bytes, between two characters.
func Clip(s string, size int) string {
	if len(s) <= size {
		return s
	}
	for size > 0 && !utf8.RuneStart(s[size]) {
		size--
	}
	return s[:size] + "..."
}
