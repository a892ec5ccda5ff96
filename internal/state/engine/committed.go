package engine

import (
	"bytes"
	"hash/maphash"
	"sync"

	"github.com/millrace/millrace/internal/state/varint"
)

// Committed lets other goroutines read a group as of its last commit that has landed, while it goes
// on. It is no copy: it reads the group's own table, and keeps only what each key had before the
// changes that have yet to land. It does not cover windows.
type Committed struct {
	mu    sync.Mutex // held for every change of the table
	table *table     // nil once it is withdrawn
	seed  maphash.Seed
	seq   uint64
	// Sealed is for the changes of a commit that is on its way, and open for those since.
	sealed, open undo
}

// An undo has the state that each key had before its first change. It is written for every changed
// key and seldom read, so it is a list.
type undo struct {
	hashes  []uint32
	offsets []int
	data    []byte // each key and its state
}

// Share returns the group's committed state, which is all that it has now. Seq stands for the commit.
// The group may have only one commit on its way at a time.
func (g *Group) Share(seq uint64) *Committed {
	g.table.shared = &Committed{table: &g.table, seed: maphash.MakeSeed(), seq: seq}
	return g.table.shared
}

// Seq returns what was given for the last commit that has landed.
func (c *Committed) Seq() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seq
}

// Landed says that the group's last delta or snapshot is stored. A Seq that is not new changes nothing.
func (c *Committed) Landed(seq uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if seq > c.seq {
		c.seq, c.sealed = seq, undo{}
	}
}

// Withdraw ends all reading.
func (c *Committed) Withdraw() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.table = nil
}

// State returns a copy of a key's stored state, or nil. It reports false once c is withdrawn.
func (c *Committed) State(key []byte) (state []byte, ok bool) {
	hash := uint32(maphash.Bytes(c.seed, key))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.table == nil {
		return nil, false
	}
	if state, ok = c.sealed.find(hash, key); !ok {
		if state, ok = c.open.find(hash, key); !ok {
			state = c.table.get(key)
		}
	}
	if len(state) == 0 {
		return nil, true
	}
	return bytes.Clone(state), true
}

// remember is called, with the lock, before a row's first change since the last commit.
func (c *Committed) remember(key, state []byte) {
	u := &c.open
	u.hashes, u.offsets = append(u.hashes, uint32(maphash.Bytes(c.seed, key))), append(u.offsets, len(u.data))
	u.data = varint.AppendBytes(varint.AppendBytes(u.data, key), state)
}

// seal is called, with the lock, when the changes so far become a commit.
func (c *Committed) seal() { c.sealed, c.open = c.open, undo{} }

func (u *undo) find(hash uint32, key []byte) (state []byte, ok bool) {
	for i, h := range u.hashes {
		if h != hash {
			continue
		}
		if r := varint.NewReader(u.data[u.offsets[i]:]); bytes.Equal(r.Bytes(), key) {
			return r.Bytes(), true
		}
	}
	return nil, false
}

// get is find for a reader: it writes nothing.
func (t *table) get(key []byte) []byte {
	hash, mask := uint32(maphash.Bytes(t.seed, key)), uint32(len(t.slots)-1)
	for i := hash & mask; t.slots[i].row != 0; i = (i + 1) & mask {
		if s := t.slots[i]; s.hash == hash && bytes.Equal(t.row(s.row).key(), key) {
			return t.row(s.row).state()
		}
	}
	return nil
}
