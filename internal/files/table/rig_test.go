package table

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/testkit/catalogtest"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/dir"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// noon is where the first window starts. Each round is a minute later.
var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// rig is a target and its catalog. The test plays the finalizer, and other engines.
type rig struct {
	*testing.T
	store  objstore.Store
	url    string
	where  Where
	server *catalogtest.Catalog // nil unless it is the test's own
	faults *faults.Injector
	layout Layout
	table  *Table

	commits, records int
}

func newRig(t *testing.T, store objstore.Store, url string, where Where) *rig {
	r := &rig{T: t, store: store, url: url, where: where, faults: faults.New(), layout: Layout{
		Schema:     format.NewSchema(must(format.ParseColumns("id:int,country:string,at:timestamp"))),
		Transforms: []naming.Transform{{Path: "at", Name: "day"}, {Path: "country", Name: naming.Identity}},
		Upkeep:     Upkeep{Compression: format.Snappy, SnapshotRetention: time.Hour},
	}}
	r.table = r.open()
	return r
}

func alone(t *testing.T) *rig {
	path := t.TempDir()
	return newRig(t, must(dir.Open(path, dir.Options{NoSync: true})), path, Where{})
}

func inCatalog(t *testing.T) *rig {
	path, server := t.TempDir(), catalogtest.Start(t)
	r := newRig(t, must(dir.Open(path, dir.Options{NoSync: true})), path, Where{Catalog: server.URL, Name: "a.b.orders"})
	r.server = server
	return r
}

// onBoth runs a test without a catalog, and with one.
func onBoth(t *testing.T, test func(t *testing.T, start func(*testing.T) *rig)) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *rig{"alone": alone, "catalog": inCatalog} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start)
		})
	}
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// open is a new finalizer's table.
func (r *rig) open() *Table { return must(Open(r.store, r.url, r.where, Access{})) }

// openFaulty is one whose requests, to the store and the catalog, meet the rig's faults.
func (r *rig) openFaulty() *Table {
	t := must(Open(r.faults.Store(r.store), r.url, r.where, Access{}))
	if r.where.Catalog != "" {
		calls := &calls{}
		t.catalog = &faultyCatalog{t.catalog, r, calls, r.faults.Store(calls)}
	}
	return t
}

// calls is a store whose Create makes the call that was noted under the key.
type calls struct {
	objstore.Store
	noted sync.Map
}

func (c *calls) Create(ctx context.Context, key string, _ []byte) error {
	call, _ := c.noted.Load(key)
	return call.(func(context.Context) error)(ctx)
}

type faultyCatalog struct {
	catalog
	rig    *rig
	calls  *calls
	faulty objstore.Store
}

func (f *faultyCatalog) write(ctx context.Context, call func(context.Context, catalog) error) error {
	key := fmt.Sprintf("catalog/%p", &call)
	f.calls.noted.Store(key, func(ctx context.Context) error { return call(ctx, f.rig.open().catalog) })
	return f.faulty.Create(ctx, key, nil)
}

func (f *faultyCatalog) create(ctx context.Context, location string, schema *iceberg.Schema, spec partitionSpec, properties map[string]string) error {
	return f.write(ctx, func(ctx context.Context, c catalog) error { return c.create(ctx, location, schema, spec, properties) })
}

func (f *faultyCatalog) commit(ctx context.Context, base *metadata, c change) (*metadata, error) {
	reply := make(chan *metadata, 1)
	err := f.write(ctx, func(ctx context.Context, inner catalog) error {
		m, err := inner.commit(ctx, base, c)
		reply <- m
		return err
	})
	if err != nil {
		return nil, err
	}
	return <-reply, nil
}

// file stores records, given as JSON, in the layout's columns.
func (r *rig) file(name string, lines ...string) commit.Entry {
	f := must(format.New(format.Config{Format: format.Parquet, Schema: &r.layout.Schema, Table: true}))
	scanner := must(record.NewScanner(f.Fields()...))
	encoder := must(f.NewEncoder(format.Times{}, scanner))
	var rows []byte
	for _, line := range lines {
		r.check(scanner.Scan(&record.Record{Msg: &record.Message{}, Data: []byte(line)}))
		rows = must(encoder.Append(rows))
	}
	var data bytes.Buffer
	r.check(f.Write(&data, [][]byte{rows}))
	storetest.Put(r, r.store, name, data.Bytes())
	return commit.Entry{Name: name, Size: int64(data.Len()), Records: int64(len(lines)), SHA256: commit.Checksum(data.Bytes())}
}

