package wire

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/assignment"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/state/watermark"
)

// A report of version 1 has 13 columns. One of version 2 says how many it has, and a reader takes
// those that it lacks for zero.
const reportVersion, firstColumns = 2, 13

// A Report is the value of a worker's lease.
type Report struct {
	Member  assignment.Member // without its groups
	Groups  []GroupReport
	Waiting string // why a group is held up, if one is
	Stuck   []Stuck
}

// Stuck is a call that holds its group up.
type Stuck struct {
	Group int    `json:"group"`
	ID    uint64 `json:"-"`    // of its engine.Site
	Call  string `json:"call"` // names the key, and the event or the timer
}

// A GroupReport describes a commit whose outbox has been relayed. It stays true
// whoever owns the group by the time it is read.
type GroupReport struct {
	Group      int
	Generation int
	Commit     uint64 // sequence in the state stream; of two reports the greater is the newer
	Input      uint64 // the sequence wholly applied, in the stream that workers read
	Source     uint64 // the same in the source
	Finished   bool
	Keys       int
	Counts     engine.Counts
	Settled    uint64 // the letters of the log of replays that are wholly applied

	// Event time: the group's watermark, the one that it waits for, and its late records.
	Watermark, Deadline watermark.Time
	Late                uint64
}

// Encode returns the report as a lease's value. Each number is stored as its
// difference from the group before's. Groups are alike, so even the greatest
// number of them fits one message.
func (r *Report) Encode() []byte {
	b, columns := []byte{1}, firstColumns
	for i := range r.Groups {
		for this := r.Groups[i].row(); slices.ContainsFunc(this[columns:], func(n uint64) bool { return n != 0 }); {
			columns++
		}
	}
	if columns > firstColumns {
		b = []byte{reportVersion, byte(columns)}
	}
	b = varint.AppendBytes(varint.AppendBytes(b, r.Member.ID), r.Member.Name)
	b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(r.Member.Parallelism)), uint64(r.Member.Index))
	b = binary.AppendUvarint(varint.AppendBytes(b, r.Waiting), uint64(len(r.Groups)))
	var before row
	for i := range r.Groups {
		this := r.Groups[i].row()
		for column := range columns {
			b = binary.AppendVarint(b, int64(this[column]-before[column]))
		}
		before = this
	}
	// The tallies follow all that the first release reads, which leaves the version as it is.
	for i := range r.Groups {
		if t := r.Groups[i].Counts.Tally; t != (record.Tally{}) {
			b = engine.AppendCounts(binary.AppendUvarint(b, uint64(i)), t)
		}
	}
	// So do the stuck calls, each under the place after the last group's.
	for _, s := range r.Stuck {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(len(r.Groups))), uint64(s.Group))
		b = varint.AppendBytes(binary.AppendUvarint(b, s.ID), s.Call)
	}
	return b
}

// DecodeReport reads a lease's value.
func DecodeReport(value []byte) (r Report, err error) {
	d, err := Open(value, reportVersion)
	if err == nil {
		columns := firstColumns
		if value[0] > 1 {
			columns = int(min(d.Uint(), math.MaxUint8))
		}
		r.Member = assignment.Member{ID: string(d.Bytes()), Name: string(d.Bytes()), Parallelism: int(d.Uint()), Index: int(d.Uint())}
		r.Waiting = string(d.Bytes())
		var this row
		for n := d.Count(); n > 0 && !d.Failed(); n-- {
			for column := range columns {
				if difference := uint64(d.Int()); column < len(this) {
					this[column] += difference
				}
			}
			r.Groups = append(r.Groups, this.report())
		}
		for len(d.Rest()) > 0 {
			if i := d.Uint(); i < uint64(len(r.Groups)) {
				r.Groups[i].Counts.Tally = engine.ReadCounts(&d)
			} else if i == uint64(len(r.Groups)) {
				r.Stuck = append(r.Stuck, Stuck{int(d.Uint()), d.Uint(), string(d.Bytes())})
			} else {
				d.Fail()
			}
		}
		err = Err(&d)
	}
	if err != nil {
		return Report{}, fmt.Errorf("reading a keyed worker's report: %w", err)
	}
	return r, nil
}

// A row is a GroupReport's fields in their stored order.
type row [18]uint64

func (g *GroupReport) row() row {
	var finished uint64
	if g.Finished {
		finished = 1
	}
	c := g.Counts
	return row{
		uint64(g.Group), g.Commit, g.Input, g.Source, finished, uint64(g.Keys),
		c.Records, c.Applied, c.DeadLetters, c.Misaligned, c.Dropped, c.Outputs, c.Timers,
		uint64(g.Watermark - watermark.None), uint64(watermark.End - g.Deadline), g.Late, g.Settled, uint64(g.Generation),
	}
}

func (r *row) report() GroupReport {
	return GroupReport{
		Group: int(r[0]), Commit: r[1], Input: r[2], Source: r[3], Finished: r[4] == 1, Keys: int(r[5]),
		Counts:    engine.Counts{Records: r[6], Applied: r[7], DeadLetters: r[8], Misaligned: r[9], Dropped: r[10], Outputs: r[11], Timers: r[12]},
		Watermark: watermark.None + watermark.Time(r[13]), Deadline: watermark.End - watermark.Time(r[14]), Late: r[15], Settled: r[16], Generation: int(r[17]),
	}
}
