package engine

import (
	"encoding/binary"
	"fmt"

	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/state/watermark"
)

// State leaves a pipeline in a form that knows no key groups: batches of keys, which may be any keys,
// and one Summary. What holds them gives them a version and a checksum.

// noGroup is the index of a group that stands for a batch.
const noGroup = -1

// AppendKeys appends all the group's keys as a batch: their timers; if there is a watermark, the one
// that they have come to, their event-time timers and their windows; and their states.
// It appends nothing for a group that has none of these.
func (g *Group) AppendKeys(dst []byte) []byte {
	if g.Size() == 0 && g.Deadline() == watermark.End {
		return dst
	}
	if dst = g.timers.encode(dst, true); g.engine.time.Watermark {
		if dst = g.alarms.encode(binary.AppendVarint(dst, int64(g.clock.Watermark)), true); g.windows != nil {
			dst = g.windows.encode(dst, true)
		}
	}
	dst = binary.AppendUvarint(dst, uint64(g.table.keys))
	for r := range g.table.live() {
		dst = varint.AppendBytes(varint.AppendBytes(dst, r.key()), r.state())
	}
	return dst
}

// ReadKeys returns a batch as a group that is good only for [Regrouping.Take].
func (e *Engine) ReadKeys(batch []byte) (*Group, error) {
	g, r := e.NewGroup(noGroup), varint.NewReader(batch)
	if g.timers.restore(&r); e.time.Watermark {
		g.clock.Watermark = watermark.Time(r.Int())
		if g.alarms.restore(&r); g.windows != nil {
			g.windows.restore(&r)
		}
	}
	if keys := g.readStates(&r); !r.Done() || keys != uint64(g.table.keys) {
		return nil, fmt.Errorf("%w: a batch of keys cannot be read", ErrDamaged)
	}
	return g, nil
}

// Append appends the summary: the counts as a snapshot has them, the tally, the late records, the keys,
// the clock, where an end has left the windows, and the number of the subjects' clocks and each.
func (s *Summary) Append(dst []byte) []byte {
	for _, n := range s.Counts.fields() {
		dst = binary.AppendUvarint(dst, *n)
	}
	dst = binary.AppendUvarint(binary.AppendUvarint(AppendCounts(dst, s.Counts.Tally), s.Late), uint64(s.Keys))
	dst = binary.AppendVarint(appendClock(dst, s.Clock), int64(s.Ended))
	dst = binary.AppendUvarint(dst, uint64(len(s.Subjects)))
	for _, clock := range s.Subjects {
		dst = appendClock(dst, clock)
	}
	return dst
}

// ReadSummary is the inverse of [Summary.Append].
func ReadSummary(data []byte) (s Summary, err error) {
	r := varint.NewReader(data)
	for _, n := range s.Counts.fields() {
		*n = r.Uint()
	}
	s.Counts.Tally = ReadCounts(&r)
	s.Late, s.Keys, s.Clock, s.Ended = r.Uint(), int64(r.Uint()), readClock(&r), watermark.Time(r.Int())
	for range r.Count() {
		s.Subjects = append(s.Subjects, readClock(&r))
	}
	if !r.Done() {
		return s, fmt.Errorf("%w: the totals cannot be read", ErrDamaged)
	}
	return s, nil
}

func appendClock(dst []byte, c watermark.Generator) []byte {
	return binary.AppendVarint(binary.AppendVarint(dst, int64(c.Watermark)), int64(c.Stored))
}

func readClock(r *varint.Reader) watermark.Generator {
	return watermark.Generator{Watermark: watermark.Time(r.Int()), Stored: watermark.Time(r.Int())}
}