// round commits a window to the target, but not to the table. Each argument is a file,
// of a record for each country that it lists as JSON.
func (r *rig) round(files ...string) []*commit.Manifest {
	start := noon.Add(time.Duration(r.commits) * time.Minute)
	m := &commit.Manifest{Header: commit.Header{
		PipelineID: "p", Commit: int64(r.commits), WindowStart: start.Format(time.RFC3339), WindowEnd: start.Add(time.Minute).Format(time.RFC3339),
	}}
	for i, countries := range files {
		var lines []string
		for country := range strings.FieldsSeq(countries) {
			lines = append(lines, fmt.Sprintf(`{"id":%d,"country":%s,"at":%q,"tip":1}`, r.records, country, m.WindowStart))
			r.records++
		}
		m.Files = append(m.Files, r.file(fmt.Sprintf("f=%d/part-%s%s", i, start.Format(windowLayout), naming.TableSuffix), lines...))
	}
	storetest.Put(r, r.store, commit.ManifestKey(m.Commit), m.Encode())
	r.commits++
	return []*commit.Manifest{m}
}

// append adds so many rounds of one record.
func (r *rig) append(rounds int) {
	r.Helper()
	for range rounds {
		r.check(r.table.Append(r.Context(), r.round(`"FR"`), r.layout))
	}
}

var keeper = Keeper{
	Fence: func(context.Context) error { return nil },
	Hold:  func(ctx context.Context, _ int64, work func(context.Context) error) error { return work(ctx) },
}

// later is when every snapshot but the current one is past the rig's retention.
func later() time.Time { return time.Now().Add(2 * time.Hour) }

func (r *rig) tend(now time.Time) {
	r.Helper()
	for more := true; more; {
		var err error
		more, err = r.table.Tend(r.Context(), r.layout.Upkeep, keeper, now)
		r.check(err)
	}
}

// rebuild accepts no loss.
func (r *rig) rebuild(t *Table) error {
	_, err := t.Rebuild(r.Context(), func(yield func(*commit.Manifest, error) bool) {
		for n := 0; n < r.commits && yield(commit.DecodeManifest(must(objstore.ReadAll(r.Context(), r.store, commit.ManifestKey(int64(n)))))); {
			n++
		}
	}, r.layout, func([]commit.Entry) bool { return false })
	return err
}

func (r *rig) head() *metadata { return must(r.open().catalog.load(r.Context())) }

func (r *rig) entries(m *metadata, s *snapshot) (files []iceberg.DataFile) {
	t := r.open()
	r.check(t.walk(r.Context(), m, must(t.readList(r.Context(), m, s)), func(_ iceberg.ManifestFile, e iceberg.ManifestEntry) { files = append(files, e.DataFile()) }))
	return files
}

func (r *rig) live() []iceberg.DataFile {
	m := r.head()
	return r.entries(m, m.snapshot(m.currentID()))
}

func (r *rig) rows(m *metadata, files []iceberg.DataFile) (rows []row) {
	for _, f := range files {
		key, _ := m.key(f.FilePath())
		data, err := objstore.ReadAll(r.Context(), r.store, key)
		r.check(err)
		rows = append(rows, must(parquet.Read[row](bytes.NewReader(data), int64(len(data))))...)
	}
	return rows
}

// ids reads a snapshot's records.
func (r *rig) ids(m *metadata, s *snapshot) (ids []int) {
	for _, row := range r.rows(m, r.entries(m, s)) {
		ids = append(ids, int(row.ID))
	}
	slices.Sort(ids)
	return ids
}

// wantRecords checks that the current snapshot has each record from the given one on
// once, that every kept snapshot can be read and has none twice, and that readers find the head.
func (r *rig) wantRecords(from int) {
	r.Helper()
	m := r.head()
	for _, s := range m.Snapshots {
		ids := r.ids(m, &s.known)
		if len(slices.Compact(slices.Clone(ids))) != len(ids) {
			r.Fatalf("snapshot %d has a record twice: %v", s.known.Sequence, ids)
		}
		if s.known.ID == m.currentID() && (len(ids) != r.records-from || len(ids) > 0 && ids[0] != from) {
			r.Fatalf("the table has the records %v, want %d to %d", ids, from, r.records-1)
		}
	}
	if m.snapshot(m.currentID()) == nil || m.number(commitsProperty) != int64(r.commits) {
		r.Fatalf("the table holds %d commits, want %d", m.number(commitsProperty), r.commits)
	}
	if r.where.Catalog == "" {
		storetest.Want(r, r.store, hintKey, fmt.Sprint(m.version))
	}
}

