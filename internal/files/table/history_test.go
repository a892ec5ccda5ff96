package table

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/testkit/storetest"
)

// history decodes a table whose current snapshot is 3.
func history(t *testing.T, properties, snapshots string) *metadata {
	t.Helper()
	var m metadata
	if err := json.Unmarshal(fmt.Appendf(nil, `{"format-version":2,"current-snapshot-id":3,"properties":{%s},"snapshots":[%s]}`, properties, snapshots), &m); err != nil {
		t.Fatal(err)
	}
	return &m
}

func TestARollbackShowsInTheParentOfAnExpiredSnapshotsSuccessor(t *testing.T) {
	ours := fmt.Sprintf(`%q:"2",%q:"2"`, snapshotProperty, sequenceProperty)
	for parent, want := range map[int]bool{2: true, 1: false} {
		m := history(t, ours, fmt.Sprintf(`{"snapshot-id":3,"sequence-number":3,"parent-snapshot-id":%d}`, parent))
		if err := (&Table{}).checkLineage(t.Context(), m); (err == nil) != want {
			t.Errorf("with the parent %d: %v", parent, err)
		}
	}
}

func TestExpiryKeepsWhatTheTableAndEachBranchAsk(t *testing.T) {
	for _, c := range []struct {
		properties, refs string
		want             []int64
	}{
		{want: []int64{1, 2, 4, 5}},
		{properties: fmt.Sprintf(`%q:"2"`, minSnapshotsProperty), want: []int64{1, 4, 5}},
		{properties: fmt.Sprintf(`%q:"3"`, minSnapshotsProperty), refs: `"main":{"snapshot-id":3,"type":"branch","min-snapshots-to-keep":2}`, want: []int64{1, 4, 5}},
		{refs: `"main":{"snapshot-id":3,"type":"branch","max-snapshot-age-ms":75}`, want: []int64{1, 4, 5}},
		{refs: `"b":{"snapshot-id":5,"type":"branch"}`, want: []int64{1, 2, 4}},
		{refs: `"b":{"snapshot-id":5,"type":"branch","min-snapshots-to-keep":3}`, want: []int64{2}},
		{refs: `"b":{"snapshot-id":5,"type":"branch","max-snapshot-age-ms":55}`, want: []int64{1, 2}},
		{refs: `"t":{"snapshot-id":4,"type":"tag"}`, want: []int64{1, 2, 5}},
	} {
		var snapshots []string
		for i, parent := range []int{0, 1, 2, 1, 4} {
			snapshots = append(snapshots, fmt.Sprintf(`{"snapshot-id":%d,"parent-snapshot-id":%d,"timestamp-ms":%[1]d0}`, i+1, parent))
		}
		m := history(t, c.properties, strings.Join(snapshots, ","))
		if err := json.Unmarshal([]byte("{"+c.refs+"}"), &m.Refs); err != nil {
			t.Fatal(err)
		}
		if got := m.expirable(time.UnixMilli(100), time.Millisecond); !slices.Equal(got, c.want) {
			t.Errorf("with {%s} and {%s}, snapshots %v would expire, want %v", c.properties, c.refs, got, c.want)
		}
	}
}

func TestATableWithAnotherUUIDIsNotTheOneThatWasSeen(t *testing.T) {
	table, m := &Table{}, history(t, fmt.Sprintf(`%q:"1"`, commitsProperty), "")
	for _, step := range []struct {
		uuid    string
		refused bool
	}{{"a", false}, {"a", false}, {"b", true}} {
		m.UUID = step.uuid
		if err := table.check(t.Context(), m); (err != nil) != step.refused {
			t.Errorf("the UUID %s gives %v", step.uuid, err)
		}
		table.remember(m)
	}
}

