package table

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/storetest"
)

var stride = flag.Int("table.stride", 13, "fail, or sleep at, every so many operations; 1 is all")

// life is a short one of a table, with a new column, a compaction, a removal and an expiry.
// Each step is given to do, with the table that is to make it.
func (r *rig) life(do func(step func(*Table) error)) {
	r.layout.Upkeep.Retain = 10 * time.Hour
	for i := range 3 {
		if i == 2 {
			r.revise("id:int,country:string,at:timestamp,tip:float")
		}
		round, layout := r.round(`"FR"`, `"FR"`), r.layout
		do(func(t *Table) error { return t.Append(r.Context(), round, layout) })
	}
	do(func(t *Table) error { _, err := t.Compact(r.Context(), keeper, later()); return err })
}

func (r *rig) countOperations() int {
	t := r.openFaulty()
	r.life(func(step func(*Table) error) { r.check(step(t)) })
	return r.faults.Count()
}

// The reply may be lost, and the request may land after the successor has looked.
func TestEachOperationFails(t *testing.T) {
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		count := start(t).countOperations()
		for i, mode := range faults.Modes() {
			for n := 1 + 2*i%*stride; n <= count; n += *stride {
				t.Run(fmt.Sprint(mode, " at ", n), func(t *testing.T) {
					r := start(t)
					r.faults.At(n, mode)
					table := r.openFaulty()
					r.life(func(step func(*Table) error) {
						err := step(table)
						if errors.Is(err, faults.ErrInjected) {
							table = r.openFaulty()
							err = step(table)
						}
						r.check(err)
					})
					r.faults.Flush()
					r.tend(noon) // which mends a hint that landed late
					r.wantRecords(0)
					r.layout.Upkeep.Retain = 0
					r.wantNoGarbage()
					r.check(r.table.Drop(r.Context())) // which leaves the records of rewrites that failed
					r.check(r.rebuild(r.open()))
					r.wantRecords(0)
				})
			}
		}
	})
}

// The request whose reply was lost lands after the successor has read the table, and
// before that commits the same round.
func TestACommitLandsBetweenItsSuccessorsReadAndCommit(t *testing.T) {
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		r := start(t)
		r.append(1)
		round, successor := r.round(`"FR"`), r.open()
		must(successor.reload(t.Context()))
		r.check(r.table.Append(t.Context(), round, r.layout))
		r.check(successor.Append(t.Context(), round, r.layout))
		if r.wantRecords(0); len(r.head().Snapshots) != 2 {
			t.Errorf("two rounds have made %d snapshots", len(r.head().Snapshots))
		}
	})
}

// An owner that wakes must not commit again, take the count back,
// or delete or publish anything that its successor has outlived.
func TestAnOwnerSleepsAtEachOperation(t *testing.T) {
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		for n, count := 3%*stride+1, start(t).countOperations(); n <= count; n += *stride {
			t.Run(fmt.Sprint(n), func(t *testing.T) {
				r := start(t)
				reached, release := r.faults.Block(func(op faults.Op) bool { return op.N == n })
				var sleeping sync.WaitGroup
				defer sleeping.Wait()
				defer release()
				sleeper := r.openFaulty()
				r.life(func(step func(*Table) error) {
					if owner, done := sleeper, make(chan error, 1); owner != nil {
						sleeping.Go(func() { done <- step(owner) })
						select {
						case err := <-done:
							r.check(err)
							return
						case <-reached:
							sleeper = nil
						}
					}
					r.check(step(r.table))
				})
				r.layout.Upkeep.Retain = 0
				if r.append(2); r.where.Catalog == "" {
					for range versionsKept + 1 { // until the name of its version is free again
						must(r.open().catalog.commit(r.Context(), r.head(), change{}))
					}
				}
				r.tend(later())
				release()
				sleeping.Wait()
				r.wantRecords(0)
				r.wantNoGarbage()
				r.wantRecords(0)
			})
		}
	})
}

func TestEachOperationOfARebuildFails(t *testing.T) {
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		r := start(t)
		r.append(2)
		must(r.table.Compact(r.Context(), keeper, noon))
		rebuild := func() (operations int, err error) {
			r.check(r.open().Drop(r.Context()))
			err = r.rebuild(r.openFaulty())
			return r.faults.Count(), err
		}
		count := must(rebuild())
		for i, mode := range faults.Modes() {
			for n := 1 + 2*i%*stride; n <= count; n += *stride {
				r.faults = faults.New()
				r.faults.At(n, mode)
				if _, err := rebuild(); !errors.Is(err, faults.ErrInjected) {
					r.check(err)
				} else if err := r.rebuild(r.open()); err != nil {
					r.wantBroken(err, "is there")
				}
				r.faults.Flush()
				must(r.open().reload(r.Context())) // which mends the hint
				r.wantRecords(0)
			}
		}
	})
}

