package shuffle

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
)

func (s *stage) states() (lines []string, counts engine.Counts) {
	for entry, err := range engine.List(s.groups[:]) {
		s.must(err)
		lines = append(lines, string(entry.AppendJSON(nil)))
	}
	for _, g := range s.groups {
		counts.Add(g.Counts())
	}
	return lines, counts
}

func TestDigestsAndCombiningChangeNoState(t *testing.T) {
	totals := &spec.Spec{Name: "test"}
	totals.Key, totals.KeyGroups, totals.Aggregate = "k", sampleGroups, "count,count(v),sum(v),avg(v),min(v),max(v),first(v),last(v)"
	if err := totals.Normalize(); err != nil {
		t.Fatal(err)
	}
	values := []string{"1", "1.0", "1.00", "-2.5", "null", `"7"`, `"ten"`, "9223372036854775807", "-9223372036854775807", "1e-25"}
	rapid.Check(t, func(t *rapid.T) {
		e, err := engine.NewReader(engine.ConfigOf(totals))
		if err != nil {
			t.Fatal(err)
		}
		plain, shuffled := &stage{T: t, engine: e}, &stage{T: t, engine: e}
		for index := range sampleGroups {
			plain.groups[index], shuffled.groups[index] = e.NewGroup(index), e.NewGroup(index)
		}
		source := make([]record.Message, rapid.IntRange(1, 30).Draw(t, "messages"))
		for i := range source {
			var pack record.Pack
			for range rapid.IntRange(1, 6).Draw(t, "records") {
				pack.Add(fmt.Appendf(nil, `{"k":%d,"v":%s}`, rapid.IntRange(0, sampleKeys-1).Draw(t, "key"), rapid.SampledFrom(values).Draw(t, "value")), 0)
			}
			source[i] = record.Message{Seq: uint64(i + 1), Header: pack.Header(), Data: pack.Bytes()}
			for r := range e.Records(&source[i]) {
				if _, group, err := e.Check(r); err == nil {
					plain.must(plain.groups[group].Apply(r, group))
				}
			}
		}
		shuffled.shuffle(source)
		want, wantCounts := plain.states()
		if got, counts := shuffled.states(); !slices.Equal(got, want) || counts != wantCounts {
			t.Fatalf("got %+v and\n%v\nwant %+v and\n%v", counts, got, wantCounts, want)
		}
	})
}
