package table

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/testkit/catalogtest"
	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
)

func TestNothingGrowsWithTheCommits(t *testing.T) {
	t.Parallel()
	r := alone(t)
	r.append(5 * mergeAt)
	m := r.head()
	if manifests := must(r.table.readList(r.Context(), m, m.snapshot(m.currentID()))); len(manifests) > 2*mergeAt {
		t.Errorf("%d commits have left %d manifests", r.commits, len(manifests))
	}
	r.wantNoGarbage()
	if versions := storetest.Keys(t, r.store, "metadata/v"); len(versions) != versionsKept+1 || len(r.live()) != 1 || len(r.head().Snapshots) != 1 {
		t.Errorf("%d versions with the hint, %d files and %d snapshots are left", len(versions), len(r.live()), len(r.head().Snapshots))
	}
	r.wantRecords(0)
}

func TestWhatOtherEnginesWroteInTheMetadataStays(t *testing.T) {
	t.Parallel()
	r := alone(t)
	r.append(1)
	m := r.head()
	theirs := strings.NewReplacer(`{"format-version"`, `{"a":9007199254740993,"format-version"`, `"manifest-list"`, `"b":1,"manifest-list"`,
		`"type":"branch"`, `"c":1,"type":"branch"`, `"properties":{`, `"properties":{"d":"1",`, `"type":"struct"`, `"e":1,"type":"struct"`).Replace(string(m.encode()))
	storetest.Put(t, r.store, keyOfVersion(m.version+1), theirs)
	r.append(versionsKept + 1)
	head := must(objstore.ReadAll(t.Context(), r.store, keyOfVersion(r.head().version)))
	for _, field := range []string{`"a":9007199254740993`, `"b":1`, `"c":1`, `"d":"1"`, `"e":1`} {
		if !bytes.Contains(head, []byte(field)) {
			t.Errorf("%s is gone", field)
		}
	}
	storetest.Want(t, r.store, keyOfVersion(m.version+1), theirs)
}

func TestAnotherEnginesColumnStaysUntilThePipelinesChange(t *testing.T) {
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		r := start(t)
		r.append(1)
		ours := fieldsOf(r.layout.Schema.Columns)
		set := func(id int, fields ...iceberg.NestedField) {
			must(r.open().catalog.commit(r.Context(), r.head(), change{schema: iceberg.NewSchema(id, fields...)}))
			r.table = r.open()
		}
		set(1, append(ours, iceberg.NestedField{ID: 5, Name: "theirs", Type: iceberg.PrimitiveTypes.Bool})...)
		r.append(1)
		r.revise("id:int,country:string,at:timestamp,tip:float")
		round := r.round(`"FR"`)
		r.wantBroken(r.table.Append(r.Context(), round, r.layout), "only the table has theirs (boolean, ID 5)", "undo")
		set(2, ours...)
		r.check(r.table.Append(r.Context(), round, r.layout))
		r.wantRecords(0)
	})
}

func TestADroppedTableComesBackAsItsHaltSays(t *testing.T) {
	t.Parallel()
	r := inCatalog(t)
	r.append(1)
	c := r.open().catalog.(*rest)
	r.check(c.drop(r.Context()))
	round := r.round(`"FR"`)
	_, file, _ := strings.Cut(strings.TrimSuffix(r.wantBroken(r.table.Append(r.Context(), round, r.layout), "register"), rebuild+update), " from ")
	r.register(c, file)
	r.check(r.open().Append(r.Context(), round, r.layout))
	r.wantRecords(0)
}

func TestATableThatLostItsOnlyRoundAfterACompactionHalts(t *testing.T) {
	t.Parallel()
	r := alone(t)
	round := r.round(`"FR"`, `"FR"`)
	r.check(r.table.Append(t.Context(), round, r.layout))
	must(r.table.Compact(t.Context(), keeper, later()))
	r.check(r.table.Drop(t.Context()))
	r.wantBroken(r.open().Append(t.Context(), round, r.layout), "dropped", "rebuild")
}

