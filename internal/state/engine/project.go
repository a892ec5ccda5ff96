package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/state/watermark"
)

// Projects reports whether [Engine.Project] can stand in for the record. That takes aggregates
// which refuse nothing on account of their state, since a dead letter needs the record whole.
func (e *Engine) Projects() bool {
	return e.aggregates != nil && !e.aggregates.Grows() && e.time.Windows.Gap == 0
}

// Project is Route for an engine that [Engine.Projects]. It also appends all that
// [Group.ApplyProjected] needs of the record: the key, any time, and the values, checked and parsed.
// On an error it returns dst as it was.
func (e *Engine) Project(dst []byte, r *record.Record, clock *watermark.Generator) (out []byte, group int, err error) {
	key, group, err := e.program.Key(r)
	if err != nil {
		return dst, 0, err
	}
	if out = varint.AppendBytes(dst, key); e.time.Watermark {
		at, err := e.observe(clock)
		if err == nil && clock != nil {
			err = e.checkTime(at, clock.Watermark)
		}
		if err != nil {
			return dst, 0, err
		}
		out = binary.AppendVarint(out, int64(at))
	}
	if out, err = e.aggregates.Read(out, e.program.Fields()); err != nil {
		return dst, 0, err
	}
	return out, group, nil
}

// ApplyProjected consumes what [Engine.Project] made of one record of this group.
// The group must have been given the watermark before it. Its only error is [ErrDamaged].
func (g *Group) ApplyProjected(projection []byte) error {
	r := varint.NewReader(projection)
	key, at := r.Bytes(), watermark.Time(0)
	if g.windows != nil {
		at = watermark.Time(r.Int())
	}
	if r.Failed() || len(key) > keying.MaxKeySize || g.engine.aggregates == nil {
		return fmt.Errorf("%w: a shuffled record of group %d cannot be read", ErrDamaged, g.index)
	}
	if belongs := keying.Group(key, g.engine.scheme); belongs != g.index {
		return fmt.Errorf("%w: key %q belongs to group %d but was shuffled to group %d", ErrDamaged, key, belongs, g.index)
	}
	switch err := g.update(key, at, r.Rest()); {
	case err == nil:
	case errors.Is(err, ErrLate):
		// The shuffle leaves those out, unless a gap took the events that moved its predecessor's watermark.
		data := append(g.engine.appendKey([]byte(`{"key":`), key), '}')
		_ = g.refuse(&record.Record{Msg: &record.Message{}, Data: data}, key, err)
	default:
		return fmt.Errorf("%w: group %d cannot take a shuffled record of key %q: %w", ErrDamaged, g.index, key, err)
	}
	g.tally.Aligned()
	g.counts.Records++
	g.dirty = true
	return nil
}

// A Digest is the projections of all of one message's records. Making it is most of the stage's work
// and needs no state, so it can be done ahead, on any core. A message with a record that needs more, such as
// a dead letter, has none, and is taken record by record: a digest only ever gives what that would.
type Digest struct {
	// Records counts them all, with those that Tally has as skipped.
	Records int64
	Tally   record.Tally

	data  []byte
	items []digestItem
}

type digestItem struct {
	start, end uint32 // in data
	group      int32
}

// Digests reports whether [Engine.DigestAll] is of any use. A group that has its own watermark
// must look at it between any two records.
func (e *Engine) Digests() bool { return e.Projects() && (e.shuffled || !e.time.Watermark) }

// Twin returns an engine that reads records as e does, for another goroutine. Any goroutine may call it.
func (e *Engine) Twin() (*Engine, error) { return NewReader(e.config) }

// DigestAll returns a digest for each of n messages. Those that have none have no Records.
func (e *Engine) DigestAll(n int, message func(int) *record.Message) []Digest {
	digests := make([]Digest, n)
	data, items := e.digest.data[:0], e.digest.items[:0]
messages:
	for i := range digests {
		var d Digest
		first := len(items)
		for r := range e.program.Records(message(i)) {
			if d.Records++; !d.Tally.Count(r) {
				continue
			}
			out, group, err := e.Project(data, r, nil)
			if err != nil || len(out) > maxDigestBytes {
				items = items[:first]
				continue messages
			}
			data, items = out, append(items, digestItem{uint32(len(data)), uint32(len(out)), int32(group)})
		}
		d.items = items[first:]
		digests[i] = d
	}
	// Batches vary in size, so they are built in scratch and take only the memory that they need.
	e.digest.data, e.digest.items = data, items
	data, items = slices.Clone(data), slices.Clone(items)
	for i := range digests {
		d := &digests[i]
		d.data, d.items, items = data, items[:len(d.items)], items[len(d.items):]
	}
	return digests
}

// maxDigestBytes bounds what is made ahead of one batch, however far its messages expand.
const maxDigestBytes = 4 << 20

// All yields the group and the projection of each record that is not skipped.
func (d *Digest) All() iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for _, item := range d.items {
			if !yield(int(item.group), d.data[item.start:item.end]) {
				return
			}
		}
	}
}

// time returns the event time in a projection that has one.
func (d *Digest) time(i int) watermark.Time {
	r := varint.NewReader(d.data[d.items[i].start:])
	r.Bytes()
	return watermark.Time(r.Int())
}

// Timely reports whether none of a digest's records would be late, were a clock told of each in turn.
func (e *Engine) Timely(d *Digest, clock watermark.Generator) bool {
	if e.Step() > 0 {
		for i := range d.items {
			if e.Pass(d, i, &clock); e.checkTime(d.time(i), clock.Watermark) != nil {
				return false
			}
		}
	}
	return true
}

// Pass tells a clock of the record that [Digest.All] yields at an index.
func (e *Engine) Pass(d *Digest, i int, clock *watermark.Generator) {
	if e.time.Watermark && !e.time.Bounded {
		clock.Event(d.time(i), watermark.Span(e.time.Lateness))
	}
}

// Takes reports whether [Group.ApplyDigest] can stand in for [Group.Apply] with each of a message's
// records. This is the guard's check: all of them must belong to the group.
func (g *Group) Takes(d *Digest, arrived int) bool {
	for i := range d.items {
		if int(d.items[i].group) != g.index {
			return false
		}
	}
	return d.Records > 0 && arrived == g.index
}

// ApplyDigest consumes a message that the group [Group.Takes]. Its only error is [ErrDamaged].
// Unlike any other method, it may be called for different groups at once.
func (g *Group) ApplyDigest(d *Digest) (err error) {
	var keys, operands [warmAtOnce][]byte
	scratch := g.scratch
	for some := range slices.Chunk(d.items, warmAtOnce) {
		for i, item := range some {
			r := varint.NewReader(d.data[item.start:item.end])
			keys[i], operands[i] = r.Bytes(), r.Rest()
		}
		hashes := g.table.warm(keys[:len(some)])
		for i := range some {
			if scratch, err = g.engine.foldAlone(&g.table, hashes[i], keys[i], operands[i], scratch); err != nil {
				return err
			}
		}
	}
	n := uint64(len(d.items))
	g.scratch = scratch
	g.tally.Seen, g.counts.Records, g.counts.Applied = g.tally.Seen+n, g.counts.Records+n, g.counts.Applied+n
	if g.dirty = true; d.Tally != (record.Tally{}) {
		g.counts.Tally.Add(d.Tally)
	}
	return nil
}