// Without a catalog, the old table's next version is the new table's next too.
func TestAnOwnerOfTheOldTableDoesNotCommitToItsNamesake(t *testing.T) {
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		r := start(t)
		r.append(1)
		r.check(r.open().Drop(r.Context()))
		r.check(r.rebuild(r.open()))
		round := r.round(`"FR"`)
		r.wantBroken(r.table.Append(r.Context(), round, r.layout), "dropped or replaced")
		r.check(r.open().Append(r.Context(), round, r.layout))
		r.wantRecords(0)
	})
}

func TestAnOwnerThatSleepsThroughARebuildTakesItsVersionBack(t *testing.T) {
	t.Parallel()
	r := alone(t)
	r.append(1)
	reached, release := r.faults.Block(faults.On(faults.Create, metadataDir+"v"))
	round, woken := r.round(`"FR"`), make(chan error, 1)
	go func() { woken <- r.openFaulty().Append(r.Context(), round, r.layout) }()
	<-reached
	r.check(r.open().Drop(r.Context()))
	r.check(r.rebuild(r.open()))
	release()
	r.wantBroken(<-woken, "dropped or replaced")
	r.wantRecords(0)
}

// Its commit would stand as the head, with manifests that are gone, if it did not live to delete that.
func TestAnOwnerThatFailsLeavesADroppedTableDropped(t *testing.T) {
	t.Parallel()
	r := alone(t)
	owner := r.openFaulty()
	r.check(owner.Append(r.Context(), r.round(`"FR"`), r.layout))
	r.check(r.open().Drop(r.Context()))
	r.faults.Fail(func(op faults.Op) bool { return versionKey.MatchString(op.Key) && op.Kind == faults.Create }, faults.LoseReply)
	r.wantBroken(owner.Append(r.Context(), r.round(`"FR"`), r.layout), "dropped or replaced")
	r.check(r.rebuild(r.open()))
	r.wantRecords(0)
}

// A record that came late would outrank the new table's, whose numbers go on from the records that were there.
func TestARebuildFencesTheOldTablesRewrites(t *testing.T) {
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		r := start(t)
		r.append(6)
		reached, release := r.faults.Block(faults.On(faults.Create, rewritesDir))
		var sleeping sync.WaitGroup
		sleeping.Go(func() { _, _ = r.openFaulty().Compact(r.Context(), keeper, noon) })
		<-reached
		rebuild := func() {
			r.check(r.open().Drop(r.Context()))
			r.check(r.rebuild(r.open()))
			r.table = r.open()
			r.wantRecords(0)
		}
		rebuild()
		release()
		sleeping.Wait()
		r.append(1)
		must(r.table.Compact(r.Context(), keeper, later()))
		rebuild()
	})
}

// Its rows may be Millrace's, which somebody has copied or added by hand.
func TestARebuildAddsNothingToATableWithRows(t *testing.T) {
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		r := start(t)
		r.append(2)
		other := r.open()
		r.check(other.Drop(r.Context()))
		r.check(other.create(r.Context(), r.layout))
		other.catalog = foreignCatalog{other.catalog}
		s, copied := other.newSnapshot(r.head(), "append"), r.file("data/copy.parquet", `{"id":0}`, `{"id":1}`)
		r.check(s.add(copied, must(other.readStats(r.Context(), copied)), 0, map[int]any{1000: nil, 1001: nil}))
		if err := s.commit(r.Context(), map[string]string{}); !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
		r.wantBroken(r.rebuild(r.open()), "is there")
	})
}

func TestARebuildGoesOnOnceADamagedFileIsMovedAway(t *testing.T) {
	t.Parallel()
	r := alone(t)
	r.append(2)
	must(r.table.Compact(r.Context(), keeper, noon))
	r.check(r.table.Drop(r.Context()))
	damaged := storetest.Keys(t, r.store, "f=0/compacted")
	storetest.Put(t, r.store, damaged[0], []byte("junk"))
	if err := r.rebuild(r.open()); err == nil || !strings.Contains(err.Error(), damaged[0]) || !strings.Contains(err.Error(), "move it out") {
		t.Fatalf("got %v, want the file and what to do about it", err)
	}
	r.check(r.store.Delete(r.Context(), damaged))
	r.check(r.rebuild(r.open()))
	r.wantRecords(0)
}

