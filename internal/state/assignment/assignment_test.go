package assignment

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func workers(ids ...int) []Member {
	var live []Member
	for _, id := range ids {
		live = append(live, Member{ID: fmt.Sprint("w", id)})
	}
	return live
}

func moved(from, to Assignment, keyGroups int) (n int) {
	for g := range keyGroups {
		a, _ := from.Owner(g)
		if b, _ := to.Owner(g); a.ID != b.ID {
			n++
		}
	}
	return n
}

func TestAFifthWorkerMovesAFifthOfTheGroups(t *testing.T) {
	four := Assignment{}.Next(workers(1, 2, 3, 4), 128)
	if n := moved(four, four.Next(workers(1, 2, 3, 4, 5), 128), 128); n != 25 {
		t.Errorf("%d groups moved, want 25", n)
	}
}

func TestSharesAreEvenCompleteAndStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keyGroups := rapid.IntRange(1, 64).Draw(t, "groups")
		var last Assignment
		for range 6 {
			live := workers(rapid.SliceOfNDistinct(rapid.IntRange(0, 9), 1, 8, rapid.ID).Draw(t, "live")...)
			next := last.Next(live, keyGroups)
			var all []int
			gained, least := 0, keyGroups/len(live)
			for _, m := range next.Members {
				if n := len(m.Groups); n != least && n != least+1 {
					t.Fatalf("%s has %d of %d groups among %d workers", m.ID, n, keyGroups, len(live))
				}
				before, _ := last.Find(m.ID)
				gained += max(0, len(m.Groups)-len(before.Groups))
				all = append(all, m.Groups...)
			}
			slices.Sort(all)
			if len(all) != keyGroups || len(slices.Compact(all)) != keyGroups {
				t.Fatalf("groups are missing or shared: %+v", next)
			}
			if n := moved(last, next, keyGroups); n != gained {
				t.Fatalf("%d groups moved where %d would do", n, gained)
			}
			if !next.Next(live, keyGroups).Equal(next) {
				t.Fatalf("the assignment changes although the workers do not: %+v", next)
			}
			last = next
		}
	})
}

func TestFixedIndexes(t *testing.T) {
	first := Member{ID: "z", Index: 1, Parallelism: 2}
	standby := Member{ID: "a", Index: 1, Parallelism: 2}
	other := Member{ID: "b", Index: 0, Parallelism: 3}

	r := Assignment{}.Next([]Member{first}, 6).Next([]Member{standby, other, first}, 6)
	want := Assignment{Members: []Member{{ID: "z", Index: 1, Groups: []int{3, 4, 5}}, standby}}
	if !r.Equal(want) {
		t.Fatalf("got %+v, want %+v", r, want)
	}
	r = r.Next([]Member{standby, other}, 6)
	if m, _ := r.Owner(3); m.ID != "a" {
		t.Errorf("the standby did not take over: %+v", r)
	}
	r = r.Next([]Member{other}, 6)
	if m, _ := r.Find("b"); !slices.Equal(m.Groups, []int{0, 1}) || r.Parallelism() != 3 {
		t.Errorf("another parallelism was not accepted once the old workers had gone: %+v", r)
	}
}
