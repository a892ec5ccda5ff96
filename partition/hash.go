package partition

import (
	"encoding/binary"
	"math"
	"math/bits"
	"unicode/utf16"
	"unicode/utf8"
)

// javaHashCode is String.hashCode, which runs over UTF-16 code units.
func javaHashCode(key []byte) uint32 {
	var h uint32
	for len(key) >= 4 && binary.LittleEndian.Uint32(key)&0x80808080 == 0 {
		// Four ASCII steps at once, so that the multiplications do not wait for each other.
		h = h*(31*31*31*31) + uint32(key[0])*(31*31*31) + uint32(key[1])*(31*31) + uint32(key[2])*31 + uint32(key[3])
		key = key[4:]
	}
	for len(key) > 0 {
		r, size := utf8.DecodeRune(key)
		if r > 0xffff {
			high, low := utf16.EncodeRune(r)
			h, r = h*31+uint32(high), low
		}
		h = h*31 + uint32(r)
		key = key[size:]
	}
	return h
}

// flinkSpread is Murmur3 x86-32 with seed 0 over the four bytes of a hash code, made non-negative.
func flinkSpread(code uint32) uint32 {
	h := bits.RotateLeft32(code*0xcc9e2d51, 15) * 0x1b873593
	h = (bits.RotateLeft32(h, 13)*5 + 0xe6546b64) ^ 4
	h = (h ^ h>>16) * 0x85ebca6b
	h = (h ^ h>>13) * 0xc2b2ae35
	h ^= h >> 16
	// The least int32 is its own negation; the mask makes it 0, as Flink does.
	return uint32(max(int32(h), -int32(h))) & math.MaxInt32
}

// fnv1a is hash/fnv's New32a without the interface, which would cost more than the hash.
func fnv1a(key []byte) uint32 {
	h := uint32(2166136261)
	for _, b := range key {
		h = (h ^ uint32(b)) * 16777619
	}
	return h
}

// murmur2 has Kafka's seed, and its top bit cleared.
func murmur2(key []byte) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		for i, b := range key {
			h ^= uint32(b) << (8 * i)
		}
		h *= m
	}
	h = (h ^ h>>13) * m
	return (h ^ h>>15) & math.MaxInt32
}
