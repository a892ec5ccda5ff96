package dedupe

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
	"github.com/millrace/millrace/internal/state/varint"
)

// A digest stands for a value under its key. With 128 bits of SHA-256, two of 2^40 values share one
// by a chance of 2^-49.
type digest [16]byte

// A memory is when each value was last seen, in microseconds of message time.
type memory struct {
	seen         map[digest]int64
	span         int64 // --dedupe-for
	now, sweptAt int64
}

// see reports whether the value was seen within the span, and notes that it has been now.
func (m *memory) see(d digest) bool {
	last, known := m.seen[d]
	m.seen[d] = m.now
	return known && m.now-last <= m.span
}

// advance moves on to a message's time, and now and then forgets what is too old to matter.
func (m *memory) advance(to int64) {
	const sweeps = 8 // in each span
	if m.now = max(m.now, to); m.now-m.sweptAt > m.span/sweeps {
		m.sweptAt = m.now
		maps.DeleteFunc(m.seen, func(_ digest, last int64) bool { return m.now-last > m.span })
	}
}

// A judge decides, in source order, which records are duplicates. It does no I/O.
type judge struct {
	memory
	program *program.Program
	keyed   bool

	verdicts source.Verdicts
	// sightings has, for each message with a value, its time less the one before, and its digests.
	sightings []byte
	sightedAt int64

	value, digests []byte // scratch
}

func newJudge(s *spec.Spec) (*judge, error) {
	c := s.Shaped()
	c.Key, c.Scheme, c.Fields, c.Lines = s.Key, s.Scheme(), []string{s.Dedupe}, s.Format == format.Text
	p, err := program.Compile(c)
	return &judge{memory: memory{seen: map[digest]int64{}, span: s.DedupeFor.Microseconds()}, program: p, keyed: s.Key != ""}, err
}

func (j *judge) message(m *record.Message) {
	j.advance(m.Time.UnixMicro())
	var duplicates record.Duplicates
	j.digests = j.digests[:0]
	for r := range j.program.Records(m) {
		d, ok := j.digest(r)
		if !ok {
			continue
		}
		if j.digests = append(j.digests, d[:]...); j.see(d) {
			duplicates = duplicates.Add(r)
		}
	}
	if len(duplicates) > 0 {
		j.verdicts = j.verdicts.Add(m.Seq, duplicates)
	}
	if len(j.digests) > 0 {
		j.sightings, j.sightedAt = varint.AppendBytes(binary.AppendVarint(j.sightings, j.now-j.sightedAt), j.digests), j.now
	}
}

// digest fails for a record that has no value, or no key: that is kept, or the stages' dead letter.
func (j *judge) digest(r *record.Record) (_ digest, ok bool) {
	if r.Skipped != 0 {
		return digest{}, false
	}
	var key []byte
	var err error
	if j.keyed {
		key, _, err = j.program.Key(r)
	} else {
		err = j.program.Read(r)
	}
	if err != nil {
		return digest{}, false
	}
	v := j.program.Fields().Value(0)
	text := v.Raw
	if v.Kind == record.String {
		text = v.Text(nil)
	}
	if v.Absent() || len(text) == 0 { // a blank cell is no ID
		return digest{}, false
	}
	j.value = append(varint.AppendBytes(j.value[:0], key), text...)
	sum := sha256.Sum256(j.value)
	return digest(sum[:len(digest{})]), true
}

// recall takes the sightings of a stored entry, and reports whether they were sound.
func (j *judge) recall(sightings []byte) bool {
	r, at := varint.NewReader(sightings), int64(0)
	for len(r.Rest()) > 0 {
		at += r.Int()
		j.advance(at)
		digests := r.Bytes()
		for ; len(digests) >= len(digest{}); digests = digests[len(digest{}):] {
			j.see(digest(digests))
		}
		if len(digests) > 0 {
			return false
		}
	}
	return r.Done()
}
