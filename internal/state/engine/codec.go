package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/versioned"
	"github.com/millrace/millrace/partition"
)

// A delta and a snapshot have one layout; a snapshot is the delta from nothing. Numbers are
// varints, and byte strings begin with their length.
//
//	version, kind, group
//	from version 2, a bit for each optional section that follows the timers
//	the scheme that the keys were grouped by: partitioner, key type, number of groups
//	counts, in the order of Counts.fields
//	the guard's tally: records seen, number of drops, then each drop's distance back
//	number of timers, then for each: key, name, 1 and its time in Unix nanoseconds, or 0 if cancelled
//	number of keys that the group has
//	to the end, for each key: key, state (empty if deleted)
//	CRC-32 of all that, in 4 little-endian bytes
const (
	version = 2

	kindDelta, kindSnapshot = 0, 1

	// The optional sections. An entry that has none is of version 1.
	sectionEventTime = 1 << 0
	allSections      = sectionEventTime
)

// Errors of stored bytes. Each calls for a halt.
var (
	ErrDamaged = errors.New("keyed state is damaged")
	ErrNewer   = errors.New("keyed state was written by a newer Millrace")
)

// Delta appends what has changed since the last delta or snapshot, and counts it as committed.
// If storing it fails, the group must be dropped and restored.
func (g *Group) Delta(dst []byte) []byte { return g.encode(dst, kindDelta, g.table.changes()) }

// Snapshot is Delta with everything in it: nothing stored before it is needed any more.
func (g *Group) Snapshot(dst []byte) []byte {
	const header = 256
	return g.encode(slices.Grow(dst, g.Size()+header), kindSnapshot, g.table.live())
}

func (g *Group) sections() (sections uint64) {
	if g.engine.time.Watermark {
		sections |= sectionEventTime
	}
	return sections
}

func (g *Group) encode(dst []byte, kind byte, rows iter.Seq[row]) []byte {
	start, sections := len(dst), g.sections()
	if dst = binary.AppendUvarint(append(dst, 1, kind), uint64(g.index)); sections != 0 {
		dst[start] = version
		dst = binary.AppendUvarint(dst, sections)
	}
	scheme := g.engine.scheme
	dst = varint.AppendBytes(varint.AppendBytes(dst, string(scheme.Partitioner)), string(scheme.KeyType))
	dst = binary.AppendUvarint(dst, uint64(scheme.Groups))
	for _, n := range g.counts.fields() {
		dst = binary.AppendUvarint(dst, *n)
	}
	dst = appendTally(dst, g.tally)
	dst = g.timers.encode(dst, kind == kindSnapshot, g.tallyNote()...)
	if sections&sectionEventTime != 0 {
		dst = g.appendEventTime(dst, kind == kindSnapshot)
	}
	dst = binary.AppendUvarint(dst, uint64(g.table.keys))
	for r := range rows {
		dst = varint.AppendBytes(varint.AppendBytes(dst, r.key()), r.state())
	}
	g.table.settle()
	g.fired, g.dirty = 0, false
	return binary.LittleEndian.AppendUint32(dst, crc32.ChecksumIEEE(dst[start:]))
}

// tallyMark starts the key of the note that holds Counts.Tally. It is not UTF-8, so no key starts so.
const tallyMark = "\xff"

// tallyNote stores the tally as a cancelled timer, which the first release passes over: an empty
// message must not keep a pipeline from that release, as a section would.
func (g *Group) tallyNote() []timerID {
	if g.counts.Tally == (record.Tally{}) {
		return nil
	}
	return []timerID{{key: string(AppendCounts([]byte(tallyMark), g.counts.Tally))}}
}

func (g *Group) readTallyNote(key string) {
	if counts, ok := strings.CutPrefix(key, tallyMark); ok {
		r := varint.NewReader([]byte(counts))
		g.counts.Tally = ReadCounts(&r)
	}
}

// AppendCounts appends the number of a tally's counts, and then each.
func AppendCounts(dst []byte, t record.Tally) []byte {
	dst = append(dst, byte(len(t.Fields())))
	for _, n := range t.Fields() {
		dst = binary.AppendUvarint(dst, uint64(*n))
	}
	return dst
}

