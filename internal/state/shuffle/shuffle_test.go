package shuffle

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/internal/state/wire"
)

// Whatever the rounds, and whichever of a round's entries land before a crash,
// each log ends up with its records once, in order, in an unbroken chain.
func TestRoundsAndCrashesDoNotChangeTheLogs(t *testing.T) {
	const groups = 4
	s := spec.Spec{Name: "test", Keyed: spec.Keyed{Key: "k", Handler: "h", KeyGroups: groups}}
	if err := s.Normalize(); err != nil {
		t.Fatal(err)
	}
	e, err := engine.NewReader(engine.ConfigOf(&s))
	if err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		var source []record.Message
		var want, got [groups][]uint64
		for i, key := range rapid.SliceOfN(rapid.IntRange(0, 9), 1, 30).Draw(t, "keys") {
			m := record.Message{Seq: uint64(i + 1), Data: fmt.Appendf(nil, `{"k":%d}`, key)}
			group, _ := e.Route(&record.Record{Msg: &m, Data: m.Data}, nil)
			source, want[group] = append(source, m), append(want[group], m.Seq)
		}

		var positions [groups]uint64
		var through uint64
		var totals checkpoint
		for crashes := 0; through < uint64(len(source)); crashes++ {
			r := newRouter(e, positions[:], totals)
			r.sinceSweep = rapid.SampledFrom([]int{0, 1 << 30}).Draw(t, "sweep")
			for crashed := false; !crashed && through < uint64(len(source)); {
				end := rapid.Uint64Range(through+1, uint64(len(source))).Draw(t, "end")
				for i := through; i < end; i++ {
					if err := r.route(&source[i], nil); err != nil {
						t.Fatal(err)
					}
				}
				next, err := r.cut(end)
				if err != nil {
					t.Fatal(err)
				}
				crashed = crashes < 5 && rapid.Bool().Draw(t, "crash")
				for i, group := range next.groups {
					if crashed && rapid.Bool().Draw(t, "lost") {
						continue
					}
					pack, err := wire.OpenPack(next.packs[i])
					if err != nil || pack.Follows != positions[group] || end <= pack.Follows {
						t.Fatalf("group %d is at %d and gets an entry from %d to %d; error %v", group, positions[group], pack.Follows, end, err)
					}
					positions[group] = end
					_ = pack.Each(func(r *record.Record, _ []byte) bool { got[group] = append(got[group], r.Msg.Seq); return true },
						func(watermark.Time) bool { return true })
				}
				if !crashed {
					through, totals = end, next.totals
				}
			}
		}
		if !slices.EqualFunc(got[:], want[:], slices.Equal) || totals.Records != int64(len(source)) {
			t.Fatalf("the logs hold %v and count %d, want %v", got, totals.Records, want)
		}
	})
}

func TestProgressWaitsOnlyForGroupsWithEntries(t *testing.T) {
	now, open := time.Now(), control.State{Phase: control.Open}
	tr := newTracker(3, false, control.Progress{Through: 2})
	check := func(when string, through, keep uint64) {
		t.Helper()
		if p, kept := tr.progress(open, now); p.Through != through || kept != keep || p.Done {
			t.Errorf("%s: through %d, keep %d, done %t; want %d and %d", when, p.Through, kept, p.Done, through, keep)
		}
	}
	commit := func(group int, seq, source uint64) {
		tr.heard("lease", nil, wire.Report{Groups: []wire.GroupReport{{Group: group, Commit: seq, Input: seq, Source: source}}}, now)
	}
	check("before the shuffle has resumed", 2, 0)
	tr.resumed(5, make([]uint64, 3), checkpoint{})
	tr.wrote(round{through: 10, groups: []int{0, 1}, positions: []uint64{10, 10}})
	commit(0, 1, 10)
	check("with one entry to commit", 5, 0)
	commit(1, 2, 10)
	check("with an idle group", 10, 0)
	commit(2, 3, 20)
	check("with a commit ahead of the checkpoint", 10, 1)
	tr.wrote(round{through: 20, groups: []int{2}, positions: []uint64{20}})
	commit(1, 1, 0)
	check("after a stale report", 20, 1)

	tr.heard("lease", nil, wire.Report{Groups: []wire.GroupReport{{Group: 2, Commit: 9, Source: 19, Finished: true}}}, now)
	if group := tr.skipped(control.State{Phase: control.Ended, Last: 20}); group != 2 {
		t.Errorf("group 2 has finished short of its log, and skipped gives %d", group)
	}
	if p, _ := tr.progress(open, now.Add(time.Minute)); len(p.Workers) != 0 || !strings.Contains(p.Waiting, "3 of the 3 key groups") {
		t.Errorf("with a silent worker the progress is %+v", p)
	}
}
