// Package decimal is exact arithmetic for aggregates and expressions. A number is held in an int64
// while that is enough, which is several times faster than apd alone, and in apd beyond.
package decimal

import (
	"cmp"
	"math"
	"math/bits"

	"github.com/cockroachdb/apd/v3"

	"github.com/millrace/millrace/internal/record"
)

// A Decimal is null, as the zero value is, or an exact number: units / 10^scale while that fits, else big.
type Decimal struct {
	units int64
	scale uint8
	valid bool
	big   *apd.Decimal // never changed once set
}

const (
	// MaxScale is the most places of a small Decimal: 10^18 is the last power of ten in an int64.
	MaxScale = 18
	// A quotient has this many significant digits, as a decimal128 has, or more if the dividend does.
	quotientDigits = 34
)

// New returns units / 10^scale, for a scale up to MaxScale.
func New(units int64, scale uint8) Decimal { return Decimal{units: units, scale: scale, valid: true} }

// Parse reads a plain number, unless it has more than record.MaxNumberDigits.
func Parse(text []byte) (_ Decimal, ok bool) {
	if d, ok := parseShort(text); ok {
		return d, true
	}
	n, ok := record.ParseNumeral(text, record.Plain)
	if !ok || n.Digits() > record.MaxNumberDigits {
		return Decimal{}, false
	}
	if n.Exponent != 0 || n.Digits() > MaxScale {
		big := &apd.Decimal{Negative: n.Negative, Exponent: int32(n.Exponent - len(n.Fraction))}
		big.Coeff.SetString(string(n.Whole)+string(n.Fraction), 10)
		big.Reduce(big)
		return FromBig(big), true
	}
	var units int64
	for _, c := range n.Whole {
		units = units*10 + int64(c-'0')
	}
	for _, c := range n.Fraction {
		units = units*10 + int64(c-'0')
	}
	if n.Negative {
		units = -units
	}
	return New(units, uint8(len(n.Fraction))), true
}

// parseShort takes the usual number in one pass: a few digits, perhaps with a point between them.
func parseShort(text []byte) (d Decimal, ok bool) {
	point := -1
	if len(text) == 0 || len(text) > MaxScale {
		return d, false
	}
	for i, c := range text {
		if c-'0' <= 9 {
			d.units = d.units*10 + int64(c-'0')
		} else if c == '.' && point < 0 && i > 0 && i < len(text)-1 {
			point, d.scale = i, uint8(len(text)-1-i)
		} else {
			return d, false
		}
	}
	d.valid = true
	return d, true
}

// Field reads v, the value at the scanner's path i, as [record.Scanner.Number] does.
func Field(s *record.Scanner, i int, v record.Value) (Decimal, error) {
	if v.Kind == record.Number {
		if d, ok := Parse(v.Raw); ok {
			return d, nil
		}
	}
	text, err := s.Number(i)
	d, _ := Parse(text)
	return d, err
}

// Valid reports whether d is a number, and not null.
func (d Decimal) Valid() bool { return d.valid }

// Small returns what [New] takes, if d is a number that is held so.
func (d Decimal) Small() (units int64, scale uint8, ok bool) {
	return d.units, d.scale, d.valid && d.big == nil
}

// FromBig goes back to the fast form where it can.
func FromBig(big *apd.Decimal) Decimal {
	if big.Coeff.IsInt64() && big.Exponent >= -MaxScale && big.Exponent <= MaxScale {
		units := big.Coeff.Int64()
		if big.Negative {
			units = -units
		}
		if units, ok := scaleUp(units, uint8(max(big.Exponent, 0))); ok {
			return Decimal{units: units, scale: uint8(max(-big.Exponent, 0)), valid: true}
		}
	}
	return Decimal{big: big, valid: true}
}

// Big returns d as apd holds it. The result must not be changed.
func (d Decimal) Big() *apd.Decimal {
	if d.big != nil {
		return d.big
	}
	return apd.New(d.units, -int32(d.scale))
}

// Float rounds, and gives NaN for null.
func (d Decimal) Float() float64 {
	switch {
	case !d.valid:
		return math.NaN()
	case d.big == nil:
		return float64(d.units) / math.Pow10(int(d.scale))
	}
	f, _ := d.big.Float64() // beyond the range it is infinite
	return f
}

// scaleUp multiplies by 10^places, unless that overflows.
func scaleUp(units int64, places uint8) (int64, bool) {
	factor := int64(1)
	for range places {
		factor *= 10
	}
	high, low := bits.Mul64(magnitude(units), uint64(factor))
	return units * factor, high == 0 && low <= math.MaxInt64
}

// align returns both numbers' units at one scale, if they fit.
func align(a, b Decimal) (x, y int64, ok bool) {
	switch {
	case a.big != nil || b.big != nil:
		return 0, 0, false
	case a.scale == b.scale:
		return a.units, b.units, true
	case a.scale < b.scale:
		x, ok = scaleUp(a.units, b.scale-a.scale)
		return x, b.units, ok
	default:
		y, ok = scaleUp(b.units, a.scale-b.scale)
		return a.units, y, ok
	}
}

// Add is exact, and skips a null.
func (d Decimal) Add(other Decimal) (Decimal, error) {
	if !other.valid {
		return d, nil
	}
	if x, y, ok := align(d, other); ok {
		if sum := x + y; (sum > x) == (y > 0) && sum != math.MinInt64 {
			return Decimal{units: sum, scale: max(d.scale, other.scale), valid: true}, nil
		}
	}
	sum := new(apd.Decimal)
	if _, err := apd.BaseContext.Add(sum, d.Big(), other.Big()); err != nil { // this context never rounds
		return Decimal{}, err
	}
	return FromBig(sum), nil
}

// Compare orders two numbers.
func (d Decimal) Compare(other Decimal) int {
	if x, y, ok := align(d, other); ok {
		return cmp.Compare(x, y)
	}
	return d.Big().Cmp(other.Big())
}