func TestAProxys404IsNoDroppedTable(t *testing.T) {
	t.Parallel()
	r := inCatalog(t)
	r.append(1)
	round, dropper, reader := r.round(`"FR"`), r.open(), r.open()
	must(dropper.reload(t.Context())) // so that each has the catalog's configuration
	must(reader.reload(t.Context()))
	r.server.Astray.Store(true)
	_, readErr := reader.Contents(t.Context())
	for _, err := range []error{r.table.Append(t.Context(), round, r.layout), readErr, dropper.catalog.drop(t.Context()), dropper.Drop(t.Context())} {
		if _, halts := errors.AsType[*Error](err); halts || !strings.Contains(fmt.Sprint(err), "404") {
			t.Errorf("got %v, want the 404 and no halt", err)
		}
	}
	r.server.Astray.Store(false)
	r.check(r.table.Append(t.Context(), round, r.layout))
	r.wantRecords(0)
}

func TestHoldingsCountOtherEnginesRecordsOnEveryBranch(t *testing.T) {
	onBoth(t, func(t *testing.T, start func(*testing.T) *rig) {
		r := start(t)
		r.append(2)
		r.foreign(false, 3)
		main := r.head().currentID()
		r.foreign(false, 4)
		r.point("audit", "branch", r.head().currentID())
		r.point(mainBranch, "branch", main)
		if got, want := *must(r.open().Holdings(t.Context())), (Holdings{Files: 2, Records: 2, Foreign: 7}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		list, _ := r.head().key(r.head().snapshot(main).List)
		storetest.Put(t, r.store, list, "damaged")
		if must(r.open().Holdings(t.Context())).Unknown == nil || must(r.open().Contents(t.Context())).Broken == nil {
			t.Error("a damaged list of manifests goes unnoticed")
		}
	})
}

func TestCatalogCredentialsAndRefusals(t *testing.T) {
	t.Parallel()
	r := inCatalog(t)
	r.server.RequireToken.Store(true)
	round := r.round(`"FR"`)
	for _, c := range []struct {
		secrets
		warehouse, want string
	}{
		{want: "check MILLRACE_CATALOG_TOKEN"},
		{secrets: secrets{token: "hunter2"}, want: "401"},
		{secrets: secrets{credential: "ann:hunter2"}, want: "refuses MILLRACE_CATALOG_CREDENTIAL"},
		{secrets: secrets{credential: "hunter2"}, want: "CLIENT_ID:SECRET"},
		{secrets: secrets{token: catalogtest.Token}, warehouse: "misspelt", want: "no such warehouse"},
		{secrets: secrets{credential: catalogtest.Credential}, warehouse: catalogtest.Warehouse},
		{secrets: secrets{token: catalogtest.Token}},
	} {
		r.where.Warehouse = c.warehouse
		access := Access{secrets: &c.secrets}
		err := must(Open(r.store, r.url, r.where, access)).Append(t.Context(), round, r.layout)
		_, halts := errors.AsType[*Error](err)
		if said := fmt.Sprintf("%v %+v", err, access); halts || (err == nil) != (c.want == "") || !strings.Contains(said, c.want) || strings.Contains(said, "hunter2") {
			t.Errorf("got %s, want %q, no halt and no secret", said, c.want)
		}
	}
	if _, err := Open(r.store, r.url, r.where, Access{Restricted: true, Allow: []string{r.where.Catalog + "0"}}); !errors.Is(err, ErrNotAllowed) {
		t.Errorf("got %v, want ErrNotAllowed", err)
	}
	must(Open(r.store, r.url, r.where, Access{Restricted: true, Allow: []string{r.where.Catalog + "/"}}))
}

func TestTheEmptyStringIsABound(t *testing.T) {
	t.Parallel()
	r := alone(t)
	for range mergeAt + 2 { // through being carried, and merged
		r.check(r.open().Append(t.Context(), r.round(`""`), r.layout))
		m := r.head()
		for _, manifest := range must(r.table.readList(t.Context(), m, m.snapshot(m.currentID()))) {
			if s := manifest.Partitions()[1]; s.LowerBound == nil || s.UpperBound == nil {
				t.Fatalf("after %d commits a manifest has the bounds %v and %v", r.commits, s.LowerBound, s.UpperBound)
			}
		}
	}
}
