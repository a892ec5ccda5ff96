package engine

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"iter"
)

// A table maps keys to states, and remembers which changed. It is not a Go map because a million
// keys must restore in a moment and cost the collector nothing: rows lie end to end in one slice
// without pointers, and a look-up touches one slot and one row.
//
// A row is: flags (1 byte), unused (1), key length (2), state length (4), room for the state (4),
// key, state, and padding to a multiple of rowAlign. The seed decides only where slots lie;
// nothing that leaves the table depends on it.
type table struct {
	seed    maphash.Seed
	slots   []slot // open addressing; the length is a power of two
	rows    []byte
	changed []rowID
	indexed int // slots in use, those of deleted rows included
	keys    int
	size    int  // bytes of the keys and states that exist
	garbage int  // bytes of moved and deleted rows
	pending int  // about the bytes of the changed rows
	warmed  byte // keeps the compiler from dropping the loads of warm

	shared *Committed // if there is one, slots and rows change only under its lock
}

type slot struct {
	hash uint32
	row  rowID // 0 if the slot is free
}

// A rowID is one more than a row's offset in units of rowAlign, which reaches 64 GiB.
type rowID uint32

const (
	rowAlign  = 16
	rowHeader = 12
	minSlots  = 8
	spareRoom = 128 // a state that shrinks far below its room moves, so that the room can be freed

	rowChanged = 1 << 0
	rowDeleted = 1 << 1
	rowMoved   = 1 << 2 // the key has a later row
)

type row []byte

func (r row) keyLen() int   { return int(binary.LittleEndian.Uint16(r[2:])) }
func (r row) stateLen() int { return int(binary.LittleEndian.Uint32(r[4:])) }
func (r row) room() int     { return int(binary.LittleEndian.Uint32(r[8:])) }
func (r row) span() int     { return rowHeader + r.keyLen() + r.room() }
func (r row) key() []byte   { return r[rowHeader : rowHeader+r.keyLen()] }

// state is nil for a deleted row.
func (r row) state() []byte {
	if r[0]&rowDeleted != 0 {
		return nil
	}
	return r[rowHeader+r.keyLen():][:r.stateLen()]
}

func newTable() table { return table{seed: maphash.MakeSeed(), slots: make([]slot, minSlots)} }

func (t *table) row(id rowID) row { return t.rows[int(id-1)*rowAlign:] }

// find returns the key's slot, or the free one that it would take, and its state or nil.
// Both are valid until the table next changes.
func (t *table) find(key []byte) (*slot, []byte) { return t.findHashed(t.hash(key), key) }

func (t *table) hash(key []byte) uint32 { return uint32(maphash.Bytes(t.seed, key)) }

func (t *table) findHashed(hash uint32, key []byte) (*slot, []byte) {
	mask := uint32(len(t.slots) - 1)
	for i := hash & mask; ; i = (i + 1) & mask {
		s := &t.slots[i]
		if s.row == 0 {
			s.hash = hash
			return s, nil
		}
		if s.hash == hash {
			if r := t.row(s.row); bytes.Equal(r.key(), key) {
				return s, r.state()
			}
		}
	}
}

// warmAtOnce is about as many loads as a core can have in flight.
const warmAtOnce = 32

// warm draws the slots and rows of some keys into the cache. A worker's tables are mostly not there,
// and these loads wait together, where those of find would each wait alone.
func (t *table) warm(keys [][]byte) (hashes [warmAtOnce]uint32) {
	for i, key := range keys {
		hashes[i] = t.hash(key)
	}
	var ids [warmAtOnce]rowID
	for i := range keys {
		ids[i] = t.slots[hashes[i]&uint32(len(t.slots)-1)].row
	}
	var sum byte
	for _, id := range ids[:len(keys)] {
		if id != 0 {
			sum += t.row(id)[rowHeader]
		}
	}
	t.warmed = sum
	return hashes
}

