package shuffle

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/internal/state/wire"
)

// A sample is an event. Its times are in seconds.
type sample struct{ key, at, stored, value int }

// A result is a window's row.
type result struct {
	Key                               string
	Start                             time.Time `json:"window_start"`
	End                               time.Time `json:"window_end"`
	Count, Sum, First, Last, Distinct int
}

func seconds(n int) time.Time { return time.Unix(int64(n), 0).UTC() }

// judge picks the events of one source that are not late, by the rules in docs/windows.md.
func judge(s *spec.Spec, events []sample) (onTime []sample) {
	length, slide := int(s.AggregateWindow.Seconds()), int(cmp.Or(s.AggregateSlide, s.AggregateWindow).Seconds())
	gap, lateness := int(s.SessionGap.Seconds()), int(s.Lateness.Seconds())
	mark, floors := -1<<40, map[int]int{}
	for i, e := range events {
		if i > 0 && mark > -1<<40 {
			mark += max(0, e.stored-events[i-1].stored-1)
		}
		if e.at <= e.stored+60 && !s.Batch {
			mark = max(mark, e.at-lateness)
		}
		late := length > 0 && e.at-e.at%slide+length <= mark
		if gap > 0 {
			joins, remembered, floor := false, false, floors[e.key]
			for _, r := range sessionsOf(onTime, e.key, gap) {
				start, end := r[0].at, r[len(r)-1].at+gap
				if remembered = end+gap > mark; end <= mark {
					floor = max(floor, end)
				}
				joins = joins || end > mark && e.at < end && e.at+gap > start
			}
			if !remembered {
				floor = mark - gap + 1
			}
			if late = e.at < floor || !joins && e.at+gap <= mark; !late {
				floors[e.key] = floor
			}
		}
		if !late {
			e.stored = mark // from here on, the watermark that it met
			onTime = append(onTime, e)
		}
	}
	return onTime
}

func sessionsOf(events []sample, key, gap int) (sessions [][]sample) {
	events = slices.DeleteFunc(slices.Clone(events), func(e sample) bool { return e.key != key })
	slices.SortStableFunc(events, func(a, b sample) int { return a.at - b.at })
	for i, e := range events {
		if i == 0 || e.at-events[i-1].at >= gap {
			sessions = append(sessions, nil)
		}
		sessions[len(sessions)-1] = append(sessions[len(sessions)-1], e)
	}
	return sessions
}

// expect computes the rows of the events that judge has picked.
func expect(s *spec.Spec, onTime []sample) (rows []result) {
	add := func(events []sample, start, end int) {
		slices.SortStableFunc(events, func(a, b sample) int { return a.at - b.at })
		r := result{Key: fmt.Sprint(events[0].key), Start: seconds(start), End: seconds(end), First: events[0].value}
		values := map[int]bool{}
		for _, e := range events {
			r.Count, r.Sum, r.Last, values[e.value] = r.Count+1, r.Sum+e.value, e.value, true
		}
		if s.Has(spec.DistinctCounts) {
			r.Distinct = len(values)
		}
		rows = append(rows, r)
	}
	if gap := int(s.SessionGap.Seconds()); gap > 0 {
		for key := range sampleKeys {
			for _, session := range sessionsOf(onTime, key, gap) {
				add(session, session[0].at, session[len(session)-1].at+gap)
			}
		}
		return rows
	}
	length, slide := int(s.AggregateWindow.Seconds()), int(cmp.Or(s.AggregateSlide, s.AggregateWindow).Seconds())
	windows := map[[2]int][]sample{}
	for _, e := range onTime {
		for start := e.at - e.at%slide; start+length > max(e.at, e.stored); start -= slide {
			windows[[2]int{e.key, start}] = append(windows[[2]int{e.key, start}], e)
		}
	}
	for id := range maps.Keys(windows) {
		add(windows[id], id[1], id[1]+length)
	}
	return rows
}

const sampleKeys, sampleGroups = 4, 3

// A stage is a keyed stage in memory, whose parts commit and restart at random.
type stage struct {
	*rapid.T
	spec   *spec.Spec
	engine *engine.Engine
	groups [sampleGroups]*engine.Group
	logs   [sampleGroups][][]byte
	rows   []result
}

