package table

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/testkit/storetest"
)

// accept is the suite that every catalog passes. It has no race, which not all survive.
func accept(t *testing.T, start func(*testing.T) *rig) {
	for name, test := range map[string]func(*rig){
		"ARoundIsOneSnapshotOnce":            aRoundIsOneSnapshotOnce,
		"FilesHavePartitionsAndBounds":       filesHavePartitionsAndBounds,
		"ColumnsAndPartitionsChange":         columnsAndPartitionsChange,
		"ColumnsGrewBeforeTheFirstCommit":    columnsGrewBeforeTheFirstCommit,
		"TheCountOutlastsItsSnapshot":        theCountOutlastsItsSnapshot,
		"CompactionKeepsWhatSnapshotsNeed":   compactionKeepsWhatSnapshotsNeed,
		"ATagKeepsItsFiles":                  aTagKeepsItsFiles,
		"OtherEnginesFilesStay":              otherEnginesFilesStay,
		"RetainRemovesWholeWindows":          retainRemovesWholeWindows,
		"ARollbackHaltsUntilItIsUndone":      aRollbackHaltsUntilItIsUndone,
		"ADroppedTableIsNotMadeAgain":        aDroppedTableIsNotMadeAgain,
		"ADroppedTableIsRebuilt":             aDroppedTableIsRebuilt,
		"AnotherHistoryIsNotTakenForThisOne": anotherHistoryIsNotTakenForThisOne,
		"AnExistingTableMustFit":             anExistingTableMustFit,
	} {
		t.Run(name, func(t *testing.T) { test(start(t)) })
	}
}

func TestAcceptance(t *testing.T) { onBoth(t, accept) }

// A successor gets the round again when its predecessor died before the checkpoint.
func aRoundIsOneSnapshotOnce(r *rig) {
	r.append(1)
	round := slices.Concat(r.round(`"FR"`, `"DE" "DE"`), r.round(), r.round(`"FR"`))
	for _, t := range []*Table{r.table, r.table, r.open()} {
		r.check(t.Append(r.Context(), round, r.layout))
	}
	if r.wantRecords(0); len(r.head().Snapshots) != 2 || r.table.Status().Files != 4 || r.table.Status().Records != 5 {
		r.Errorf("%d snapshots and %+v, want 2 with 4 files and 5 records", len(r.head().Snapshots), r.table.Status())
	}
}

func filesHavePartitionsAndBounds(r *rig) {
	long := fmt.Sprintf("%q", strings.Repeat("x", 100))
	r.check(r.table.Append(r.Context(), r.round(`"FR" "FR"`, `null`, `""`, `"FR" null`, long), r.layout))
	var got []string
	for _, f := range r.live() {
		lower, upper := must(iceberg.LiteralFromBytes(iceberg.PrimitiveTypes.Int64, f.LowerBoundValues()[1])), f.UpperBoundValues()[1][0]
		got = append(got, fmt.Sprintf("%v-%d %v", lower, upper, f.Partition()))
	}
	// What the statistics cannot prove to be of one partition is in none.
	want := []string{"0-1 map[1000:20454 1001:FR]", "2-2 map[1000:20454 1001:<nil>]", "3-3 map[1000:20454 1001:]", "4-5 map[]", "6-6 map[]"}
	if slices.Sort(got); !slices.Equal(got, want) {
		r.Errorf("got %q, want %q", got, want)
	}
}

func (r *rig) revise(columns string) {
	r.layout.Schema = r.layout.Schema.Revise(must(format.ParseColumns(columns)))
}

func (r *rig) wantColumns(want string) {
	r.Helper()
	if got := strings.Join(describe("", must(r.head().schema()).Fields()), "; "); got != want {
		r.Errorf("the table has the columns\n%s, want\n%s", got, want)
	}
}

