package writer

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
)

const (
	otherCause = "other"

	// A busy destination's rows are compressed as they come, and then take a
	// fraction of the memory. That is done this much at a time, since each
	// compressor pushes the last one's tables out of the processor's cache.
	busyFile    = 1 << 20
	compressors = 16 // for one bundle
)

// group is the records of one destination and window.
type group struct {
	destination string
	window      commit.Window
	open        []*file  // one for each shard that has had a record
	one         [1]*file // the room of open, while one is enough
	turn        int      // which of them takes the next
	closed      []*file
}

// sorter deals a bundle's records out to files, in memory. What it does
// depends on the records alone, so every attempt makes the same files.
type sorter struct {
	spec       *spec.Spec
	format     *format.Format
	encoder    *format.Encoder
	program    *program.Program
	letters    deadletter.Keeper
	pool       *chunkPool
	firstShard int

	tally   record.Tally
	byKey   map[string]*group
	groups  []*group
	open    []*file // but for the spilled ones
	spilled []*file // open or closed, in the order in which spills have their rows
	dead    *file
	deads   []*file // the closed ones
	files   int     // ever opened
	closed  int
	memory  int64 // of the open and the spilled files
	busy    int   // open files with a compressor

	key, row []byte
}

func newSorter(s *spec.Spec, f *format.Format, pool *chunkPool, bundle int64) (*sorter, error) {
	p, encoder, err := s.FilesProgram(f)
	return &sorter{
		spec: s, format: f, program: p, encoder: encoder, letters: s.Letters(deadletter.Files), pool: pool, byKey: map[string]*group{},
		// Were it always shard 0, small bundles would fill only the first few.
		firstShard: int(bundle % int64(max(s.Shards, 1))),
	}, err
}

// add puts the record in its file, or among the dead letters.
func (s *sorter) add(r *record.Record) error {
	if !s.tally.Count(r) {
		return nil
	}
	t, err := s.read(r)
	if err != nil {
		return s.addDeadLetter(s.letters.New(r, err.Error()))
	}
	g := s.groupAt(commit.MillisOf(t))
	if g.turn == len(g.open) {
		g.open = append(g.open, nil)
	}
	f := g.open[g.turn]
	if f == nil {
		f = s.newFile()
		f.group, f.slot, g.open[g.turn] = g, g.turn, f
		if s.spec.Shards > 0 {
			f.Shard = new((s.firstShard + g.turn) % s.spec.Shards)
		}
	}
	if g.turn++; g.turn >= s.spec.Shards {
		g.turn = 0
	}
	f.Records++
	s.memory += f.rows.addRow(s.row)
	switch {
	case f.spilled+f.rows.size < busyFile:
		return nil
	case f.spilled > 0:
		s.close(f) // it will have to fit in memory
		return nil
	case f.compressor != nil:
	case s.busy < compressors && s.format.Streams():
		s.busy++
	default:
		return nil
	}
	before := f.memory()
	err = f.compress(s.format)
	s.memory += f.memory() - before
	return err
}

// read leaves the record's destination in s.key and its row in s.row, and
// returns its event time. An error is the reason for a dead letter.
func (s *sorter) read(r *record.Record) (t time.Time, err error) {
	if s.key, t, err = s.program.Place(s.key[:0], r); err != nil {
		return t, err
	}
	if s.row, err = s.encoder.Append(s.row[:0]); err != nil && s.spec.Columns == "" {
		err = fmt.Errorf("%w; set its type with --columns", err)
	}
	return t, err
}

// groupAt returns the group of the destination in s.key at an event time.
func (s *sorter) groupAt(t commit.Millis) *group {
	length, start := len(s.key), commit.Millis(0)
	if s.spec.Windowed() {
		start = t.WindowStart(s.spec.Window)
		s.key = binary.LittleEndian.AppendUint64(s.key, uint64(start))
	}
	g := s.byKey[string(s.key)]
	if g == nil {
		key := string(s.key)
		g = &group{destination: key[:length], window: commit.Window{Start: start, Latest: t}}
		g.open, s.byKey[key], s.groups = g.one[:0], g, append(s.groups, g)
	}
	g.window.Latest = max(g.window.Latest, t)
	return g
}

func (s *sorter) addDeadLetter(d deadletter.Letter) error {
	line, err := d.MarshalJSON()
	if err != nil {
		return fmt.Errorf("encoding the dead letter of sequence %d: %w", d.Seq, err)
	}
	if s.dead == nil {
		s.dead = s.newFile()
		s.dead.causes = map[string]int64{}
	}
	cause := d.Cause()
	if s.dead.causes[cause] == 0 && len(s.dead.causes) >= commit.MaxCauses-1 {
		cause = otherCause
	}
	s.dead.causes[cause]++
	s.dead.Records++
	s.memory += s.dead.rows.addRow(append(line, '\n'))
	if f := s.dead; f.spilled > 0 && f.spilled+f.rows.size >= busyFile {
		s.close(f)
	}
	return nil
}

func (s *sorter) newFile() *file {
	f := &file{rows: buffer{pool: s.pool}, body: buffer{pool: s.pool}}
	s.open = append(s.open, f)
	s.files++
	return f
}

// closeDownTo closes files that hold at least so much until no more than the given
// memory is in use, and returns them. The largest go first, so that a rare destination
// is not split because of a busy one.
func (s *sorter) closeDownTo(memory, least int64) []*file {
	slices.SortStableFunc(s.open, func(a, b *file) int { return cmp.Compare(b.memory(), a.memory()) })
	n := 0
	for ; n < len(s.open) && s.memory > memory && s.open[n].memory() >= least; n++ {
		s.memory -= s.open[n].memory()
		s.close(s.open[n])
	}
	closed := s.open[:n:n]
	s.open = s.open[n:]
	return closed
}

// close gives a file its index, and the next record of its kind another file.
func (s *sorter) close(f *file) {
	if f.index, s.closed = s.closed, s.closed+1; f.compressor != nil {
		s.busy--
	}
	if g := f.group; g != nil {
		g.open[f.slot], g.closed = nil, append(g.closed, f)
	} else if s.deads = append(s.deads, f); f == s.dead {
		s.dead = nil
	}
}

// spill returns all the files that have rows, which the caller is to take out of memory.
// None may have a compressor.
func (s *sorter) spill() []*file {
	for _, f := range s.open {
		f.place, s.spilled = len(s.spilled), append(s.spilled, f)
	}
	s.open, s.memory = nil, 0
	return s.spilled
}

// closeSpilled closes the files that have rows in spills, and returns them in their order.
func (s *sorter) closeSpilled() []*file {
	files := s.spilled
	for _, f := range files {
		if s.memory -= f.memory(); f == s.dead || f.group != nil && f.group.open[f.slot] == f {
			s.close(f)
		}
	}
	s.spilled = nil
	return files
}

// results describes the closed files, once they are stored.
func (s *sorter) results() []commit.FileResult {
	results := make([]commit.FileResult, 0, len(s.groups)+len(s.deads))
	for _, g := range s.groups {
		r := commit.FileResult{Destination: g.destination}
		if s.spec.Windowed() {
			r.Window = &g.window
		}
		for _, f := range g.closed {
			r.Files = append(r.Files, f.File)
		}
		results = append(results, r)
	}
	// Each has a message of its own, since its causes take room.
	for _, f := range s.deads {
		results = append(results, commit.FileResult{DeadLetters: []commit.DeadLetterFile{{File: f.File, Causes: f.causes, Settled: f.settled}}})
	}
	return results
}
