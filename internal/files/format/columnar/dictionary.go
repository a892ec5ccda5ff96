package columnar

import (
	"bytes"
	"hash/maphash"
	"math/bits"
	"slices"
)

// maxDictionaryBytes is what readers expect to hold for one column.
const maxDictionaryBytes = 2 << 20

// dictionary numbers a column's distinct values in order of appearance. It is a
// table of its own, since a map would allocate each key.
type dictionary struct {
	values  []byte  // in plain encoding
	ends    []int32 // of each, after a first 0
	indexes []int32 // one for each of the column's values
	slots   []int32 // a value's number plus 1, or 0
}

var seed = maphash.MakeSeed()

func (d *dictionary) len() int { return len(d.ends) - 1 }

// build reports false as soon as the column proves too varied for a dictionary to pay.
func (d *dictionary) build(c *column) bool {
	most := c.count / 3
	size := 1 << bits.Len(uint(2*most))
	d.values, d.ends, d.indexes = d.values[:0], append(d.ends[:0], 0), d.indexes[:0]
	d.slots = slices.Grow(d.slots[:0], size)[:size]
	clear(d.slots)
	for rest := c.values; len(rest) > 0; {
		value := rest[:c.size(rest)]
		rest = rest[len(value):]
		slot := int(maphash.Bytes(seed, value)) & (size - 1)
		for n := d.slots[slot]; n != 0 && !bytes.Equal(d.values[d.ends[n-1]:d.ends[n]], value); n = d.slots[slot] {
			slot = (slot + 1) & (size - 1)
		}
		if d.slots[slot] == 0 {
			if d.len() == most || len(d.values)+len(value) > maxDictionaryBytes {
				return false
			}
			d.values = append(d.values, value...)
			d.ends = append(d.ends, int32(len(d.values)))
			d.slots[slot] = int32(d.len())
		}
		d.indexes = append(d.indexes, d.slots[slot]-1)
	}
	return c.count > 0
}
