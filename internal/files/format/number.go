package format

import (
	"bytes"
	"math/bits"

	"github.com/millrace/millrace/internal/record"
)

// fixed is a decimal number times a power of ten, as a sign and a 128-bit
// magnitude. Unlike a general decimal type, it is parsed with no allocation.
type fixed struct {
	negative bool
	hi, lo   uint64
}

// parseFixed returns text times 10^scale, if that is a whole number of at most
// precision digits. It never rounds. Precision is at most 38.
func parseFixed(text []byte, precision, scale int) (fixed, bool) {
	if f, digits, places := parseShort(text); digits > 0 && places <= scale && digits+scale-places <= min(precision, shortDigits) {
		f.lo *= uint64(powersOfTen[scale-places])
		f.negative = f.negative && f.lo != 0
		return f, true
	}
	n, ok := record.ParseNumeral(text, record.Plain)
	if !ok {
		return fixed{}, false
	}
	f, whole, fraction := fixed{negative: n.Negative}, n.Whole, n.Fraction
	scale += n.Exponent

	// Leave only the significant digits; scale becomes the zeros that follow them.
	fraction = bytes.TrimRight(fraction, "0")
	scale -= len(fraction)
	if len(fraction) == 0 {
		trimmed := bytes.TrimRight(whole, "0")
		scale += len(whole) - len(trimmed)
		whole = trimmed
	}
	if whole = bytes.TrimLeft(whole, "0"); len(whole) == 0 {
		fraction = bytes.TrimLeft(fraction, "0")
	}
	digits := len(whole) + len(fraction)
	if digits == 0 {
		return fixed{}, true
	}
	if scale < 0 || digits+scale > precision {
		return f, false
	}
	for _, c := range whole {
		f.push(c - '0')
	}
	for _, c := range fraction {
		f.push(c - '0')
	}
	for range scale {
		f.push(0)
	}
	return f, true
}

// shortDigits is the most digits that always fit 63 bits.
const shortDigits = 18

var powersOfTen = [shortDigits + 1]int64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18}

// parseShort reads a valid number such as -12.50 as if it had no point. It returns how many digits
// there are and how many follow the point, or no digits if there are too many, or an exponent.
func parseShort(text []byte) (f fixed, digits, places int) {
	if f.negative = len(text) > 0 && text[0] == '-'; f.negative {
		text = text[1:]
	}
	if digits = len(text); digits > shortDigits {
		return f, 0, 0
	}
	for i, c := range text {
		switch {
		case c-'0' <= 9:
			f.lo = 10*f.lo + uint64(c-'0')
		case c == '.' && digits == len(text):
			digits, places = digits-1, digits-1-i
		default:
			return f, 0, 0
		}
	}
	return f, digits, places
}

// shortFloat reads a number of up to 15 digits. Those and their power of ten are exact as
// floats, so one division rounds correctly.
func shortFloat(text []byte) (float64, bool) {
	f, digits, places := parseShort(text)
	value := float64(int64(f.lo)) / float64(powersOfTen[places])
	if f.negative {
		value = -value
	}
	return value, digits > 0 && digits <= 15
}

func (f *fixed) push(digit byte) {
	over, lo := bits.Mul64(f.lo, 10)
	lo, carry := bits.Add64(lo, uint64(digit), 0)
	f.hi, f.lo = f.hi*10+over+carry, lo
}

// signed returns f in two's complement.
func (f fixed) signed() (hi, lo uint64) {
	if !f.negative {
		return f.hi, f.lo
	}
	lo, borrow := bits.Sub64(0, f.lo, 0)
	hi, _ = bits.Sub64(0, f.hi, borrow)
	return hi, lo
}

// append spells f with scale digits after the point.
func (f fixed) append(dst []byte, scale int) []byte {
	var buf [42]byte
	i := len(buf)
	for n := 0; n <= scale || f.hi|f.lo != 0; n++ {
		if n == scale && n > 0 {
			i--
			buf[i] = '.'
		}
		var digit uint64
		f.lo, digit = bits.Div64(f.hi%10, f.lo, 10)
		f.hi /= 10
		i--
		buf[i] = '0' + byte(digit)
	}
	if f.negative {
		dst = append(dst, '-')
	}
	return append(dst, buf[i:]...)
}

// parseInt reads a number that is whole and fits 64 bits, however it is spelled: 1e3, 7.0.
func parseInt(text []byte) (fixed, bool) {
	f, ok := parseFixed(text, 19, 0)
	return f, ok && (f.lo < 1<<63 || f.negative && f.lo == 1<<63)
}
