package engine

import (
	"bytes"
	"fmt"

	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/state/watermark"
)

// A Summary is what a pipeline's groups have that belongs to no key.
type Summary struct {
	Counts Counts
	Late   uint64
	Keys   int64
	// Clock is the furthest that any has come. An end does not count: what goes on from here has not ended.
	Clock watermark.Generator
	// Ended is the watermark that would have closed the windows which an end has, or watermark.None.
	Ended watermark.Time
	// Subjects has the clock of each subject of a source that its publishers have partitioned.
	Subjects []watermark.Generator
}

// NewSummary returns the Summary of no groups.
func NewSummary() Summary { return Summary{Clock: watermark.NewGenerator(), Ended: watermark.None} }

// Add adds the next group.
func (s *Summary) Add(g *Group) {
	s.Counts.Add(g.counts)
	s.Late, s.Keys, s.Clock.Stored = s.Late+g.late, s.Keys+int64(g.Keys()), max(s.Clock.Stored, g.clock.Stored)
	if g.clock.Watermark < watermark.End {
		s.Clock.Watermark = max(s.Clock.Watermark, g.clock.Watermark)
	}
	if s.Ended = max(s.Ended, g.ended); g.engine.time.PerGroup && g.engine.time.Watermark {
		s.Subjects = append(s.Subjects, g.clock)
	}
}

// Inherit gives a group counts that were kept elsewhere.
func (g *Group) Inherit(counts Counts, late uint64) {
	g.counts.Add(counts)
	g.late += late
}

// ResumeAt keeps the time up to now from counting as a quiet source's.
func (g *Group) ResumeAt(now watermark.Time) { g.clock.Stored = now }

// A Regrouping builds some of an engine's groups from all those of another, whose key groups,
// partitioner and aggregates may differ. Every key keeps its state, windows and timers.
//
// Groups that are mixed must agree on which windows have closed. So each old one is first taken to
// the furthest watermark of any, and the rows that this closes go into the new groups' outboxes.
type Regrouping struct {
	engine  *Engine
	first   int
	Groups  []*Group // from first on
	summary Summary
	inPlace bool // each group comes of the one with its number
	ownTime bool // each group has the keys that one had, and keeps the clock of its subject
	convert func(state []byte) ([]byte, error)
}

// Regroup starts the groups from first to before end. The summary is of all the old engine's groups.
// Batches says that it will take those of [Engine.ReadKeys] in their place.
func (e *Engine) Regroup(old *Engine, summary Summary, batches bool, first, end int) *Regrouping {
	same := e.scheme == old.scheme && e.shuffled == old.shuffled
	r := &Regrouping{engine: e, first: first, summary: summary, inPlace: same && !batches, ownTime: same && len(summary.Subjects) == e.scheme.Groups}
	if r.convert = func(state []byte) ([]byte, error) { return state, nil }; e.aggregates != nil {
		r.convert = e.aggregates.Converter(old.aggregates)
	}
	for index := first; index < end; index++ {
		g := e.NewGroup(index)
		if r.Groups = append(r.Groups, g); !r.inPlace {
			if g.startAt(summary.Clock); r.ownTime && summary.Subjects[index].Watermark < watermark.End {
				g.startAt(summary.Subjects[index])
			}
			g.takeShare(summary)
		}
	}
	return r
}

func (g *Group) startAt(clock watermark.Generator) {
	g.clock = clock
	if w, sliced := g.windows.(*slicedWindows); sliced {
		w.closed = max(clock.Watermark.Floor(w.slide), watermark.None)
	}
}

// takeShare gives a group an even part of the totals, which keeps their sums and shows no false skew.
func (g *Group) takeShare(s Summary) {
	groups, totals := uint64(g.engine.scheme.Groups), s.Counts.fields()
	for i, n := range g.counts.fields() {
		*n = (*totals[i] + groups - 1 - uint64(g.index)) / groups
	}
	if g.index == 0 {
		g.counts.Tally, g.late = s.Counts.Tally, s.Late
	}
}

// groupOf returns a key's new group, or nil if that is not among those being built.
func (r *Regrouping) groupOf(key []byte) *Group {
	if at := keying.Group(key, r.engine.scheme) - r.first; at >= 0 && at < len(r.Groups) {
		return r.Groups[at]
	}
	return nil
}

// Take moves what an old group has for the new ones, and uses that group up.
func (r *Regrouping) Take(old *Group) error {
	err := r.takeTime(old)
	if err == nil {
		err = r.takeRows(&old.table, func(g *Group, key, state []byte) {
			slot, _ := g.table.find(key)
			g.table.put(slot, key, state, false)
		})
	}
	if err == nil {
		err = r.takeWindows(old.windows)
	}
	if err != nil {
		return fmt.Errorf("%w: moving keys to their new groups: %w", ErrDamaged, err)
	}
	for _, t := range old.timers.queue {
		if g := r.groupOf([]byte(t.key)); g != nil {
			g.timers.set(t.timerID, t.at)
		}
	}
	for _, t := range old.alarms.queue {
		if g := r.groupOf([]byte(t.key)); g != nil {
			g.alarms.set(t.timerID, t.at)
		}
	}
	return nil
}

func (r *Regrouping) takeTime(old *Group) error {
	if at := old.index - r.first; r.inPlace && at >= 0 && at < len(r.Groups) {
		g := r.Groups[at]
		if g.counts, g.tally, g.late, g.clock = old.counts, old.tally, old.late, old.clock; old.clock.Watermark == watermark.End {
			g.startAt(r.summary.Clock)
		} else if w, sliced := g.windows.(*slicedWindows); sliced {
			w.closed = old.windows.(*slicedWindows).closed
		}
	}
	through := r.summary.Clock.Watermark
	if r.ownTime {
		through = min(old.clock.Watermark, through)
	}
	for !r.inPlace && old.windows != nil && old.windows.next() <= through {
		err := old.windows.closeNext(func(w window) (err error) {
			g := r.groupOf(w.key)
			if g == nil {
				return nil
			}
			if w.state, err = r.convert(w.state); err != nil {
				return err
			}
			return g.emitRow(w, false)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Regrouping) takeRows(t *table, put func(g *Group, key, state []byte)) error {
	for row := range t.live() {
		if g := r.groupOf(row.key()); g != nil {
			state, err := r.convert(row.state())
			if err != nil {
				return err
			}
			put(g, row.key(), state)
		}
	}
	return nil
}

func (r *Regrouping) takeWindows(store windowStore) error {
	switch old := store.(type) {
	case *slicedWindows:
		for _, start := range old.starts {
			err := r.takeRows(&old.byStart[start].table, func(g *Group, key, state []byte) {
				w := g.windows.(*slicedWindows)
				w.put(w.slice(start), key, state)
			})
			if err != nil {
				return err
			}
		}
	case *sessions:
		for key, had := range old.byKey {
			g := r.groupOf([]byte(key))
			if g == nil {
				continue
			}
			k := &keySessions{floor: had.floor}
			for _, o := range had.open {
				state, err := r.convert(o.state)
				if err != nil {
					return err
				}
				k.open, k.size = append(k.open, session{start: o.start, end: o.end, state: bytes.Clone(state)}), k.size+len(state)+sessionOverhead
			}
			g.windows.(*sessions).keep(key, k)
		}
	}
	return nil
}

// put stores or, with nil, deletes a key's state in a slice. Only a snapshot commits that.
func (w *slicedWindows) put(s *slice, key, state []byte) {
	w.used.add(s.usage(), -1)
	slot, _ := s.find(key)
	s.put(slot, key, state, false)
	w.used.add(s.usage(), 1)
}