// Each is a rewrite as "sequence: taken > made". The files a, b and c were committed.
func TestARebuildTellsWhichRewritesWereCommitted(t *testing.T) {
	t.Parallel()
	entries := func(names string) (list []commit.Entry) {
		for name := range strings.FieldsSeq(names) {
			list = append(list, commit.Entry{Name: name, Records: 1})
			if name >= "x" {
				list[len(list)-1].Records = 2
			}
		}
		return list
	}
	for _, c := range []struct{ rewrites, stand, want string }{
		{"4: a b > x", "a b c x", "c x"},
		{"4: a b > x", "a b c", "a b c"},
		{"4: a b > x", "c", "c x"},     // x is lost
		{"4: a b > x", "b c", "a b c"}, // a is
		{"0: > x", "a b c x", "a b c"},
		{"4: a b > x, 5: a b c > y", "a b c x y", "y"},
		{"4: a b > x, 4: a b > y, 5: y c > z", "a b c x y z", "z"},
		{"4: a b > y, 4: a b > x, 5: y c > z", "z", "z"},
		{"4: a b > x, 4: a b > y", "c y", "c y"},
		{"4: a b > x, 5: a b > y", "c x", "c x"},
		{"4: a b > x, 5: x c > y, 6: x c > z", "y", "y"},
		{"4: a >, 4: a b > x", "c x", "c x"},
		{"4: a >, 4: a b > x", "b c", "b c"},
		{"4: a b > x, 5: x >", "c", "c"},
		{"5: x c > y", "a b y", "no record"},
	} {
		r := alone(t)
		for i, text := range strings.Split(c.rewrites, ",") {
			parts := regexp.MustCompile(`[:>]`).Split(text, -1)
			sequence := must(strconv.ParseInt(strings.TrimSpace(parts[0]), 10, 64))
			storetest.Put(t, r.store, fmt.Sprint(rewritesDir, i), marshal(rewrite{V: version, Sequence: sequence, Removed: entries(parts[1]), Added: entries(parts[2])}))
		}
		files, stands := map[string]commit.Entry{"a": {}, "b": {}, "c": {}}, map[string]bool{}
		for _, e := range entries(c.stand) {
			stands[e.Name] = true
		}
		if err := r.table.replay(t.Context(), &addition{}, files, stands); err != nil {
			r.wantBroken(err, c.want, "no record")
		} else if got := strings.Join(slices.Sorted(maps.Keys(files)), " "); got != c.want {
			t.Errorf("after %s, with %s standing, the table would have %s, want %s", c.rewrites, c.stand, got, c.want)
		}
	}
}

// during returns a keeper under whom something happens between a compaction's plan and its commit.
func during(happen func()) Keeper {
	k, once := keeper, sync.OnceFunc(happen)
	k.Hold = func(ctx context.Context, _ int64, work func(context.Context) error) error {
		err := work(ctx)
		once()
		return err
	}
	return k
}

func TestCompactionHoldsNoCommitUpAndYieldsToOtherEngines(t *testing.T) {
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		r := start(t)
		r.append(3)
		if done := must(r.table.Compact(r.Context(), during(func() { r.append(1) }), noon)); done.Rewritten != 3 || done.Files != 2 {
			t.Errorf("beside a commit: %+v", done)
		}
		if done := must(r.table.Compact(r.Context(), during(func() { r.foreign(true, 0) }), noon)); done.Rewritten != 0 || done.Files != 1 {
			t.Errorf("beside another engine's compaction: %+v", done)
		}
		r.wantRecords(0)
	})
}

func TestASweepFencesARewriteBeforeItDeletesItsFiles(t *testing.T) {
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		r := start(t)
		r.append(3)
		must(r.open().Compact(r.Context(), during(func() { r.append(1); r.tend(later()) }), noon))
		r.wantRecords(0)
		r.wantNoGarbage()
	})
}

func TestRowsThatAnotherEngineDeletedAreNotBroughtBack(t *testing.T) {
	r := alone(t)
	r.append(2)
	deleteRows := func() {
		m := r.head()
		s := r.table.newSnapshot(m, "delete")
		manifests := must(r.table.readList(r.Context(), m, m.snapshot(m.currentID())))
		deletes := iceberg.NewManifestFile(formatVersion, m.path("metadata/deletes.avro"), 1, 0, s.ID).Content(iceberg.ManifestContentDeletes).
			SequenceNum(s.Sequence, s.Sequence).AddedFiles(1).Build()
		other := r.open()
		other.list = manifestList{m.snapshot(m.currentID()).List, append(manifests, deletes)}
		r.check(other.newSnapshot(m, "delete").commit(r.Context(), map[string]string{}))
		r.append(2)
	}
	if done := must(r.table.Compact(r.Context(), during(deleteRows), noon)); done.Rewritten != 2 || done.Files != 3 {
		t.Errorf("got %+v, want only the files after the delete joined", done)
	}
	if len(storetest.Keys(t, r.store, "f=0/compacted")) != 1 {
		t.Error("the file of the first try is left")
	}
}
