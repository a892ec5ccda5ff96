package engine_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/keyed"
)

// alarmClock emits from a timer of each kind for each event.
type alarmClock struct{}

func (alarmClock) Handle(c *keyed.Context, n *int, e event.Event) error {
	*n++
	c.SetTimer(fmt.Sprint("stored", *n), c.Now().Add(3*time.Second))
	c.SetEventTimer(fmt.Sprint("event", *n), c.Watermark().Add(7*time.Second))
	c.Emit([]any{c.Key(), *n, e.Sequence})
	return nil
}

func (alarmClock) HandleTimer(c *keyed.Context, _ *int, name string) error {
	c.Emit([]any{c.Key(), name, c.Now()})
	return nil
}

// regroupedRun applies the same events, and changes the number of groups as often as it is given.
// A group hears of the watermark only with a record, so the groups that are mixed stand far apart.
func regroupedRun(t *testing.T, s spec.Spec, exported bool, sizes ...int) (results []string) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var e *engine.Engine
	var groups []*engine.Group
	drain := func(g *engine.Group) {
		outbox, err := g.TakeOutbox()
		must(err)
		for _, output := range outbox.Outputs {
			results = append(results, string(output))
		}
		for _, letter := range outbox.DeadLetters {
			results = append(results, "dead "+string(letter.Data))
		}
	}
	const events = 1200
	random, clock, start := rand.New(rand.NewPCG(1, 2)), watermark.NewGenerator(), time.Unix(1e9, 0).UTC()
	for i := range events {
		if i%(events/len(sizes)) == 0 {
			s.Name, s.Key, s.Time, s.Lateness, s.KeyGroups = "p", "k", "t", 2*time.Second, sizes[i*len(sizes)/events]
			must(s.Normalize())
			config := engine.ConfigOf(&s)
			config.Handler = handler.Ref(keyed.Define("h", alarmClock{}))
			next, err := engine.New(config)
			must(err)
			summary := engine.NewSummary()
			for _, g := range groups {
				drain(g)
				summary.Add(g)
			}
			if exported {
				summary, err = engine.ReadSummary(summary.Append(nil))
				must(err)
			}
			r := next.Regroup(cmp.Or(e, next), summary, exported, 0, s.KeyGroups)
			for _, g := range groups {
				if exported {
					batch := g.AppendKeys(nil)
					if len(batch) == 0 {
						continue
					}
					g, err = e.ReadKeys(batch)
					must(err)
				}
				must(r.Take(g))
			}
			e, groups = next, nil
			for index, g := range r.Groups {
				drain(g)
				groups = append(groups, e.NewGroup(index))
				must(groups[index].Restore(g.Snapshot(nil)))
			}
		}
		now := start.Add(time.Duration(i) * 100 * time.Millisecond)
		at := now.Add(-time.Duration(random.IntN(9000)) * time.Millisecond).Format(time.RFC3339Nano)
		m := &record.Message{Seq: uint64(i + 1), Time: now, Data: fmt.Appendf(nil, `{"k":"k%d","t":%q,"v":%d}`, random.IntN(60), at, random.IntN(5))}
		e.Stored(&clock, m)
		for r := range e.Records(m) {
			index, err := e.Route(r, &clock)
			must(err)
			must(groups[index].Advance(clock.Watermark))
			must(groups[index].Apply(r, index))
		}
	}
	var counts engine.Counts
	for _, g := range groups {
		must(g.Fire(start.Add(time.Hour)))
		must(g.Advance(watermark.End))
		drain(g)
		counts.Add(g.Counts())
	}
	slices.Sort(results)
	return append(results, fmt.Sprint(counts))
}

func TestRegroupingChangesNoResult(t *testing.T) {
	t.Parallel()
	aggregates := spec.Keyed{Aggregate: "count,sum(v),count(distinct v),last(v)"}
	for name, s := range map[string]spec.Spec{
		"tumbling": {Keyed: aggregates, KeyedOutput: spec.KeyedOutput{AggregateWindow: 4 * time.Second}},
		"hopping":  {Keyed: aggregates, KeyedOutput: spec.KeyedOutput{AggregateWindow: 6 * time.Second, AggregateSlide: time.Second}},
		"sessions": {Keyed: aggregates, KeyedOutput: spec.KeyedOutput{SessionGap: 3 * time.Second}},
		"timers":   {Keyed: spec.Keyed{Handler: "h"}},
	} {
		want := regroupedRun(t, s, false, 8)
		for _, exported := range []bool{false, true} {
			got := regroupedRun(t, s, exported, 8, 64, 64, 5, 40, 1)
			if !slices.Equal(want, got) || len(want) < 500 {
				t.Errorf("%s: regrouped (exported: %t), there are %d results that end with %s; want %d that end with %s", name, exported, len(got), got[len(got)-1], len(want), want[len(want)-1])
			}
		}
	}
}

func TestAnExportKeepsTheWatermarkOfEachSubject(t *testing.T) {
	t.Parallel()
	c := config("count", 2)
	c.Time, c.EventTime = "t", engine.EventTime{Watermark: true, PerGroup: true, Windows: engine.Windows{Length: time.Hour, Slide: time.Hour}}
	e, summary := newEngine(t, c), engine.NewSummary()
	var groups []*engine.Group
	for i, at := range []string{"1969-01-01T01:30:00Z", "1969-01-01T09:30:00Z"} {
		groups = append(groups, e.NewGroup(i))
		must(t, groups[i].Apply(recordOf(`{"k":%q,"t":%q}`, keyIn(c.Scheme, i, 0), at), i))
		summary.Add(groups[i])
	}
	summary, err := engine.ReadSummary(summary.Append(nil))
	must(t, err)
	r := e.Regroup(e, summary, true, 0, 2)
	for _, g := range slices.Backward(groups) {
		batch, err := e.ReadKeys(g.AppendKeys(nil))
		must(t, err)
		must(t, r.Take(batch))
	}
	equal(t, list(t, r.Groups...), list(t, groups...))
	equal(t, r.Groups[0].Watermark(), groups[0].Watermark())
}
