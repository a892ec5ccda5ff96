package expr

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/decimal"
)

// A value is what a part of an expression gives. The zero value is null.
type value struct {
	kind record.Kind
	// text is a string's characters, and the JSON of any other value but a computed number.
	text []byte
	// number is set for a number that is parsed or computed, and for a time, which is a string that knows its epoch seconds.
	number decimal.Decimal
	// field is one more than the index of the path that the value was read at. The
	// path's column decides how a string spells a number.
	field int
}

func (v *value) null() bool   { return v.kind <= record.Null }
func (v *value) isTime() bool { return v.kind == record.String && v.number.Valid() }
func (v *value) nested() bool { return v.kind == record.Object || v.kind == record.Array }

var trueText, falseText = []byte("true"), []byte("false")

func boolean(b bool) value {
	if b {
		return value{kind: record.Bool, text: trueText}
	}
	return value{kind: record.Bool, text: falseText}
}

func str(text []byte) value          { return value{kind: record.String, text: text} }
func number(d decimal.Decimal) value { return value{kind: record.Number, number: d} }
func integer(n int) value            { return number(decimal.New(int64(n), 0)) }

// An env is the record on which expressions are evaluated. After the first failure, parts give
// null and the result counts for nothing.
type env struct {
	scanner *record.Scanner
	record  uint64 // counts them
	arena   []byte // holds what is built for this record
	err     error
}

func (e *env) fail(format string, args ...any) value {
	if e.err == nil {
		e.err = fmt.Errorf(format, args...)
	}
	return value{}
}

// refuse fails on a value, and names its field if it has one.
func (e *env) refuse(v *value, why error) {
	if v.field > 0 {
		why = fmt.Errorf("field `%s`: %w", e.scanner.Path(v.field-1), why)
	}
	e.fail("%w", why)
}

func (e *env) wrongKind(v *value, want string) {
	e.refuse(v, fmt.Errorf("the value is %s, not %s", v.kind, want))
}

// room reports whether so many more bytes may be built.
func (e *env) room(size int) bool {
	if len(e.arena)+size > maxBuiltBytes {
		e.fail("it builds more than %d MiB of text for one record", maxBuiltBytes>>20)
	}
	return e.err == nil
}

// keep takes the arena with something appended, and returns that.
func (e *env) keep(arena []byte) []byte {
	start := len(e.arena)
	e.arena = arena
	e.room(0)
	return arena[start:len(arena):len(arena)]
}

// of takes a value out of a record.
func (e *env) of(v record.Value) value {
	if v.Kind != record.String {
		return value{kind: v.Kind, text: v.Raw}
	}
	if text := v.Raw[1 : len(v.Raw)-1]; bytes.IndexByte(text, '\\') < 0 {
		return str(text)
	}
	if !e.room(len(v.Raw)) {
		return value{}
	}
	e.arena = slices.Grow(e.arena, len(v.Raw))
	text := v.Text(e.arena[len(e.arena):])
	return str(e.keep(e.arena[:len(e.arena)+len(text)]))
}

func (v *value) appendJSON(dst []byte) []byte {
	switch {
	case v.null():
		return append(dst, "null"...)
	case v.kind == record.String:
		return record.AppendString(dst, v.text)
	case v.text == nil:
		return v.number.AppendJSON(dst)
	}
	return append(dst, v.text...)
}

// stored returns v as a record would hold it.
func (e *env) stored(v *value) record.Value {
	return record.Value{Kind: v.kind, Raw: e.keep(v.appendJSON(e.arena))}
}

// text returns a string's characters, or how a number or a boolean is written.
func (e *env) text(v *value) []byte {
	if v.nested() {
		e.wrongKind(v, "a string")
		return nil
	} else if v.kind == record.Number && v.text == nil {
		return e.stored(v).Raw
	}
	return v.text
}

func (e *env) style(v *value) record.Style {
	if v.field == 0 || v.kind != record.String {
		return record.Plain
	}
	return e.scanner.StyleAt(v.field - 1)
}

// number reads a number, or a string that spells one, as aggregates do.
func (e *env) number(v *value) decimal.Decimal {
	if v.number.Valid() {
		return v.number
	}
	style := e.style(v)
	if style == record.Plain || style == record.DecimalPoint {
		if d, ok := decimal.Parse(v.text); ok {
			return d
		}
	}
	plain, err := e.stored(v).AppendNumber(nil, style)
	if err != nil {
		e.refuse(v, err)
		return decimal.New(1, 0)
	}
	d, _ := decimal.Parse(plain)
	return d
}

