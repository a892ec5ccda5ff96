package format

import (
	"bytes"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/record"
)

const (
	// maxColumnName is the longest name of an inferred column, in bytes. A field
	// with a longer name stays among the extra fields.
	maxColumnName = 128
	// inferRecords is how many records columns are inferred from.
	inferRecords = 10_000
)

// exactFloatDigits is how many digits of a whole number a float always keeps.
const exactFloatDigits = 15

// Inference finds columns for records. The zero Inference has seen none.
type Inference struct {
	records int
	names   []string // in order of first appearance
	kinds   map[string]kinds
	folded  map[string]bool
}

// kinds is a set of the sorts of value that a field has had.
type kinds uint16

const (
	kindBool kinds = 1 << iota
	kindSmallInt
	kindInt     // fits 64 bits, but perhaps not a float
	kindHugeInt // fits a decimal
	kindFloat
	kindTime
	kindText
	kindNested
)

// Add takes a record as a valid JSON object.
func (in *Inference) Add(object []byte) {
	if in.kinds == nil {
		in.kinds, in.folded = map[string]kinds{}, map[string]bool{ExtraColumn: true}
	}
	in.records++
	for name, v := range record.Members(object) {
		old, known := in.kinds[string(name)]
		if !known && !in.admit(string(name)) {
			continue
		}
		if now := old | kindOf(v); now != old || !known {
			in.kinds[string(name)] = now
		}
	}
}

// Enough reports whether as many records have been added as inference should see.
func (in *Inference) Enough() bool { return in.records >= inferRecords }

// Records returns how many records have been added.
func (in *Inference) Records() int { return in.records }

// admit gives a name a column, unless it is better left among the extra fields.
func (in *Inference) admit(name string) bool {
	member, _ := record.MemberName(name)
	folded := strings.ToLower(name)
	if name == "" || member != name || len(name) > maxColumnName || len(in.names) == maxColumns || in.folded[folded] {
		return false
	}
	in.folded[folded] = true
	in.names = append(in.names, name)
	return true
}

// Columns returns the columns for the named format as ParseColumns reads them,
// and never the empty string. CSV has no types to gain, so its columns are
// strings, which every later value fits.
func (in *Inference) Columns(format string) string {
	if len(in.names) == 0 {
		return Column{Name: ExtraColumn, Type: JSON}.String()
	}
	list := make([]string, len(in.names))
	for i, name := range in.names {
		c := Column{Type: String}
		if format != CSV {
			c = in.kinds[name].column()
		}
		c.Name = name
		list[i] = c.String()
	}
	return strings.Join(list, ",")
}

func kindOf(v record.Value) kinds {
	switch v.Kind {
	case record.Bool:
		return kindBool
	case record.Object, record.Array:
		return kindNested
	case record.String:
		var t time.Time
		if len(v.Raw) > len(time.DateTime) && t.UnmarshalJSON(v.Raw) == nil && t.UTC().Year() >= 1 && t.UTC().Year() <= 9999 {
			return kindTime
		}
		return kindText
	case record.Number:
		return kindOfNumber(v.Raw)
	default:
		return 0
	}
}

func kindOfNumber(text []byte) kinds {
	if bytes.ContainsAny(text, ".eE") {
		return kindFloat
	}
	if len(text) <= exactFloatDigits {
		return kindSmallInt
	}
	if _, ok := parseInt(text); ok {
		return kindInt
	}
	if _, ok := parseFixed(text, maxDecimalDigits, 0); ok {
		return kindHugeInt
	}
	return kindText
}

// column returns the narrowest type that holds all the values seen.
func (k kinds) column() Column {
	only := func(allowed kinds) bool { return k != 0 && k&^allowed == 0 }
	switch {
	case only(kindBool):
		return Column{Type: Bool}
	case only(kindSmallInt | kindInt):
		return Column{Type: Int}
	case only(kindSmallInt | kindFloat):
		return Column{Type: Float}
	case only(kindSmallInt | kindInt | kindHugeInt):
		return Column{Type: Decimal, Precision: maxDecimalDigits}
	case only(kindTime):
		return Column{Type: Timestamp}
	case k&kindNested != 0:
		return Column{Type: JSON}
	}
	return Column{Type: String}
}
