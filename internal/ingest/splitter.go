package ingest

import (
	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
)

// chunkBytes is how much input is split by key group at a time when
// publishers partition.
const chunkBytes = 8 << 20

// splitter partitions records for a pipeline that skips the shuffle. It holds a
// chunk of them, and gives it to a packer one key group after the other.
type splitter struct {
	packer  *packer
	program *program.Program
	current record.Record

	data   []byte
	groups [][]held
	count  int64
}

// held is a record whose bytes are in splitter.data.
type held struct {
	start, end, line int
	index            int64
	rejected         string
}

const heldSize = 48

func newSplitter(s spec.Spec, p *packer) (*splitter, error) {
	keys, err := s.KeyProgram()
	if err != nil {
		return nil, err
	}
	pack := &p.packs[0]
	return &splitter{
		packer: p, program: keys, groups: make([][]held, s.KeyGroups),
		current: record.Record{Msg: &record.Message{Header: pack.Header()}, Text: pack.Text},
	}, nil
}

// groupOf is 0 for a record with no usable key; that group's worker dead-letters it.
func (s *splitter) groupOf(rec input.Record) int {
	s.current.Data, s.current.Rejected = rec.Data, rec.Rejected
	group, _, _ := s.program.Group(&s.current)
	return group
}

func (s *splitter) add(rec input.Record) {
	group, start := s.groupOf(rec), len(s.data)
	s.data = append(s.data, rec.Data...)
	s.groups[group] = append(s.groups[group], held{start, len(s.data), rec.Line, s.packer.at.records + s.count, rec.Rejected})
	s.count++
	// A chunk that was begun by another publisher keeps the length that it had.
	begun := s.packer.at.chunk
	if s.count == begun || begun == 0 && int64(len(s.data))+s.count*heldSize >= chunkBytes {
		s.flush()
	}
}

func (s *splitter) flush() {
	skip := s.packer.at.done
	s.packer.at.chunk = s.count
	for group, records := range s.groups {
		for _, h := range records {
			if skip--; skip < 0 {
				s.packer.addTo(group, h.index, input.Record{Data: s.data[h.start:h.end], Line: h.line, Rejected: h.rejected})
			}
		}
		// Room is kept only in proportion, or a hot key that moves would fill every group's.
		if s.groups[group] = records[:0]; cap(records) > 4*len(records) {
			s.groups[group] = nil
		}
	}
	s.data, s.count = s.data[:0], 0
	s.packer.flush()
}
