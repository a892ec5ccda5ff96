package decimal

import (
	"errors"
	"math"
	"math/bits"

	"github.com/cockroachdb/apd/v3"

	"github.com/millrace/millrace/internal/record"
)

// The methods in this file are for numbers, not for null.

// ErrZeroDivisor is the error of a division or a remainder by zero.
var ErrZeroDivisor = errors.New("division by zero")

// Sign returns -1, 0 or 1.
func (d Decimal) Sign() int { return d.Compare(New(0, 0)) }

// Neg returns d with the other sign.
func (d Decimal) Neg() Decimal {
	if d.big == nil {
		return New(-d.units, d.scale)
	}
	return FromBig(new(apd.Decimal).Neg(d.big))
}

// Sub is exact.
func (d Decimal) Sub(other Decimal) (Decimal, error) { return d.Add(other.Neg()) }

// Mul is exact.
func (d Decimal) Mul(other Decimal) (Decimal, error) {
	if d.big == nil && other.big == nil && d.scale+other.scale <= MaxScale {
		if high, low := bits.Mul64(magnitude(d.units), magnitude(other.units)); high == 0 && low <= math.MaxInt64 {
			return New(d.units*other.units, d.scale+other.scale), nil
		}
	}
	var product apd.Decimal
	_, err := apd.BaseContext.Mul(&product, d.Big(), other.Big())
	return reduced(&product), err
}

// Div gives null for null, and rounds half to even.
func (d Decimal) Div(divisor Decimal) (Decimal, error) {
	switch {
	case !d.valid:
		return d, nil
	case divisor.Sign() == 0:
		return Decimal{}, ErrZeroDivisor
	}
	// Most quotients, such as those by 100, end within a few places.
	x, y, ok := align(d, divisor)
	for scale := uint8(0); ok && scale <= MaxScale; scale++ {
		if x%y == 0 {
			return New(x/y, scale), nil
		}
		x, ok = scaleUp(x, 1)
	}
	var dividend, quotient apd.Decimal
	dividend.Reduce(d.Big())
	ctx := apd.BaseContext.WithPrecision(uint32(max(quotientDigits, dividend.NumDigits()+2)))
	ctx.Rounding = apd.RoundHalfEven
	_, err := ctx.Quo(&quotient, &dividend, divisor.Big())
	return reduced(&quotient), err
}

// Rem is exact, and has the sign of d.
func (d Decimal) Rem(divisor Decimal) (Decimal, error) {
	if divisor.Sign() == 0 {
		return Decimal{}, ErrZeroDivisor
	}
	if x, y, ok := align(d, divisor); ok {
		return New(x%y, max(d.scale, divisor.scale)), nil
	}
	var remainder apd.Decimal
	_, err := wide().Rem(&remainder, d.Big(), divisor.Big())
	return reduced(&remainder), err
}

// Round rounds half away from zero, to so many places after the point or, if negative, before it.
func (d Decimal) Round(places int) (Decimal, error) {
	switch {
	case d.big == nil && places >= int(d.scale), d.big != nil && places >= -int(d.big.Exponent):
		return d, nil
	case d.big == nil && places >= 0:
		unit, _ := scaleUp(1, d.scale-uint8(places))
		return New(d.units/unit+d.units%unit*2/unit, uint8(places)), nil
	}
	var rounded apd.Decimal
	_, err := wide().Quantize(&rounded, d.Big(), int32(-max(places, -2*record.MaxNumberDigits)))
	return reduced(&rounded), err
}

// Int returns d if it is a whole number that is held small.
func (d Decimal) Int() (n int64, ok bool) {
	unit, _ := scaleUp(1, d.scale)
	return d.units / unit, d.big == nil && d.units%unit == 0
}

// TooLong reports whether d, written out, has more than record.MaxNumberDigits.
func (d Decimal) TooLong() bool {
	if d.big == nil {
		return false
	}
	digits, exponent := d.big.NumDigits(), int64(d.big.Exponent)
	return max(digits+exponent, 1)+max(-exponent, 0) > record.MaxNumberDigits
}

// AppendJSON writes no exponent and no needless zero, so that equal numbers read the same.
func (d Decimal) AppendJSON(dst []byte) []byte {
	if !d.valid {
		return append(dst, "null"...)
	} else if d.big != nil {
		var least apd.Decimal
		least.Reduce(d.big)
		return least.Append(dst, 'f')
	}
	units, scale := magnitude(d.units), int(d.scale)
	for ; scale > 0 && units%10 == 0; scale-- {
		units /= 10
	}
	var digits [MaxScale + 4]byte
	i := len(digits)
	for n := 0; n <= scale || units > 0; n++ {
		if n == scale && n > 0 {
			i--
			digits[i] = '.'
		}
		i--
		digits[i], units = '0'+byte(units%10), units/10
	}
	if d.units < 0 {
		dst = append(dst, '-')
	}
	return append(dst, digits[i:]...)
}

// wide has room for any remainder or rounding of numbers within the limit.
func wide() *apd.Context {
	ctx := apd.BaseContext.WithPrecision(4 * record.MaxNumberDigits)
	ctx.Rounding = apd.RoundHalfUp
	return ctx
}

func reduced(big *apd.Decimal) Decimal {
	big.Reduce(big)
	return FromBig(big)
}

func magnitude(n int64) uint64 { return uint64(max(n, -n)) }
