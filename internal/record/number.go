package record

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// MaxNumberDigits is the length of the longest number, written without an
// exponent. Every float64 fits.
const MaxNumberDigits = 400

// AppendNumber appends a number, or a string that holds one in the given style,
// as plain decimal text: an optional minus, digits with no leading zero, and
// perhaps a point and more digits. There is no exponent and nothing is rounded.
func (v Value) AppendNumber(dst []byte, style Style) ([]byte, error) {
	switch v.Kind {
	case Number:
		style = Plain
	case String:
	default:
		return dst, fmt.Errorf("the value is %s, not a number", v.Kind)
	}
	text := bytes.TrimSpace(v.Text(nil))
	if (style == Plain || style == DecimalPoint) && isPlainDecimal(text) {
		return append(dst, text...), nil
	}
	n, ok := ParseNumeral(text, style)
	if style == Unsettled {
		point, pointOK := ParseNumeral(text, DecimalPoint)
		comma, commaOK := ParseNumeral(text, DecimalComma)
		if pointOK && commaOK && bytes.ContainsAny(text, ".,") {
			return dst, fmt.Errorf("%s can be read with a decimal point or a decimal comma; say which with --decimal", v.Excerpt())
		}
		if n, ok = point, pointOK; commaOK {
			n, ok = comma, true
		}
	}
	switch {
	case !ok && style == DecimalComma:
		return dst, fmt.Errorf("%s is not a number with a decimal comma, as the rest of its column has", v.Excerpt())
	case !ok:
		return dst, fmt.Errorf("%s is not a number", v.Excerpt())
	case n.Digits() > MaxNumberDigits:
		return dst, fmt.Errorf("%s has more than %d digits", v.Excerpt(), MaxNumberDigits)
	}
	return n.append(dst), nil
}

// isPlainDecimal reports whether text is already what AppendNumber would write.
func isPlainDecimal(text []byte) bool {
	i := 0
	if at(text, 0) == '-' {
		i++
	}
	end := digitsEnd(text, i)
	if end == i || text[i] == '0' && end > i+1 {
		return false
	}
	if at(text, end) == '.' && isDigit(at(text, end+1)) {
		end = digitsEnd(text, end+1)
	}
	return end == len(text) && end <= MaxNumberDigits
}

// A Numeral is a number as it was written. Every other form of a number is made from one.
type Numeral struct {
	Negative bool
	Whole    []byte // in a style other than Plain, with its thousands separators
	Fraction []byte
	Exponent int
}

// Digits returns about how many digits the number has without its exponent.
func (n *Numeral) Digits() int { return len(n.Whole) + len(n.Fraction) + max(n.Exponent, -n.Exponent) }

// ParseNumeral reads all of text as one number.
func ParseNumeral(text []byte, style Style) (n Numeral, ok bool) {
	const minusSign = "\u2212"
	switch {
	case at(text, 0) == '+':
		text = text[1:]
	case at(text, 0) == '-':
		n.Negative, text = true, text[1:]
	case bytes.HasPrefix(text, []byte(minusSign)):
		n.Negative, text = true, text[len(minusSign):]
	}
	mark, i := byte('.'), digitsEnd(text, 0)
	switch style {
	case DecimalPoint:
		i = groupsEnd(text, i, ',')
	case DecimalComma:
		mark, i = ',', groupsEnd(text, i, '.')
	case Plain, Unsettled:
	}
	n.Whole = text[:i]
	if at(text, i) == mark {
		end := digitsEnd(text, i+1)
		n.Fraction, i = text[i+1:end], end
	}
	if len(n.Whole)+len(n.Fraction) == 0 {
		return n, false
	}
	if at(text, i)|0x20 == 'e' {
		exponent, err := strconv.ParseInt(string(text[i+1:]), 10, 30)
		n.Exponent = int(exponent)
		return n, err == nil
	}
	return n, i == len(text)
}

// groupsEnd reads the groups of digits that follow the first, which ends at
// first. They have three digits each, or two before the last as in India, and
// one separator throughout. If they are not so, it returns first.
func groupsEnd(text []byte, first int, separator rune) int {
	if first == 0 || first > 3 || text[0] == '0' {
		return first
	}
	r, size := utf8.DecodeRune(text[first:])
	if r != separator && !strings.ContainsRune(" '\u00a0\u2009\u202f\u2019", r) {
		return first
	}
	i, width, inner := first, 0, 0
	for bytes.HasPrefix(text[i:], text[first:first+size]) {
		if inner == 0 {
			inner = width
		}
		if width != inner {
			return first
		}
		end := digitsEnd(text, i+size)
		if width, i = end-i-size, end; width != 3 && (width != 2 || r != ',' || first > 2) {
			return first
		}
	}
	if width != 3 {
		return first
	}
	return i
}

func (n Numeral) append(dst []byte) []byte {
	var room [48]byte
	digits := room[:0]
	for _, c := range n.Whole {
		if isDigit(c) {
			digits = append(digits, c)
		}
	}
	point := len(digits) + n.Exponent
	digits = append(digits, n.Fraction...)
	for len(digits) < point {
		digits = append(digits, '0')
	}
	if n.Negative {
		dst = append(dst, '-')
	}
	whole, fraction := digits[:max(point, 0)], digits[max(point, 0):]
	if whole = bytes.TrimLeft(whole, "0"); len(whole) == 0 {
		dst = append(dst, '0')
	}
	dst = append(dst, whole...)
	if len(fraction) > 0 {
		dst = append(dst, '.')
		for range -point {
			dst = append(dst, '0')
		}
	}
	return append(dst, fraction...)
}