func (s *stage) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *stage) commit(index int) {
	g := s.groups[index]
	outbox, err := g.TakeOutbox()
	s.must(err)
	for _, output := range outbox.Outputs {
		var r result
		s.must(json.Unmarshal(output, &r))
		s.rows = append(s.rows, r)
	}
	if rapid.Bool().Draw(s.T, "snapshot") {
		s.logs[index] = [][]byte{g.Snapshot(nil)}
	} else {
		s.logs[index] = append(s.logs[index], g.Delta(nil))
	}
	if rapid.Bool().Draw(s.T, "restart") {
		s.groups[index] = s.engine.NewGroup(index)
		for _, entry := range s.logs[index] {
			s.must(s.groups[index].Restore(entry))
		}
		if fresh := s.groups[index]; fresh.Size() != g.Size() || fresh.Deadline() != g.Deadline() {
			s.Fatalf("restored: size %d and deadline %d, want %d and %d", fresh.Size(), fresh.Deadline(), g.Size(), g.Deadline())
		}
	}
}

func (s *stage) apply(index int, data []byte) {
	g := s.groups[index]
	pack, err := wire.OpenPack(data)
	s.must(err)
	if pack.Combined != nil {
		_, err := g.ApplyCombined(pack.Combined)
		s.must(err)
	}
	s.must(pack.Each(func(r *record.Record, projected []byte) bool {
		if r == nil {
			s.must(g.ApplyProjected(projected))
		} else {
			s.must(g.Apply(r, index))
		}
		return true
	}, func(to watermark.Time) bool {
		s.must(g.Advance(to))
		return true
	}))
	if rapid.Bool().Draw(s.T, "commit") {
		s.commit(index)
	}
}

// shuffle takes the source through routers that crash within their rounds, and returns the late count.
func (s *stage) shuffle(source []record.Message) int64 {
	var positions [sampleGroups]uint64
	var through uint64
	var totals checkpoint
	for crashes := 0; through < uint64(len(source)); crashes++ {
		r := newRouter(s.engine, positions[:], totals)
		if s.engine.Combines() {
			r.combining.least = rapid.IntRange(0, 60).Draw(s.T, "least combined")
		}
		for crashed := false; !crashed && through < uint64(len(source)); {
			end := rapid.Uint64Range(through+1, uint64(len(source))).Draw(s.T, "end")
			for i := through; i < end; i++ {
				s.must(r.route(&source[i], drawDigest(s.T, s.engine, &source[i])))
			}
			if end < uint64(len(source)) && rapid.Bool().Draw(s.T, "tick") {
				r.clock.Tick(watermark.Of(source[end].Time))
			}
			for group, g := range s.groups {
				r.deadlines[group] = deadline{g.Deadline(), positions[group]}
			}
			next, err := r.cut(end)
			s.must(err)
			crashed = crashes < 5 && rapid.Bool().Draw(s.T, "crash")
			for i, group := range next.groups {
				if !crashed || rapid.Bool().Draw(s.T, "landed") {
					positions[group] = end
					s.apply(group, next.packs[i])
				}
			}
			if crashed {
				continue
			}
			through, totals = end, next.totals
			for group, g := range s.groups {
				if g.Deadline() <= r.watermark() && positions[group] <= end {
					s.Fatalf("group %d still waits for %d, and the watermark is %d", group, g.Deadline(), r.watermark())
				}
			}
		}
	}
	return totals.Late
}

// drawDigest gives a message's digest, or not: the result must be the same.
func drawDigest(t *rapid.T, e *engine.Engine, m *record.Message) *engine.Digest {
	if e.Digests() && rapid.Bool().Draw(t, "digested") {
		if d := &e.DigestAll(1, func(int) *record.Message { return m })[0]; d.Records > 0 {
			return d
		}
	}
	return nil
}

