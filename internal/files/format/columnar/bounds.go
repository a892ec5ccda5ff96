package columnar

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go/format"
)

// maxBoundBytes is the length at which a string that serves as a bound is cut.
const maxBoundBytes = 64

// Order returns how the plain values of a type compare. A fixed-length one is a decimal.
func Order(kind format.Type) func(a, b []byte) int {
	le := binary.LittleEndian
	switch kind {
	case format.Int32:
		return func(a, b []byte) int { return cmp.Compare(int32(le.Uint32(a)), int32(le.Uint32(b))) }
	case format.Int64:
		return func(a, b []byte) int { return cmp.Compare(int64(le.Uint64(a)), int64(le.Uint64(b))) }
	case format.Double:
		return func(a, b []byte) int {
			return cmp.Compare(math.Float64frombits(le.Uint64(a)), math.Float64frombits(le.Uint64(b)))
		}
	case format.FixedLenByteArray:
		return func(a, b []byte) int { return cmp.Or(cmp.Compare(int8(a[0]), int8(b[0])), bytes.Compare(a, b)) }
	default:
		return bytes.Compare
	}
}

// statistics describes the column, given each of its values at least once.
func (c *column) statistics(values []byte) format.Statistics {
	s := format.Statistics{NullCount: int64(len(c.definitions) - c.count)}
	if c.count == 0 {
		return s
	}
	var least, most []byte
	switch c.kind {
	case format.Int64, format.Double:
		least, most = wordBounds(values, c.kind == format.Double)
	case format.ByteArray:
		least, most = textBounds(values)
	default:
		least, most = values[:c.width], values[:c.width]
		for compare := Order(c.kind); len(values) > 0; values = values[c.width:] {
			if value := values[:c.width]; compare(value, most) > 0 {
				most = value
			} else if compare(value, least) < 0 {
				least = value
			}
		}
	}
	if c.width == 0 {
		least, most = cutBound(least), raiseBound(most)
	}
	if most == nil {
		return s
	}
	s.MinValue, s.MaxValue = bytes.Clone(least), bytes.Clone(most)
	if c.kind == format.Double { // The format has a zero bound cover both zeros.
		if binary.LittleEndian.Uint64(least)<<1 == 0 {
			s.MinValue[7] = 0x80
		}
		if binary.LittleEndian.Uint64(most)<<1 == 0 {
			s.MaxValue[7] = 0
		}
	}
	return s
}

// wordBounds returns the least and the greatest of some values of 8 bytes.
func wordBounds(values []byte, floats bool) (least, most []byte) {
	// With the magnitude of the negative ones flipped, floats sort as integers do.
	flip := int64(0)
	if floats {
		flip = math.MaxInt64
	}
	low, high := int64(math.MaxInt64), int64(math.MinInt64)
	for ; len(values) >= 8; values = values[8:] {
		n := int64(binary.LittleEndian.Uint64(values))
		n ^= n >> 63 & flip
		low, high = min(low, n), max(high, n)
	}
	plain := func(n int64) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(n^n>>63&flip)) }
	return plain(low), plain(high)
}

// textBounds returns the least and the greatest of some strings. Their first 8 bytes rule out most.
func textBounds(values []byte) (least, most []byte) {
	var low, high uint64
	for len(values) > 0 {
		end := 4 + int(binary.LittleEndian.Uint32(values))
		text, first := values[4:end], uint64(0)
		if len(values) >= 4+8 {
			first = binary.BigEndian.Uint64(values[4:]) &^ (math.MaxUint64 >> (8 * uint(len(text))))
		} else {
			for i, c := range text {
				first |= uint64(c) << (56 - 8*i)
			}
		}
		if least == nil || first <= low && bytes.Compare(text, least) < 0 {
			least, low = text, first
		}
		if most == nil || first >= high && bytes.Compare(text, most) > 0 {
			most, high = text, first
		}
		values = values[end:]
	}
	return least, most
}

// cutBound returns a short string that is no greater than text.
func cutBound(text []byte) []byte {
	end := min(len(text), maxBoundBytes)
	for end < len(text) && end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end]
}

// raiseBound returns a short string that is no less than text, or nil if there is none.
func raiseBound(text []byte) []byte {
	if len(text) <= maxBoundBytes {
		return text
	}
	for text = cutBound(text); len(text) > 0; {
		last, size := utf8.DecodeLastRune(text)
		if text = text[:len(text)-size]; utf8.ValidRune(last + 1) {
			return utf8.AppendRune(bytes.Clone(text), last+1)
		}
	}
	return nil
}