// put stores a state, which is never empty, in the slot that find gave for the key.
// Nil deletes the key. With track, the key counts as changed.
func (t *table) put(s *slot, key, state []byte, track bool) {
	if c := t.shared; c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		if s.row == 0 && state != nil {
			c.remember(key, nil)
		} else if s.row != 0 && t.row(s.row)[0]&rowChanged == 0 {
			c.remember(key, t.row(s.row).state())
		}
	}
	if s.row == 0 {
		if state == nil {
			return
		}
		s.row = t.addRow(key, len(state))
		t.indexed++
	}
	r := t.row(s.row)
	if r[0] == rowChanged && len(state) == r.stateLen() { // as with most records of a busy key
		copy(r[rowHeader+len(key):], state)
		return
	}
	if r[0]&rowDeleted == 0 {
		t.keys, t.size, t.garbage = t.keys-1, t.size-len(key)-r.stateLen(), t.garbage+r.span()
	}
	if len(state) > r.room() || state != nil && r.room() > 8*len(state)+spareRoom {
		r[0] |= rowMoved
		s.row = t.addRow(key, len(state)+len(state)/2)
		r = t.row(s.row)
	}
	if state == nil {
		r[0] |= rowDeleted
	} else {
		r[0] &^= rowDeleted
		binary.LittleEndian.PutUint32(r[4:], uint32(len(state)))
		copy(r[rowHeader+len(key):], state)
		t.keys, t.size, t.garbage = t.keys+1, t.size+len(key)+len(state), t.garbage-r.span()
	}
	if track && r[0]&rowChanged == 0 {
		r[0] |= rowChanged
		t.changed = append(t.changed, s.row)
		t.pending += len(key) + len(state)
	}
	if t.indexed*3 > len(t.slots)*2 {
		t.reindex(2 * len(t.slots))
	}
}

// extend appends to the state of a key that has one, in place while its row has room.
func (t *table) extend(s *slot, key, more []byte) {
	r := t.row(s.row)
	state := r[rowHeader+len(key):][:r.stateLen():r.room()]
	t.put(s, key, append(state, more...), true)
}

func (t *table) usage() usage { return usage{t.keys, t.size + 2*t.keys, t.pending} }

// addRow appends a deleted row with room for a state of at least that length.
func (t *table) addRow(key []byte, stateLen int) rowID {
	const slack = 4 // counters and sums grow by a few bytes
	at, span := len(t.rows), (rowHeader+len(key)+stateLen+slack+rowAlign-1)/rowAlign*rowAlign
	t.rows = append(t.rows, make([]byte, span)...)
	r := t.rows[at:]
	r[0] = rowDeleted
	binary.LittleEndian.PutUint16(r[2:], uint16(len(key)))
	binary.LittleEndian.PutUint32(r[8:], uint32(span-rowHeader-len(key)))
	copy(r[rowHeader:], key)
	t.garbage += span
	return rowID(at/rowAlign + 1)
}

// reserve makes room for so many keys in all.
func (t *table) reserve(keys int) {
	n := len(t.slots)
	for keys*3 > n*2 {
		n *= 2
	}
	if n > len(t.slots) {
		t.reindex(n)
	}
}

func (t *table) reindex(n int) {
	old, mask := t.slots, uint32(n-1)
	t.slots = make([]slot, n)
	for _, s := range old {
		if s.row == 0 {
			continue
		}
		i := s.hash & mask
		for t.slots[i].row != 0 {
			i = (i + 1) & mask
		}
		t.slots[i] = s
	}
}

// live yields the row of every key that exists.
func (t *table) live() iter.Seq[row] {
	return func(yield func(row) bool) {
		for r := row(t.rows); len(r) > 0; r = r[r.span():] {
			if r[0]&(rowDeleted|rowMoved) == 0 && !yield(r) {
				return
			}
		}
	}
}

// changes yields the row of every changed key, deleted ones too.
func (t *table) changes() iter.Seq[row] {
	return func(yield func(row) bool) {
		for _, id := range t.changed {
			if r := t.row(id); r[0]&rowMoved == 0 && !yield(r) {
				return
			}
		}
	}
}

// settle forgets which keys changed, and gives memory back once most of it holds nothing.
func (t *table) settle() {
	if c := t.shared; c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.seal()
	}
	for _, id := range t.changed {
		t.row(id)[0] &^= rowChanged
	}
	t.changed, t.pending = t.changed[:0], 0
	if t.garbage*2 <= len(t.rows) {
		return
	}
	fresh := newTable()
	fresh.reserve(t.keys)
	for r := range t.live() {
		s, _ := fresh.find(r.key())
		fresh.put(s, r.key(), r.state(), false)
	}
	fresh.shared = t.shared
	*t = fresh
}
