package input

import (
	"encoding/binary"
	"math/bits"
)

const (
	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
)

func word(b []byte) uint64 { return binary.LittleEndian.Uint64(b) }

// plainPrefix counts the bytes at the start of b that a JSON string can hold as
// they are. It takes eight at a time.
func plainPrefix(b []byte) int {
	i := 0
	for ; i+8 <= len(b); i += 8 {
		w := word(b[i:])
		// A subtraction sets the high bit of the first byte that is below its operand.
		hits := ((w - lowBits*' ') | (w ^ lowBits*'"' - lowBits) | (w ^ lowBits*'\\' - lowBits)) &^ w & highBits
		if hits != 0 {
			return i + bits.TrailingZeros64(hits)/8
		}
	}
	for i < len(b) && b[i] >= ' ' && b[i] != '"' && b[i] != '\\' {
		i++
	}
	return i
}

// appendEscaped appends the UTF-8 text b as the inside of a JSON string.
func appendEscaped(dst, b []byte) []byte {
	const hex = "0123456789abcdef"
	for {
		n := plainPrefix(b)
		dst = append(dst, b[:n]...)
		if n == len(b) {
			return dst
		}
		switch c := b[n]; c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, `\n`...)
		case '\r':
			dst = append(dst, `\r`...)
		case '\t':
			dst = append(dst, `\t`...)
		default:
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
		b = b[n+1:]
	}
}