// wantNoGarbage moves the horizon to the head, and checks that only what that needs is left.
func (r *rig) wantNoGarbage() {
	r.Helper()
	r.append(1)
	r.tend(later())
	m := r.head()
	head := m.snapshot(m.currentID())
	needed := map[string]bool{head.List: true}
	for _, manifest := range must(r.table.readList(r.Context(), m, head)) {
		needed[manifest.FilePath()] = true
	}
	for _, f := range r.live() {
		needed[f.FilePath()] = true
	}
	for _, key := range storetest.Keys(r, r.store, "") {
		if (strings.HasSuffix(key, naming.TableSuffix) || strings.HasPrefix(key, m.avroDir()) || strings.HasPrefix(key, unsweptDir)) && !needed[m.path(key)] {
			r.Errorf("%s is left", key)
		}
	}
}

func (r *rig) wantBroken(err error, parts ...string) (remedy string) {
	r.Helper()
	broken, ok := errors.AsType[*Error](err)
	for _, part := range parts {
		if !ok || !strings.Contains(err.Error(), part) {
			r.Fatalf("got %v, want an *Error that says %q", err, part)
		}
	}
	return broken.Remedy
}

// foreignCatalog commits as another engine does, which knows nothing of Millrace's properties.
type foreignCatalog struct{ catalog }

func (f foreignCatalog) commit(ctx context.Context, base *metadata, c change) (*metadata, error) {
	c.properties = nil
	if _, err := f.catalog.commit(ctx, base, c); err != nil {
		return nil, err
	}
	return nil, io.EOF // so that nobody looks for the properties
}

// row is a record as other engines read and write it.
type row struct {
	ID int64     `parquet:"id,optional" json:"id"`
	At time.Time `parquet:"at,optional,timestamp(microsecond)" json:"at"`
}

// foreign makes another engine's snapshot, with so many new records. With rewrite, that takes the place of all files.
func (r *rig) foreign(rewrite bool, records int) {
	var files []iceberg.DataFile
	if rewrite {
		files = r.live()
	}
	rows := r.rows(r.head(), files)
	for range records {
		rows, r.records = append(rows, row{int64(r.records), noon}), r.records+1
	}
	r.foreignSwap(files, rows)
}

// foreignSwap makes another engine's snapshot, in which one file of these rows takes the place of others.
func (r *rig) foreignSwap(files []iceberg.DataFile, rows []row) {
	t, m := r.open(), r.head()
	t.catalog = foreignCatalog{t.catalog}
	s := t.newSnapshot(m, "overwrite")
	s.removed, s.touched = map[string]bool{}, map[string]bool{}
	for _, f := range files {
		key, _ := m.key(f.FilePath())
		s.removed[key] = false
	}
	r.check(t.walk(r.Context(), m, must(t.readList(r.Context(), m, m.snapshot(m.currentID()))), func(manifest iceberg.ManifestFile, e iceberg.ManifestEntry) {
		key, _ := m.key(e.DataFile().FilePath())
		if _, removed := s.removed[key]; removed {
			s.touched[manifest.FilePath()] = true
		}
	}))
	var lines []string
	for _, row := range rows {
		lines = append(lines, string(marshal(row)))
	}
	e := r.file(fmt.Sprintf("data/%d.parquet", s.Sequence), lines...)
	r.check(s.add(e, must(t.readStats(r.Context(), e)), m.SpecID, map[int]any{1000: nil, 1001: nil}))
	if err := s.commit(r.Context(), map[string]string{}); !errors.Is(err, io.EOF) {
		r.Fatal(err)
	}
}

// foreignExpiry takes out every snapshot but the current one. The test's own catalog then clears that one's parent.
func (r *rig) foreignExpiry() {
	m := r.head()
	must(r.open().catalog.commit(r.Context(), m, change{expired: m.expirable(later(), 0)}))
}

// update sends a catalog one update, with no requirement.
func (r *rig) update(c *rest, action string, fields object) {
	fields["action"] = marshal(action)
	must(c.call(r.Context(), "POST", c.table(), marshal(object{"requirements": marshal([]object{}), "updates": marshal([]object{fields})})))
}

func (r *rig) register(c *rest, file string) {
	must(c.call(r.Context(), "POST", strings.TrimSuffix(c.tables(), "tables")+"register", marshal(object{"name": marshal(c.name), "metadata-location": marshal(file)})))
}

// point moves a branch, or sets a tag.
func (r *rig) point(name, kind string, id int64) {
	m, to := r.head(), ref{"snapshot-id": marshal(id), "type": marshal(kind)}
	switch c := r.open().catalog.(type) {
	case *standalone:
		if m.Refs[name] = to; name == mainBranch {
			m.CurrentSnapshot = &id
		}
		must(c.commit(r.Context(), m, change{}))
	case *rest:
		to["ref-name"] = marshal(name)
		r.update(c, "set-snapshot-ref", to)
	}
}
