package columnar

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"slices"
)

const (
	// maxDictionaryBytes is what readers expect to hold for one column.
	maxDictionaryBytes = 2 << 20
	headBytes          = 16
)

// dictionary numbers a column's distinct values in order of appearance. It is a
// table of its own, since a map would allocate each key.
type dictionary struct {
	values  []byte // in plain encoding
	entries []entry
	indexes []int32 // one for each of the column's values
	slots   []int32 // a value's number plus 1, or 0
}

// head is the start of a plain value, filled up with zeros. A string's has its length.
type head struct{ low, high uint64 }

// entry is a distinct value, and its place in the column.
type entry struct {
	head
	start, size int32
}

var (
	seed = maphash.MakeSeed()
	salt = head{maphash.String(seed, "low"), maphash.String(seed, "high")}
)

func (d *dictionary) len() int { return len(d.entries) }

// build reports false as soon as the column proves too varied for a dictionary to pay.
func (d *dictionary) build(c *column) bool {
	most, total := c.count/3, 0
	mask := 1<<bits.Len(uint(2*most)) - 1
	d.entries, d.indexes = d.entries[:0], slices.Grow(d.indexes[:0], c.count)[:c.count]
	d.slots = slices.Grow(d.slots[:0], mask+1)[:mask+1]
	clear(d.slots)
	c.values = slices.Grow(c.values, headBytes)
	values, start := c.values[:len(c.values)+headBytes], 0
	for i := range d.indexes {
		size := c.size(values[start:])
		h := headOf(values[start:], size)
		var hash uint64
		if size <= headBytes {
			high, low := bits.Mul64(h.low^salt.low, h.high^salt.high)
			high, low = bits.Mul64(high^low, 0x9e3779b97f4a7c15)
			hash = high ^ low
		} else {
			hash = maphash.Bytes(seed, values[start:start+size])
		}
		slot := int(hash) & mask
		for ; d.slots[slot] != 0; slot = (slot + 1) & mask {
			e := &d.entries[d.slots[slot]-1]
			if e.head == h && (size <= headBytes || bytes.Equal(values[e.start:e.start+e.size], values[start:start+size])) {
				break
			}
		}
		if d.slots[slot] == 0 {
			if total += size; d.len() == most || total > maxDictionaryBytes {
				return false
			}
			d.entries = append(d.entries, entry{h, int32(start), int32(size)})
			d.slots[slot] = int32(d.len())
		}
		d.indexes[i], start = d.slots[slot]-1, start+size
	}
	d.values = d.values[:0]
	for _, e := range d.entries {
		d.values = append(d.values, values[e.start:e.start+e.size]...)
	}
	return c.count > 0
}

// headOf reads headBytes of b, whatever the value's size.
func headOf(b []byte, size int) head {
	return head{
		binary.LittleEndian.Uint64(b) & (1<<(8*uint(size)) - 1),
		binary.LittleEndian.Uint64(b[8:]) & (1<<(8*uint(max(size, 8)-8)) - 1),
	}
}