func columnsAndPartitionsChange(r *rig) {
	r.append(2)
	r.revise("id:int,country:string,at:timestamp,tip:float")
	r.append(2)
	r.revise("id:int,at:timestamp,tags:list<string>")
	r.layout.Transforms = []naming.Transform{{Path: "at", Name: "hour"}}
	r.append(2)
	r.wantColumns("id (long, ID 1); at (timestamptz, ID 3); tags (list, ID 6); tags.element (string, ID 7); _extra (string, ID 4); country (string, ID 2)")
	m := r.head()
	if spec, _ := m.specFor([]partitionField{{Source: 3, Transform: "hour"}}); spec.ID != m.SpecID || spec.Fields[0].ID != 1002 {
		r.Errorf("the default spec is %d, want %+v", m.SpecID, spec)
	}
	if done := must(r.table.Compact(r.Context(), keeper, time.Now())); done.Rewritten != 6 || done.Files != 3 {
		r.Errorf("got %+v, want one file for each schema", done)
	}
	r.wantRecords(0)
}

func columnsGrewBeforeTheFirstCommit(r *rig) {
	r.round() // of dead letters alone, before there were columns
	r.revise("id:int,country:string,at:timestamp,tip:float")
	r.append(1)
	r.wantColumns("id (long, ID 1); country (string, ID 2); at (timestamptz, ID 3); tip (double, ID 5); _extra (string, ID 4)")
	if r.wantRecords(0); len(r.live()[0].Partition()) != 2 {
		r.Errorf("the file has the partition %v", r.live()[0].Partition())
	}
}

// A count in a snapshot's summary is lost here.
func theCountOutlastsItsSnapshot(r *rig) {
	round := r.round(`"FR"`)
	r.check(r.table.Append(r.Context(), round, r.layout))
	r.foreign(true, 0)
	r.foreign(false, 1)
	r.foreignExpiry()
	r.check(r.open().Append(r.Context(), round, r.layout))
	r.append(1) // on a head that has moved
	r.wantRecords(0)
}

func compactionKeepsWhatSnapshotsNeed(r *rig) {
	r.append(joinAt - 1)
	if r.tend(time.Now()); len(r.live()) != joinAt-1 {
		r.Error("a few files were compacted")
	}
	r.check(r.table.Append(r.Context(), r.round(`"FR"`, `"DE"`), r.layout))
	r.tend(time.Now())
	if r.wantRecords(0); len(r.live()) != 2 || len(r.head().Snapshots) != joinAt+1 {
		r.Errorf("%d files in %d snapshots, want one for each country, and every snapshot", len(r.live()), len(r.head().Snapshots))
	}
	r.wantNoGarbage()
	r.wantRecords(0)
}

func aTagKeepsItsFiles(r *rig) {
	r.append(2)
	r.point("audit", "tag", r.head().currentID())
	r.append(joinAt)
	r.tend(later())
	if r.wantRecords(0); len(r.head().Snapshots) != 2 {
		r.Errorf("%d snapshots are kept, want the tagged and the current one", len(r.head().Snapshots))
	}
}

func otherEnginesFilesStay(r *rig) {
	r.append(1)
	for range joinAt {
		r.foreign(false, 1)
	}
	r.append(joinAt)
	r.tend(later())
	if r.wantRecords(0); len(r.live()) != joinAt+1 {
		r.Errorf("%d files, want the other engine's and one", len(r.live()))
	}
	r.foreign(true, 0)
	if r.tend(later()); len(storetest.Keys(r, r.store, "data/")) != joinAt+1 {
		r.Error("another engine's files were deleted")
	}
}

func retainRemovesWholeWindows(r *rig) {
	r.layout.Upkeep.Retain = 20 * time.Minute // so that windows are joined two by two
	r.append(6)
	must(r.table.Compact(r.Context(), keeper, noon))
	r.tend(noon.Add(23*time.Minute + time.Second))
	r.wantRecords(2) // the third window is past, but not the fourth in its file
	r.tend(noon.Add(24*time.Minute + time.Second))
	r.wantRecords(4)
	if c := must(r.open().Contents(r.Context())); c.Removed != 4 {
		r.Errorf("%d records count as removed, want 4", c.Removed)
	}
	r.tend(later())
	r.wantRecords(6)
	r.wantNoGarbage()
}

