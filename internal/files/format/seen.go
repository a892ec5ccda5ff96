package format

import (
	"bytes"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/record"
)

// exactFloatDigits is how many digits of a number a float always keeps.
const exactFloatDigits = 15

// kinds is a set of the sorts of value that a field has had.
type kinds uint16

const (
	kindBool kinds = 1 << iota
	kindSmallInt
	kindInt     // fits 64 bits, but perhaps not a float
	kindHugeInt // fits a decimal
	kindFloat
	kindLongFraction // has digits that a float would lose
	kindDate
	kindTime
	kindText
	kindObject
	kindArray
)

// seen is what some values need of their column.
type seen struct {
	kinds        kinds
	whole, scale int // the most digits before and after the point
}

func (s *seen) merge(other seen) {
	*s = seen{s.kinds | other.kinds, max(s.whole, other.whole), max(s.scale, other.scale)}
}

func seenOf(v record.Value) seen {
	switch v.Kind {
	case record.Bool:
		return seen{kinds: kindBool}
	case record.Object:
		return seen{kinds: kindObject}
	case record.Array:
		return seen{kinds: kindArray}
	case record.String:
		var t time.Time
		if len(v.Raw) > len(time.DateTime) && t.UnmarshalJSON(v.Raw) == nil && t.UTC().Year() >= 1 && t.UTC().Year() <= 9999 {
			return seen{kinds: kindTime}
		}
		return seen{kinds: kindText}
	case record.Number:
		return seenOfNumber(v.Raw)
	default:
		return seen{}
	}
}

func seenOfNumber(text []byte) seen {
	n, ok := record.ParseNumeral(text, record.Plain)
	s := seen{kindText, max(len(n.Whole)+n.Exponent, 0), max(len(n.Fraction)-n.Exponent, 0)}
	switch {
	case !ok:
	case bytes.ContainsAny(text, ".eE"):
		if s.kinds = kindFloat; !floatKeeps(text, n) {
			s.kinds = kindLongFraction
		}
	case len(text) <= exactFloatDigits:
		s.kinds = kindSmallInt
	case s.whole <= maxDecimalDigits:
		if s.kinds = kindHugeInt; fitsInt(text) {
			s.kinds = kindInt
		}
	}
	return s
}

func fitsInt(text []byte) bool {
	_, ok := parseInt(text)
	return ok
}

// floatKeeps reports whether the nearest float, written with as many digits, is the number again.
func floatKeeps(text []byte, n record.Numeral) bool {
	if len(n.Whole)+len(n.Fraction) <= exactFloatDigits && n.Exponent == 0 {
		return true
	}
	significant := func(digits []byte) []byte {
		digits, _, _ = bytes.Cut(bytes.ToLower(digits), []byte("e"))
		return bytes.Trim(bytes.ReplaceAll(digits, []byte("."), nil), "-0")
	}
	f, err := strconv.ParseFloat(string(text), 64)
	want := significant(text)
	return err == nil && (bytes.Equal(want, significant(strconv.AppendFloat(nil, f, 'e', -1, 64))) ||
		bytes.Equal(want, significant(strconv.AppendFloat(nil, f, 'e', min(len(want)-1, 2*maxDecimalDigits), 64))))
}

// column returns the narrowest type without fields that holds all the values.
func (s seen) column(version int) Column {
	const whole = kindSmallInt | kindInt | kindHugeInt
	only := func(allowed kinds) bool { return s.kinds != 0 && s.kinds&^allowed == 0 }
	switch {
	case only(kindBool):
		return Column{Type: Bool}
	case only(kindSmallInt | kindInt):
		return Column{Type: Int}
	case only(kindSmallInt | kindFloat), version < Version2 && only(kindSmallInt|kindFloat|kindLongFraction):
		return Column{Type: Float}
	case only(whole):
		return Column{Type: Decimal, Precision: maxDecimalDigits}
	case version >= Version2 && only(whole|kindFloat|kindLongFraction) && s.whole+s.scale <= maxDecimalDigits:
		// The digits that are left over are shared, for later values.
		spare := (maxDecimalDigits - s.whole - s.scale) / 2
		return Column{Type: Decimal, Precision: maxDecimalDigits, Scale: max(s.scale, min(s.scale+spare, defaultScale))}
	case only(kindDate):
		return Column{Type: Date}
	case only(kindDate | kindTime):
		return Column{Type: Timestamp}
	case s.kinds&(kindObject|kindArray) != 0:
		return Column{Type: JSON}
	}
	return Column{Type: String}
}

// Cells says how to read strings that may spell other values, as those of CSV do.
type Cells struct {
	times  timeReader
	field  string
	style  func(name string) record.Style
	number []byte
}

// NewCells takes the style of each field's numbers in the record that is being added.
func NewCells(times Times, style func(name string) record.Style) (*Cells, error) {
	reader, err := newTimeReader(times)
	return &Cells{times: reader, field: times.Field, style: style}, err
}

func (c *Cells) read(name string, v record.Value) seen {
	text := bytes.TrimSpace(v.Text(nil))
	if bytes.EqualFold(text, []byte("true")) || bytes.EqualFold(text, []byte("false")) {
		return seen{kinds: kindBool}
	}
	var err error
	style := c.style(name)
	if c.number, err = v.AppendNumber(c.number[:0], style); err == nil {
		// Spaces part thousands only in a column that shows its decimal mark too.
		if isCode(text) || style == record.Unsettled && bytes.ContainsRune(text, ' ') {
			return seen{kinds: kindText}
		}
		return seenOfNumber(c.number)
	}
	t, err := c.times.parse(v, name == c.field)
	switch {
	case err != nil:
		return seen{kinds: kindText}
	case !bytes.ContainsAny(text, ":T") && c.times.isMidnight(t):
		return seen{kinds: kindDate}
	}
	return seen{kinds: kindTime}
}

// isCode reports a number that would not be the same thing without its spelling:
// 007, a telephone's +4722334455, or a part number such as 12E4.
func isCode(text []byte) bool {
	const shortestTelephone = 7
	digits := bytes.TrimLeft(text, "+-")
	rest := bytes.TrimLeft(digits, "0123456789")
	whole := len(digits) - len(rest)
	return whole > 1 && digits[0] == '0' ||
		whole >= shortestTelephone && len(rest) == 0 && text[0] == '+' ||
		len(rest) > 1 && rest[0]|0x20 == 'e' && rest[1] != '+' && rest[1] != '-'
}
