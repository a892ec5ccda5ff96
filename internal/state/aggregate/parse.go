// Package aggregate implements --aggregate: counts, sums, extremes, first and last values,
// distinct counts and percentiles for each key.
//
// Arithmetic is decimal and exact: int64 while that is enough, arbitrary precision beyond, so
// nothing overflows. A missing or null value is skipped, as in SQL.
//
// A record goes in two steps. [List.Read] takes its operands out and makes every refusal;
// [List.Update] folds operands into a state. Both are plain bytes, so the operands can cross the
// shuffle in place of the record, and a state is stored as it is held. [List.Merge] makes one state
// of several, which is how sessions join and hopping windows are made of slices.
package aggregate

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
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
	first
	distinct
	percentile
)

const grammar = "use count, count(f), count(distinct f), sum(f), min(f), max(f), avg(f), first(f), last(f) or p50(f) to p99.9(f), " +
	"each perhaps followed by `as name`"

// Options say how a list is read and kept.
type Options struct {
	// ByTime makes first and last go by event time, and by order only among equal times.
	ByTime bool
	// NoDistinct reads count(distinct f) as the count of a field called "distinct f".
	NoDistinct bool
}

// A List is a parsed --aggregate. It is safe for concurrent use.
type List struct {
	terms  []term
	fields []string
	empty  []byte // the state of a new key
	byTime bool
	grows  bool
}

type term struct {
	function function
	field    int    // index in fields; unused by countRecords
	label    string // the member's name in the rendered state
	named    bool   // by `as`
	permille uint64 // a percentile's rank, in thousandths
}

func (t term) numeric() bool {
	return t.function >= sum && t.function <= average || t.function == percentile
}

// Parse reads a list such as "count,sum(amount)". A field's name may hold commas, spaces and
// balanced parentheses.
func Parse(text string, o Options) (*List, error) {
	parts, err := split(text)
	if err != nil {
		return nil, fmt.Errorf("aggregate %q: %w", text, err)
	}
	if len(parts) > maxAggregates {
		return nil, fmt.Errorf("%d aggregates are over the limit of %d", len(parts), maxAggregates)
	}
	l := &List{byTime: o.ByTime}
	for _, part := range parts {
		if err := l.add(part, o); err != nil {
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

var (
	aliasForm      = regexp.MustCompile(`(?is)^(.*\)|count)[\s\p{Zs}]+as[\s\p{Zs}]+([^()]+)$`)
	distinctForm   = regexp.MustCompile(`(?is)^distinct[\s\p{Zs}]+(.+)$`)
	percentileForm = regexp.MustCompile(`^p([1-9][0-9]?)(?:\.([0-9]))?$`)
)

func (l *List) add(text string, o Options) error {
	alias := ""
	if m := aliasForm.FindStringSubmatch(text); m != nil {
		if text, alias = m[1], strings.Trim(m[2], "\"`"); alias == "" {
			return errors.New("a name must follow `as`")
		}
	}
	t, field, err := parseTerm(text, o)
	if err != nil {
		return err
	}
	if t.function != countRecords {
		if !slices.Contains(l.fields, field) {
			l.fields = append(l.fields, field)
		}
		t.field = slices.Index(l.fields, field)
	}
	if alias != "" {
		t.label, t.named = alias, true
	}
	if slices.Contains(l.Labels(), t.label) {
		return errors.New("it is given twice")
	}
	l.terms, l.empty = append(l.terms, t), append(l.empty, 0)
	if t.function == average {
		l.empty = append(l.empty, 0) // its count
	}
	l.grows = l.grows || t.function == distinct || t.function == percentile
	return nil
}

func parseTerm(text string, o Options) (t term, field string, err error) {
	name, field, hasField := strings.Cut(text, "(")
	field, closed := strings.CutSuffix(field, ")")
	name, field = strings.ToLower(strings.TrimSpace(name)), strings.TrimSpace(field)
	function, known := map[string]function{
		"count": countValues, "sum": sum, "min": minimum, "max": maximum, "avg": average, "last": last, "first": first,
	}[name]
	t = term{function: function, label: name + "(" + field + ")"}
	if m := percentileForm.FindStringSubmatch(name); m != nil {
		t.function, known = percentile, true
		t.permille, _ = strconv.ParseUint(m[1]+cmp.Or(m[2], "0"), 10, 64) // they are digits
	}
	m := distinctForm.FindStringSubmatch(field)
	switch {
	case !known || hasField && !closed:
		return t, "", errors.New(grammar)
	case t.function == countValues && (field == "" || field == "*"):
		return term{function: countRecords, label: "count"}, "", nil
	case field == "":
		return t, "", fmt.Errorf("name a field, as in %s(amount)", name)
	case m != nil && !o.NoDistinct && t.function == countValues:
		return term{function: distinct, label: "count(distinct " + m[1] + ")"}, m[1], nil
	}
	return t, field, nil
}

// HasDistinct reports whether the list has a distinct count.
func (l *List) HasDistinct() bool {
	return slices.ContainsFunc(l.terms, func(t term) bool { return t.function == distinct })
}

// Extended reports whether the list has a name, a first value or a percentile.
func (l *List) Extended() bool {
	return slices.ContainsFunc(l.terms, func(t term) bool { return t.named || t.function == first || t.function == percentile })
}

// Grows reports whether a state grows with the values that it has seen, so that [List.Update] may refuse.
func (l *List) Grows() bool { return l.grows }

// A Kind is what an aggregate's values are.
type Kind uint8

// The kinds.
const (
	Count   Kind = iota // a whole number
	Exact               // a decimal that comes of the values' own digits
	Rounded             // a number that may have any number of digits
	Any                 // a value of the records
)

// Kinds returns the kinds of a rendered state's members, in order.
func (l *List) Kinds() []Kind {
	kinds := make([]Kind, len(l.terms))
	for i, t := range l.terms {
		switch t.function {
		case sum, minimum, maximum:
			kinds[i] = Exact
		case average, percentile:
			kinds[i] = Rounded
		case first, last:
			kinds[i] = Any
		}
	}
	return kinds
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