// spellsNumber reports whether v is a number, or a string that is meant as one. Such a string may
// still be refused, as 1,234 is in a column whose style is unsettled.
func (e *env) spellsNumber(v *value) bool {
	if v.kind != record.String {
		return v.kind == record.Number
	}
	spells := func(style record.Style) bool {
		_, ok := record.ParseNumeral(bytes.TrimSpace(v.text), style)
		return ok
	}
	return spells(record.Plain) || e.style(v) != record.Plain && (spells(record.DecimalPoint) || spells(record.DecimalComma))
}

// whole reads a position or a count.
func (e *env) whole(v *value) int {
	n, ok := e.number(v).Int()
	if !ok || n != int64(int32(n)) {
		e.refuse(v, fmt.Errorf("%s is not a small whole number", e.stored(v).Excerpt()))
		return 0
	}
	return int(n)
}

// spelledTruth reads a boolean, or a cell that spells one.
func (v *value) spelledTruth() (truth, ok bool) {
	if v.kind == record.Bool {
		return len(v.text) == len(trueText), true
	}
	truth = bytes.EqualFold(v.text, trueText)
	return truth, v.kind == record.String && (truth || bytes.EqualFold(v.text, falseText))
}

// truth reads a condition, in which null is false.
func (e *env) truth(v *value) bool {
	truth, ok := v.spelledTruth()
	if !ok && !v.null() {
		e.wrongKind(v, "true or false")
	}
	return truth
}

func (e *env) equal(a, b *value) bool {
	switch {
	case a.null() || b.null():
		return a.null() == b.null()
	case a.kind == record.Number || b.kind == record.Number:
		return (a.isTime() || e.spellsNumber(a)) && (b.isTime() || e.spellsNumber(b)) && e.number(a).Compare(e.number(b)) == 0
	case a.kind == record.Bool || b.kind == record.Bool:
		x, xOK := a.spelledTruth()
		y, yOK := b.spelledTruth()
		return xOK && yOK && x == y
	case a.kind != b.kind:
		return false
	case a.nested() && !bytes.Equal(a.text, b.text):
		return e.room(len(a.text)+len(b.text)) && maps.EqualFunc(e.parts(a), e.parts(b), func(x, y value) bool { return e.equal(&x, &y) })
	}
	return bytes.Equal(a.text, b.text)
}

// parts returns an object's members or an array's elements, by name or position.
func (e *env) parts(v *value) map[string]value {
	e.keep(append(e.arena, v.text...)) // Each level reads its bytes again, so each is charged for them.
	parts := map[string]value{}
	for name, member := range record.Members(v.text) {
		parts[string(name)] = e.of(member)
	}
	for element := range record.Elements(v.text) {
		parts[fmt.Sprint(len(parts))] = e.of(element)
	}
	return parts
}

// compare orders two values that are not null.
func (e *env) compare(a, b *value, times timeReader) int {
	switch {
	case a.isTime() || b.isTime():
		return times.read(e, a).Compare(times.read(e, b))
	case a.kind != record.String || b.kind != record.String || e.spellsNumber(a) && e.spellsNumber(b):
		return e.number(a).Compare(e.number(b))
	}
	return bytes.Compare(a.text, b.text)
}

// timeValue is RFC 3339 in UTC.
func (e *env) timeValue(t time.Time) value {
	v := str(e.keep(t.AppendFormat(e.arena, time.RFC3339Nano)))
	if v.number = decimal.New(t.Unix(), 0); t.Nanosecond() > 0 {
		v.number, _ = v.number.Add(decimal.New(int64(t.Nanosecond()), 9)) // a sum this short cannot fail
	}
	return v
}

// A timeReader tries its parsers in order.
type timeReader []*record.TimeParser

func (r timeReader) read(e *env, v *value) time.Time {
	stored := e.stored(v)
	if v.isTime() {
		t, _ := time.Parse(time.RFC3339Nano, string(v.text))
		return t
	}
	var first error
	for _, parser := range r {
		t, err := parser.Parse(stored)
		if err == nil {
			return t
		} else if first == nil {
			first = err
		}
	}
	if len(r) == 1 { // no --time-format is at work, and without --time it would be refused
		first = errors.New(strings.ReplaceAll(first.Error(), "--time-format", "the format argument of time()"))
	}
	e.refuse(v, first)
	return time.Time{}
}
