package gap

import (
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

func TestAUnionCountsEachSequenceOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r Record
		missing := map[uint64]bool{}
		for range rapid.IntRange(0, 20).Draw(t, "gaps") {
			first := rapid.Uint64Range(1, 100).Draw(t, "first")
			g := Of(first, first+rapid.Uint64Range(0, 10).Draw(t, "more"))
			r = r.With(Record{Gaps: []Gap{g}})
			for seq := g.First; seq <= g.Last; seq++ {
				missing[seq] = true
			}
		}
		for seq := range uint64(120) {
			if r.Reaches(seq) != missing[seq] {
				t.Fatalf("%v is wrong about sequence %d", r, seq)
			}
		}
		if r.Missing() != uint64(len(missing)) {
			t.Fatalf("%v counts %d, want %d", r, r.Missing(), len(missing))
		}
	})
}

func TestManyGapsAreJoinedAndStillCounted(t *testing.T) {
	var r Record
	for i := range uint64(1000) {
		r = r.With(Record{Gaps: []Gap{Of(3*i+1, 3*i+2)}})
	}
	if want := "1802 of the sequences 1 to 2702"; len(r.Gaps) != mostListed || r.Missing() != 2000 || r.Gaps[0].String() != want {
		t.Errorf("%d gaps count %d, and the first is %v", len(r.Gaps), r.Missing(), r.Gaps[0])
	}
	if again := r.With(r).With(Record{Gaps: []Gap{Of(4, 5)}}); !reflect.DeepEqual(again, r) {
		t.Errorf("a repeat gives %v", again.Gaps[0])
	}
}