func drawSpec(t *rapid.T) *spec.Spec {
	some := func(label string, least, most int) time.Duration {
		return time.Duration(rapid.IntRange(least, most).Draw(t, label)) * time.Second
	}
	s := &spec.Spec{Name: "test", Batch: rapid.IntRange(0, 9).Draw(t, "batch") == 0}
	s.Key, s.KeyGroups, s.Time, s.Lateness, s.SkipShuffle = "k", sampleGroups, "at", some("lateness", 0, 6), rapid.Bool().Draw(t, "skip")
	s.Aggregate = "count, sum(v) as sum, first(v) as first, last(v) as last"
	if rapid.Bool().Draw(t, "distinct") {
		s.Aggregate += ", count(distinct v) as distinct"
	}
	switch rapid.IntRange(0, 2).Draw(t, "kind") {
	case 0:
		s.AggregateWindow = some("window", 1, 9)
	case 1:
		s.AggregateSlide = some("slide", 1, 4)
		s.AggregateWindow = s.AggregateSlide * time.Duration(rapid.IntRange(2, 5).Draw(t, "slides"))
	default:
		s.SessionGap = some("gap", 1, 6)
	}
	if err := s.Normalize(); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestWindowsAgreeWithAPlainOracleInAnyOrderBatchingAndRestart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &stage{T: t, spec: drawSpec(t)}
		var err error
		s.engine, err = engine.NewReader(engine.ConfigOf(s.spec))
		s.must(err)
		for index := range s.groups {
			s.groups[index] = s.engine.NewGroup(index)
		}
		var source []record.Message
		var seen [sampleGroups][]sample // by each watermark
		stored := 1000
		for seq := range rapid.IntRange(1, 60).Draw(t, "events") {
			stored += rapid.SampledFrom([]int{0, 0, 0, 1, 1, 2, 7}).Draw(t, "pause")
			delay := rapid.OneOf(rapid.IntRange(-2, 12), rapid.IntRange(0, 4), rapid.SampledFrom([]int{-5000, 0, 1, 2, 40})).Draw(t, "delay")
			e := sample{rapid.IntRange(0, sampleKeys-1).Draw(t, "key"), stored - delay, stored, rapid.IntRange(0, 5).Draw(t, "value")}
			source = append(source, record.Message{
				Seq: uint64(seq + 1), Time: seconds(stored),
				Data: fmt.Appendf(nil, `{"k":%d,"at":%q,"v":%d}`, e.key, seconds(e.at).Format(time.RFC3339), e.value),
			})
			group := 0
			if s.spec.SkipShuffle {
				group = s.spec.Scheme().GroupOfBytes(fmt.Append(nil, e.key))
				if rapid.Bool().Draw(t, "tick") {
					s.groups[group].Tick(seconds(stored))
				}
				s.must(s.groups[group].Apply(&record.Record{Msg: &source[seq], Data: source[seq].Data}, group))
				if rapid.Bool().Draw(t, "commit") {
					s.commit(group)
				}
			}
			seen[group] = append(seen[group], e)
		}
		var late int64
		if !s.spec.SkipShuffle {
			late = s.shuffle(source)
		}
		var onTime []sample
		for index := range s.groups {
			if err := s.groups[index].Advance(watermark.End); err != nil && !errors.Is(err, engine.ErrFull) {
				t.Fatal(err)
			}
			s.commit(index)
			if g := s.groups[index]; g.Keys() != 0 || g.Size() != 0 {
				t.Fatalf("group %d has ended with %d states in %d bytes", index, g.Keys(), g.Size())
			}
			late, onTime = late+int64(s.groups[index].Late()), append(onTime, judge(s.spec, seen[index])...)
		}
		want := expect(s.spec, onTime)
		slices.SortFunc(want, func(a, b result) int { return cmp.Or(cmp.Compare(a.Key, b.Key), a.End.Compare(b.End)) })
		slices.SortStableFunc(s.rows, func(a, b result) int { return cmp.Compare(a.Key, b.Key) }) // each key's are in order
		if !slices.Equal(s.rows, want) || late != int64(len(source)-len(onTime)) {
			t.Fatalf("%d late and the rows\n%v\nwant %d and\n%v", late, s.rows, len(source)-len(onTime), want)
		}
	})
}

// Were the entry to move the log on, a group that had finished before it would look as if it had lost records.
func TestARoundOfTheWatermarkAloneMovesNoLogOn(t *testing.T) {
	s := &spec.Spec{Name: "test", Keyed: spec.Keyed{Key: "k", Handler: "h", KeyGroups: 1}}
	if err := s.Normalize(); err != nil {
		t.Fatal(err)
	}
	e, err := engine.NewReader(engine.ConfigOf(s))
	if err != nil {
		t.Fatal(err)
	}
	r := newRouter(e, []uint64{3}, checkpoint{Clock: &watermark.Generator{Watermark: 100}})
	_, _ = r.cut(9)
	r.deadlines[0].at = 100
	if got, err := r.cut(9); err != nil || !slices.Equal(got.positions, []uint64{3}) {
		t.Errorf("the entries are at %v, want one at 3", got.positions)
	}
}