func aRollbackHaltsUntilItIsUndone(r *rig) {
	r.append(1)
	first := r.head().currentID()
	r.append(1)
	second := r.head().currentID()
	r.point(mainBranch, "branch", first)
	round, remedy := r.round(`"FR"`), fmt.Sprintf("make snapshot %d the current one", second)
	r.wantBroken(r.table.Append(r.Context(), round, r.layout), "rolled back", remedy)
	r.foreign(false, 1) // which has a greater sequence number
	r.records--
	_, err := r.table.Tend(r.Context(), r.layout.Upkeep, keeper, later())
	r.wantBroken(err, "rolled back", remedy)
	r.point(mainBranch, "branch", second)
	r.check(r.table.Append(r.Context(), round, r.layout))
	r.wantRecords(0)
}

func aDroppedTableIsNotMadeAgain(r *rig) {
	r.append(2)
	r.check(r.open().catalog.drop(r.Context()))
	round := r.round(`"FR"`)
	for _, t := range []*Table{r.table, r.open()} {
		r.wantBroken(t.Append(r.Context(), round, r.layout), "dropped or replaced")
	}
	if c := must(r.open().Contents(r.Context())); c.Commits != 0 {
		r.Fatalf("the table is back, with %d commits", c.Commits)
	}
	r.check(r.open().create(r.Context(), r.layout))
	for _, t := range []*Table{r.table, r.open()} {
		r.wantBroken(t.Append(r.Context(), round, r.layout), "dropped or replaced")
	}
}

// Through a new column, two generations of compaction and a removal, some swept and some not.
func aDroppedTableIsRebuilt(r *rig) {
	r.layout.Upkeep.Retain = 20 * time.Minute
	r.append(3)
	must(r.table.Compact(r.Context(), keeper, later()))
	r.append(1)
	must(r.table.Compact(r.Context(), keeper, noon))
	r.tend(noon.Add(22*time.Minute + time.Second))
	r.revise("id:int,country:string,at:timestamp,tip:float")
	round := r.round(`"DE"`)
	r.check(r.table.Append(r.Context(), round, r.layout))
	r.wantBroken(r.rebuild(r.open()), "is there")
	for range 2 {
		r.check(r.open().Drop(r.Context()))
		r.table = r.open()
		r.check(r.rebuild(r.table))
		r.check(r.open().Append(r.Context(), round, r.layout))
		r.wantRecords(2)
		if c := must(r.open().Contents(r.Context())); c.Removed != 2 || len(r.live()[0].Partition()) != 2 {
			r.Errorf("%d records count as removed, and a file has the partition %v", c.Removed, r.live()[0].Partition())
		}
		round = r.round(`"DE"`, `"DE"`)
		r.check(r.table.Append(r.Context(), round, r.layout))
		must(r.table.Compact(r.Context(), keeper, later()))
	}
	r.wantColumns("id (long, ID 1); country (string, ID 2); at (timestamptz, ID 3); tip (double, ID 5); _extra (string, ID 4)")
	r.wantRecords(2)
}

// A job that went back in time must not skip commits by their numbers.
func anotherHistoryIsNotTakenForThisOne(r *rig) {
	r.append(2)
	for _, r.commits = range []int{1, 0} {
		r.wantBroken(r.open().Append(r.Context(), r.round(`"DE"`), r.layout), "holds 2 commits")
	}
	r.wantBroken(r.open().Check(r.Context(), r.layout), "another pipeline")
}

func anExistingTableMustFit(r *rig) {
	fields := fieldsOf(r.layout.Schema.Listed())
	r.check(r.table.catalog.create(r.Context(), r.table.location, iceberg.NewSchema(0, fields...), partitionSpec{Fields: []partitionField{}}, map[string]string{}))
	other := r.layout
	other.Schema = format.NewSchema(must(format.ParseColumns("id:string,country:string,at:timestamp")))
	r.wantBroken(r.table.Check(r.Context(), other), "only the table has id (long, ID 1), and only the pipeline has id (string, ID 1)")
	r.wantBroken(r.table.Append(r.Context(), r.round(), other), "another schema")
	r.check(r.table.Check(r.Context(), r.layout))
	r.append(1)
	r.wantRecords(0)
}
