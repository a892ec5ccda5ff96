package aggregate

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/cockroachdb/apd/v3"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/varint"
)

// A decimal is null, or an exact number: units / 10^scale while that fits, else big.
type decimal struct {
	units int64
	scale uint8
	valid bool
	big   *apd.Decimal // never changed once set
}

const (
	maxScale = 18 // 10^18 is the last power of ten in an int64

	// An encoded decimal begins with one of these; tagSmall has the scale added.
	tagNull, tagBig, tagSmall = 0, 1, 2

	// maxDigits is above what a sum of 2^64 numbers within the limit can have.
	maxDigits = 2*record.MaxNumberDigits + 40

	// An average has this many significant digits, as a decimal128 has, or more if the sum does.
	averageDigits = 34
)

// parseDecimal reads a number as the scanner gives it: plain, and within record.MaxNumberDigits.
func parseDecimal(text []byte) (decimal, error) {
	digits, negative := text, len(text) > 0 && text[0] == '-'
	if negative {
		digits = text[1:]
	}
	if len(digits) == 0 || len(digits) > maxScale {
		return parseBig(text)
	}
	d := decimal{valid: true}
	for i, c := range digits {
		switch {
		case c-'0' <= 9:
			d.units = d.units*10 + int64(c-'0')
		case c == '.' && d.scale == 0 && i < len(digits)-1:
			d.scale = uint8(len(digits) - 1 - i)
		default:
			return parseBig(text)
		}
	}
	if negative {
		d.units = -d.units
	}
	return d, nil
}

func parseBig(text []byte) (decimal, error) {
	big, _, err := apd.NewFromString(string(text))
	if err != nil {
		return decimal{}, err
	}
	big.Reduce(big)
	return fromBig(big), nil
}

// fromBig goes back to the fast form where it can.
func fromBig(big *apd.Decimal) decimal {
	if big.Coeff.IsInt64() && big.Exponent >= -maxScale && big.Exponent <= maxScale {
		units := big.Coeff.Int64()
		if big.Negative {
			units = -units
		}
		if units, ok := scaleUp(units, uint8(max(big.Exponent, 0))); ok {
			return decimal{units: units, scale: uint8(max(-big.Exponent, 0)), valid: true}
		}
	}
	return decimal{big: big, valid: true}
}

func (d decimal) toBig() *apd.Decimal {
	if d.big != nil {
		return d.big
	}
	return apd.New(d.units, -int32(d.scale))
}

// float rounds, and gives NaN for null.
func (d decimal) float() float64 {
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
	high, low := bits.Mul64(uint64(max(units, -units)), uint64(factor))
	return units * factor, high == 0 && low <= math.MaxInt64
}

// align returns both numbers' units at one scale, if they fit.
func align(a, b decimal) (x, y int64, ok bool) {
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

// add is exact, and skips a null.
func (d decimal) add(other decimal) (decimal, error) {
	if !other.valid {
		return d, nil
	}
	if x, y, ok := align(d, other); ok {
		if sum := x + y; (sum > x) == (y > 0) && sum != math.MinInt64 {
			return decimal{units: sum, scale: max(d.scale, other.scale), valid: true}, nil
		}
	}
	sum := new(apd.Decimal)
	if _, err := apd.BaseContext.Add(sum, d.toBig(), other.toBig()); err != nil { // this context never rounds
		return decimal{}, err
	}
	return fromBig(sum), nil
}

func (d decimal) compare(other decimal) int {
	if x, y, ok := align(d, other); ok {
		return cmp.Compare(x, y)
	}
	return d.toBig().Cmp(other.toBig())
}

// divide rounds half to even.
func (d decimal) divide(n uint64) (decimal, error) {
	if !d.valid {
		return d, nil
	}
	var sum, divisor, quotient apd.Decimal
	sum.Reduce(d.toBig())
	divisor.Coeff.SetUint64(n)
	ctx := apd.BaseContext.WithPrecision(uint32(max(averageDigits, sum.NumDigits()+2)))
	ctx.Rounding = apd.RoundHalfEven
	_, err := ctx.Quo(&quotient, &sum, &divisor)
	return decimal{big: &quotient, valid: true}, err
}

// appendJSON writes no exponent and no needless zero, so that equal numbers read the same.
func (d decimal) appendJSON(dst []byte) []byte {
	if !d.valid {
		return append(dst, "null"...)
	}
	var reduced apd.Decimal
	reduced.Reduce(d.toBig())
	return reduced.Append(dst, 'f')
}

func (d decimal) appendBinary(dst []byte) []byte {
	switch {
	case !d.valid:
		return append(dst, tagNull)
	case d.big == nil:
		return binary.AppendVarint(append(dst, tagSmall+d.scale), d.units)
	}
	dst = binary.AppendVarint(append(dst, tagBig), int64(d.big.Sign()))
	dst = binary.AppendVarint(dst, int64(d.big.Exponent))
	return varint.AppendBytes(dst, d.big.Coeff.Bytes())
}

func readDecimal(r *varint.Reader) decimal {
	switch tag := r.Uint(); {
	case tag >= tagSmall && tag <= tagSmall+maxScale:
		return decimal{units: r.Int(), scale: uint8(tag - tagSmall), valid: true}
	case tag == tagNull:
		return decimal{}
	case tag == tagBig:
		sign, exponent, magnitude := r.Int(), r.Int(), r.Bytes()
		if exponent >= -record.MaxNumberDigits && exponent <= record.MaxNumberDigits && len(magnitude) <= maxDigits/2 {
			big := &apd.Decimal{Negative: sign < 0, Exponent: int32(exponent)}
			big.Coeff.SetBytes(magnitude)
			return decimal{big: big, valid: true}
		}
	}
	r.Fail()
	return decimal{}
}
