package shuffle

import (
	"errors"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/internal/state/wire"
)

const (
	// shuffleEntry, for each key group, is the size at which the shuffle writes
	// what it has routed, within leastShuffleRound and mostShuffleRound. It holds
	// two rounds: one being filled and one being written.
	shuffleEntry      = 32 << 10
	leastShuffleRound = 4 << 20
	mostShuffleRound  = 16 << 20
)

// messageOverhead is about what NATS stores for an entry besides its data.
const messageOverhead = 400

// A router sorts the source's records into rounds. It does no I/O.
type router struct {
	engine    *engine.Engine
	project   bool
	clock     watermark.Generator
	deadlines []deadline // by group

	bins []bin
	// unkeyed is the next entry of the shuffle's dead-letter log, which holds
	// those up to the sequence unkeyedAt already.
	unkeyed   []byte
	unkeyedAt uint64

	totals     checkpoint
	size       int    // of the round being filled
	through    uint64 // of the last round
	sinceSweep int    // bytes
	// tight says that NATS is short of room: rounds are small, and sweep often.
	tight bool

	combining combining
	projected []byte
}

// A bin is the next entry of one group's log.
type bin struct {
	pack     wire.Packer
	combiner *engine.Combiner // of the records before those in pack, if any
	position uint64           // of the log, once the last round has been written
	filled   bool
	recent   bool // it has had an entry since the last sweep

	stamped    watermark.Time // the latest watermark that it has been given
	lastRecord uint64         // the source sequence of its latest record, or one after
}

// A round is the entries that take every log to one source sequence.
type round struct {
	through   uint64
	groups    []int
	packs     [][]byte // of the groups
	positions []uint64 // of their entries
	unkeyed   []byte
	totals    checkpoint
	size      int
}

func newRouter(e *engine.Engine, positions []uint64, totals checkpoint) router {
	r := router{
		engine: e, project: e.Projects(), totals: totals, clock: watermark.NewGenerator(),
		bins: make([]bin, len(positions)), deadlines: make([]deadline, len(positions)),
	}
	if totals.Clock != nil {
		r.clock = *totals.Clock
	}
	for group, position := range positions {
		r.bins[group].stamped, r.bins[group].lastRecord, r.deadlines[group].at = watermark.None, position, watermark.End
		r.resume(group, position)
	}
	return r
}

// checkpoint returns the totals so far.
func (r *router) checkpoint() checkpoint {
	totals := r.totals
	if r.engine.Step() > 0 {
		totals.Clock = new(r.clock)
	}
	return totals
}

// resume tells the router where a group's log stands.
func (r *router) resume(group int, position uint64) {
	r.bins[group].position = position
	r.bins[group].pack.Start(position)
}

// route adds a message's records to the round, but for those that a predecessor
// has written. It counts those too, since the checkpoint does not.
func (r *router) route(m *record.Message, d *engine.Digest) error {
	if err := m.Check(); err != nil {
		return control.Haltf(control.NewerBuild, "shuffling the source: %w", err)
	}
	if r.engine.Stored(&r.clock, m); d != nil && r.engine.Timely(d, r.clock) {
		r.routeDigest(m.Seq, d)
		return nil
	}
	for rec := range r.engine.Records(m) {
		if r.totals.Records++; !r.totals.Count(rec) {
			continue
		}
		group, reason := r.groupOf(rec)
		if reason != nil {
			if errors.Is(reason, engine.ErrLate) {
				r.totals.Late++
			}
			if err := r.deadLetter(rec, reason.Error()); err != nil {
				return err
			}
			continue
		}
		if r.project {
			rec = nil
		}
		r.add(group, m.Seq, rec, r.projected)
	}
	return nil
}

func (r *router) routeDigest(seq uint64, d *engine.Digest) {
	r.totals.Records += d.Records
	if d.Tally != (record.Tally{}) {
		r.totals.Add(d.Tally)
	}
	i := 0
	for group, projected := range d.All() {
		r.engine.Pass(d, i, &r.clock)
		r.add(group, seq, nil, projected)
		i++
	}
}

// add puts a record in its group's next entry: whole, or else projected.
func (r *router) add(group int, seq uint64, whole *record.Record, projected []byte) {
	l := &r.bins[group]
	if seq <= l.position {
		return
	}
	before := len(l.pack.Bytes())
	r.stamp(l)
	if l.filled, l.lastRecord = true, seq; whole == nil {
		l.pack.AddProjected(projected)
	} else {
		l.pack.AddRecord(whole)
	}
	r.size += len(l.pack.Bytes()) - before
	r.combining.note(l, before)
}

func (r *router) groupOf(rec *record.Record) (group int, reason error) {
	if !r.project {
		return r.engine.Route(rec, &r.clock)
	}
	r.projected, group, reason = r.engine.Project(r.projected[:0], rec, &r.clock)
	return group, reason
}

func (r *router) deadLetter(rec *record.Record, reason string) (err error) {
	if r.totals.DeadLetters++; rec.Msg.Seq <= r.unkeyedAt {
		return nil
	}
	r.size -= len(r.unkeyed)
	r.unkeyed, err = wire.AppendDeadLetter(r.unkeyed, r.engine.Letter(rec, reason))
	r.size += len(r.unkeyed)
	return err
}

// full reports whether the round should take no more. A round costs an append
// for each group, so more groups get larger rounds.
func (r *router) full() bool {
	return r.tight && r.size >= source.TightBytes || r.size >= min(max(len(r.bins)*shuffleEntry, leastShuffleRound), mostShuffleRound)
}

// cut ends the round at a source sequence. Now and then it sweeps: groups that
// have been idle get an empty entry, so that their workers' positions, behind
// which the stream is trimmed, move on.
func (r *router) cut(through uint64) (round, error) {
	if err := r.fold(); err != nil {
		return round{}, err
	}
	next := round{through: through, unkeyed: r.unkeyed, totals: r.checkpoint(), size: r.size}
	r.sinceSweep += r.size
	sweep := r.sinceSweep >= max(wire.ShuffleSweep, 8*messageOverhead*len(r.bins)) ||
		r.tight && r.sinceSweep >= max(source.TightBytes, 2*messageOverhead*len(r.bins))
	if sweep {
		r.sinceSweep = 0
	}
	for group := range r.bins {
		l := &r.bins[group]
		if l.filled || r.owes(group, through) {
			r.stamp(l)
		}
		if l.filled || sweep && !l.recent && l.position < through {
			entry, err := r.entry(l)
			if err != nil {
				return round{}, err
			}
			next.groups, next.packs = append(next.groups, group), append(next.packs, entry)
			r.sinceSweep += messageOverhead
			// A round that only carries the watermark moves no log on: a group may have finished without it.
			if through > r.through {
				l.position = through
			}
			next.positions = append(next.positions, l.position)
			r.resume(group, l.position)
		}
		l.filled, l.recent = false, !sweep && (l.recent || l.filled)
	}
	r.unkeyed, r.size, r.through = nil, 0, through
	r.combining.endRound()
	return next, nil
}