// Each happens after two rounds. Then other engines append twice, and expire all that came before.
func TestWhatOutlastsExpiryTellsARollbackFromUpkeep(t *testing.T) {
	newest := func(r *rig) []iceberg.DataFile { return r.live()[:1] }
	rollBack := func(r *rig) { r.point(mainBranch, "branch", r.head().Snapshots[0].known.ID) }
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		for name, c := range map[string]struct {
			happen func(*rig)
			halts  bool
		}{
			"nothing":                      {func(*rig) {}, false},
			"a compaction of all":          {func(r *rig) { r.foreign(true, 0) }, false},
			"a rewrite of the last round":  {func(r *rig) { r.foreignSwap(newest(r), r.rows(r.head(), newest(r))) }, false},
			"a delete from the last round": {func(r *rig) { r.foreignSwap(newest(r), r.rows(r.head(), newest(r))[1:]) }, false},
			"a delete, and then an empty round": {func(r *rig) {
				r.foreignSwap(newest(r), []row{{-1, noon}})
				r.check(r.table.Append(r.Context(), r.round(), r.layout))
			}, false},
			"--retain": {func(r *rig) { r.layout.Upkeep.Retain = time.Minute; r.tend(noon.Add(time.Hour)) }, false},

			"a rollback":                  {rollBack, true},
			"a rollback and many records": {func(r *rig) { rollBack(r); r.foreign(false, 10) }, true},
			"a rollback and a compaction": {func(r *rig) { rollBack(r); r.foreign(true, 0) }, true},
			"--retain of the first round and a rollback": {func(r *rig) {
				r.layout.Upkeep.Retain = time.Hour
				r.tend(noon.Add(time.Hour + 90*time.Second))
				rollBack(r)
			}, true},
			"an empty round and a rollback": {func(r *rig) {
				r.check(r.table.Append(r.Context(), r.round(), r.layout))
				rollBack(r)
			}, true},
		} {
			t.Run(name, func(t *testing.T) {
				r := start(t)
				r.append(1)
				r.check(r.table.Append(r.Context(), r.round(`"FR" "FR" "FR"`), r.layout))
				c.happen(r)
				r.foreign(false, 1)
				r.foreign(false, 1)
				r.foreignExpiry()
				if broken := must(r.open().Contents(r.Context())).Broken; (broken != nil) != c.halts {
					t.Errorf("verify finds %v", broken)
				}
				if err := r.table.Append(r.Context(), r.round(`"FR"`), r.layout); c.halts {
					r.wantBroken(err, "rolled back", "has expired")
				} else {
					r.check(err)
				}
			})
		}
	})
}

func TestOneAppendAndAnExpiryAreNoRollback(t *testing.T) {
	t.Parallel()
	r := inCatalog(t)
	r.append(2)
	r.foreign(false, 1)
	if r.foreignExpiry(); r.head().Snapshots[0].known.Parent != nil {
		t.Fatal("the catalog has kept the parent's ID")
	}
	r.append(1)
	r.wantRecords(0)
}

func TestBothWaysOnFromARollbackThatHasExpired(t *testing.T) {
	halted := func(r *rig) (before *metadata, round []*commit.Manifest, remedy string) {
		r.append(2)
		before = r.head()
		r.point(mainBranch, "branch", before.Snapshots[0].known.ID)
		r.foreignSwap(nil, []row{{-1, noon}})
		r.foreignExpiry()
		round = r.round(`"FR"`)
		return before, round, r.wantBroken(r.table.Append(r.Context(), round, r.layout), "rolled back")
	}
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		r := start(t)
		before, round, remedy := halted(r)
		if c, inCatalog := r.open().catalog.(*rest); inCatalog {
			r.check(c.drop(r.Context()))
			r.register(c, before.file)
		} else {
			key, _ := before.key(regexp.MustCompile(`file:[^,]+`).FindString(remedy))
			storetest.Put(t, r.store, key, before.encode())
		}
		r.check(r.open().Append(r.Context(), round, r.layout))
		r.wantRecords(0)

		r = start(t)
		_, round, _ = halted(r)
		if c, inCatalog := r.open().catalog.(*rest); inCatalog {
			r.update(c, "remove-properties", object{"removals": marshal([]string{snapshotProperty})})
		} else {
			m := r.head()
			delete(m.Properties, snapshotProperty)
			must(r.open().catalog.commit(r.Context(), m, change{}))
		}
		r.check(r.open().Append(r.Context(), round, r.layout))
		r.tend(later())
		if m := r.head(); !slices.Equal(r.ids(m, m.snapshot(m.currentID())), []int{-1, 0, 2}) {
			t.Errorf("the table has the records %v", r.ids(m, m.snapshot(m.currentID())))
		}
	})
}

// Upkeep on an older version would delete what the latest needs.
func TestATableThatHasGoneBackInTimeIsNotTended(t *testing.T) {
	t.Parallel()
	r := alone(t)
	r.append(3)
	r.check(r.store.Delete(t.Context(), []string{keyOfVersion(r.head().version)}))
	successor := r.open()
	successor.Expect(3)
	for _, table := range []*Table{r.table, successor} {
		_, err := table.Tend(t.Context(), r.layout.Upkeep, keeper, later())
		r.wantBroken(err, "lacks commits")
	}
}
