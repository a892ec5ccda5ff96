package engine

import (
	"encoding/binary"
	"fmt"

	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/state/varint"
)

// Combines reports whether a [Combiner] can stand in for a run of projections. With a watermark
// it cannot, since windows close between them.
func (e *Engine) Combines() bool { return e.Projects() && !e.time.Watermark }

// A Combiner folds one group's projections into a partial state for each key, so that the shuffle
// writes a key once in a round, however many records it has. Each combiner may be used by a goroutine of its own.
type Combiner struct {
	engine  *Engine
	table   table
	records uint64
	scratch []byte
}

// mostGarbage is the bytes of moved rows that a combiner may keep however little it holds.
const mostGarbage = 16 << 10

// NewCombiner returns an empty combiner of an engine that [Engine.Combines].
func (e *Engine) NewCombiner() *Combiner { return &Combiner{engine: e, table: newTable()} }

// Add folds in what [Engine.Project] made of a record. Its only error is [ErrDamaged].
func (c *Combiner) Add(projection []byte) (err error) {
	r := varint.NewReader(projection)
	key := r.Bytes()
	c.records++
	c.scratch, err = c.engine.foldAlone(&c.table, c.table.hash(key), key, r.Rest(), c.scratch)
	// States that change their size leave rows behind, which Size does not count, and a round may last long.
	if t := &c.table; t.garbage > mostGarbage && t.garbage*2 > len(t.rows) {
		t.settle()
	}
	return err
}

// Records returns how many have been added.
func (c *Combiner) Records() int { return int(c.records) }

// Keys returns how many keys those had.
func (c *Combiner) Keys() int { return c.table.keys }

// Size returns about the bytes that Append adds.
func (c *Combiner) Size() int { return c.table.usage().size }

// Append appends the number of records, and then each key and its state.
func (c *Combiner) Append(dst []byte) []byte {
	dst = binary.AppendUvarint(dst, c.records)
	for r := range c.table.live() {
		dst = varint.AppendBytes(varint.AppendBytes(dst, r.key()), r.state())
	}
	return dst
}

// Reset empties the combiner, and keeps its memory.
func (c *Combiner) Reset() {
	t := &c.table
	clear(t.slots)
	c.table, c.records = table{seed: t.seed, slots: t.slots, rows: t.rows[:0], changed: t.changed[:0]}, 0
}

// ApplyCombined consumes what a [Combiner] made of some records of this group, and returns their
// number. Its only error is [ErrDamaged], after which the group must be dropped.
func (g *Group) ApplyCombined(combined []byte) (records int, err error) {
	e, r := g.engine, varint.NewReader(combined)
	n := r.Uint()
	for !r.Done() {
		key, state := readKey(&r), r.Bytes()
		if r.Failed() || len(state) == 0 || !e.Combines() {
			return 0, fmt.Errorf("%w: the shuffled states of group %d cannot be read", ErrDamaged, g.index)
		}
		if belongs := keying.Group(key, e.scheme); belongs != g.index {
			return 0, fmt.Errorf("%w: key %q belongs to group %d but was shuffled to group %d", ErrDamaged, key, belongs, g.index)
		}
		slot, old := g.table.find(key)
		if old != nil {
			if state, err = e.merge([][]byte{old, state}); err != nil {
				return 0, err
			}
		}
		g.table.put(slot, key, state, true)
	}
	g.tally.Seen += n
	g.counts.Records, g.counts.Applied, g.dirty = g.counts.Records+n, g.counts.Applied+n, true
	return int(n), nil
}
