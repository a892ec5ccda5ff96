// Package aggregate implements --aggregate: count, sum, min, max, avg and last for each key.
//
// Arithmetic is decimal and exact: int64 while that is enough, arbitrary precision beyond, so
// nothing overflows. A missing or null value is skipped, as in SQL.
//
// A record goes in two steps. [List.Read] takes its operands out and makes every refusal;
// [List.Update] folds operands into a state. Both are plain bytes, so the operands can cross the
// shuffle in place of the record, and a state is stored as it is held.
package aggregate

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxAggregates is the most that one pipeline keeps for a key.
const maxAggregates = 256

type function uint8

const (
	countRecords function = iota
	countValues
	sum
	minimum
	maximum
	average
	last
)

const grammar = "use count, count(field), sum(field), min(field), max(field), avg(field) or last(field)"

// A List is a parsed --aggregate. It is safe for concurrent use.
type List struct {
	terms  []term
	fields []string
	empty  []byte // the state of a new key
}

type term struct {
	function function
	field    int    // index in fields; unused by countRecords
	label    string // the member's name in the rendered state
}

func (t term) numeric() bool { return t.function >= sum && t.function <= average }

// Parse reads a list such as "count,sum(amount)". A field's name may hold commas, spaces and
// balanced parentheses.
func Parse(text string) (*List, error) {
	parts, err := split(text)
	if err != nil {
		return nil, fmt.Errorf("aggregate %q: %w", text, err)
	}
	if len(parts) > maxAggregates {
		return nil, fmt.Errorf("%d aggregates are over the limit of %d", len(parts), maxAggregates)
	}
	l := &List{}
	for _, part := range parts {
		if err := l.add(part); err != nil {
			return nil, fmt.Errorf("aggregate %q: %w", part, err)
		}
	}
	return l, nil
}

// split cuts at the commas outside parentheses.
func split(text string) (parts []string, err error) {
	depth, start := 0, 0
	for i, c := range text {
		switch {
		case c == '(':
			depth++
		case c == ')' && depth == 0:
			return nil, errors.New("a ) has no (")
		case c == ')':
			depth--
		case c == ',' && depth == 0:
			parts, start = append(parts, strings.TrimSpace(text[start:i])), i+1
		}
	}
	if depth > 0 {
		return nil, errors.New("a ( is not closed")
	}
	return append(parts, strings.TrimSpace(text[start:])), nil
}

func (l *List) add(text string) error {
	name, field, hasField := strings.Cut(text, "(")
	field, closed := strings.CutSuffix(field, ")")
	name, field = strings.ToLower(strings.TrimSpace(name)), strings.TrimSpace(field)
	function, known := map[string]function{"count": countValues, "sum": sum, "min": minimum, "max": maximum, "avg": average, "last": last}[name]
	t := term{function: function, label: name + "(" + field + ")"}
	switch {
	case !known || hasField && !closed:
		return errors.New(grammar)
	case function == countValues && (field == "" || field == "*"):
		t = term{function: countRecords, label: "count"}
	case field == "":
		return fmt.Errorf("name a field, as in %s(amount)", name)
	default:
		if !slices.Contains(l.fields, field) {
			l.fields = append(l.fields, field)
		}
		t.field = slices.Index(l.fields, field)
	}
	if slices.Contains(l.terms, t) {
		return errors.New("it is given twice")
	}
	l.terms, l.empty = append(l.terms, t), append(l.empty, 0)
	if t.function == average {
		l.empty = append(l.empty, 0) // its count
	}
	return nil
}

// Fields returns the distinct fields that the list reads.
func (l *List) Fields() []string { return slices.Clone(l.fields) }

// NumberFields returns those of the fields that must be numbers.
func (l *List) NumberFields() (fields []string) {
	for i, field := range l.fields {
		if slices.ContainsFunc(l.terms, func(t term) bool { return t.numeric() && t.field == i }) {
			fields = append(fields, field)
		}
	}
	return fields
}

// Labels returns the names of a rendered state's members, in order.
func (l *List) Labels() []string {
	labels := make([]string, len(l.terms))
	for i, t := range l.terms {
		labels[i] = t.label
	}
	return labels
}