// ReadCounts is the inverse of AppendCounts. It passes over counts that it does not know.
func ReadCounts(r *varint.Reader) (t record.Tally) {
	fields := t.Fields()
	for i := range r.Count() {
		if n := r.Uint(); i < len(fields) {
			*fields[i] = int64(n)
		}
	}
	return t
}

func appendTally(dst []byte, t guard.Tally) []byte {
	drops := t.Recent()
	dst = binary.AppendUvarint(binary.AppendUvarint(dst, t.Seen), uint64(len(drops)))
	for _, at := range drops {
		dst = binary.AppendUvarint(dst, t.Seen-at)
	}
	return dst
}

// Restore applies a snapshot, or the next delta. It keeps no reference to data.
// After an error the group must be dropped.
func (g *Group) Restore(data []byte) error {
	if len(data) <= crc32.Size {
		return fmt.Errorf("%w: an entry of group %d has only %d bytes", ErrDamaged, g.index, len(data))
	}
	if err := versioned.Check(int(data[0]), version); versioned.IsNewer(err) {
		return fmt.Errorf("%w: group %d: %w", ErrNewer, g.index, err)
	}
	body, sum := data[:len(data)-crc32.Size], data[len(data)-crc32.Size:]
	if crc32.ChecksumIEEE(body) != binary.LittleEndian.Uint32(sum) {
		return fmt.Errorf("%w: an entry of group %d fails its checksum", ErrDamaged, g.index)
	}
	r := varint.NewReader(body)
	v, kind, index := r.Uint(), r.Uint(), r.Uint()
	var sections uint64
	if v > 1 {
		sections = r.Uint()
	}
	if v == 0 || sections&^allSections != 0 || kind > kindSnapshot || index != uint64(g.index) {
		return fmt.Errorf("%w: group %d was given an entry of version %d, kind %d, group %d", ErrDamaged, g.index, v, kind, index)
	}
	stored := partition.Scheme{Partitioner: partition.Partitioner(r.Bytes()), KeyType: partition.KeyType(r.Bytes()), Groups: int(r.Uint())}
	if stored != g.engine.scheme {
		return fmt.Errorf("%w: group %d was built under %v, and the guard has %v", ErrDamaged, g.index, stored, g.engine.scheme)
	}
	if kind == kindSnapshot {
		*g = *g.engine.NewGroup(g.index)
	}
	for _, n := range g.counts.fields() {
		*n = r.Uint()
	}
	g.tally = readTally(&r)
	g.readTallyNote(g.timers.restore(&r))
	if sections&sectionEventTime != 0 {
		g.readEventTime(&r)
	}
	keys := g.readStates(&r)
	if !r.Done() {
		return fmt.Errorf("%w: an entry of group %d cannot be read", ErrDamaged, g.index)
	}
	if keys != uint64(g.table.keys) {
		return fmt.Errorf("%w: group %d should have %d keys and has %d, so an earlier entry is missing", ErrDamaged, g.index, keys, g.table.keys)
	}
	return nil
}

func readTally(r *varint.Reader) guard.Tally {
	t := guard.Tally{Seen: r.Uint()}
	for range r.Count() {
		t.Drops = append(t.Drops, t.Seen-r.Uint())
	}
	return t
}

// readStates returns the number of keys that the group should then have.
func (g *Group) readStates(r *varint.Reader) uint64 {
	keys := r.Uint()
	g.table.reserve(int(min(keys, uint64(len(r.Rest())))))
	for len(r.Rest()) > 0 {
		key, state := readKey(r), r.Bytes()
		if len(state) == 0 {
			state = nil
		}
		slot, _ := g.table.find(key)
		g.table.put(slot, key, state, false)
	}
	g.table.settle()
	return keys
}

func readKey(r *varint.Reader) []byte {
	key := r.Bytes()
	if len(key) > keying.MaxKeySize {
		r.Fail()
		return nil
	}
	return key
}
