// Package table keeps a target's files as an Apache Iceberg table, of format version 2,
// in a REST catalog or standing alone. It knows neither NATS nor the finalizer's loop.
//
// Its invariants:
//   - The number of commits in the table is a table property. It changes only with a
//     new snapshot, in one update that asserts the branch's head, so it never goes back.
//   - After a conflict or a doubt, the table is read again before anything else.
//   - A rewrite is recorded before it is committed, and is committed at the recorded
//     sequence number or never.
//   - A file is deleted only if Millrace wrote it, and no snapshot that is kept or
//     can still be committed holds it. Clocks decide what is kept, and nothing else.
package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/objstore"
)

// The table properties that are Millrace's.
const (
	commitsProperty    = "millrace.commits"       // how many the table holds
	digestProperty     = "millrace.last-manifest" // a checksum of the last one
	snapshotProperty   = "millrace.snapshot"      // the last that Millrace made
	sequenceProperty   = "millrace.sequence"      // and its sequence number
	witnessProperty    = "millrace.witness"       // what stands for it once it has expired
	schemaProperty     = "millrace.schema"        // a checksum of the schema that it last set
	partitionsProperty = "millrace.partitions"    // the partition spec that it last set
	windowProperty     = "millrace.longest-window-ms"
	removedProperty    = "millrace.removed-records" // by --retain
)

// Error says that the table is not as Millrace left it, or can take it. No retry mends that.
type Error struct{ Problem, Remedy string }

func (e *Error) Error() string { return e.Problem + "; " + e.Remedy }

// update ends the remedy of a pipeline that has halted.
const update = ", then run millrace update"

// rebuild is the way on that needs no backup.
const rebuild = ", or run millrace rebuild to make it anew from Millrace's files"

// WithoutHalt returns the error for a command that has halted no pipeline.
func (e *Error) WithoutHalt() *Error { return &Error{e.Problem, strings.TrimSuffix(e.Remedy, update)} }

// Table is an open table. It is safe for concurrent use, but for one Tend or Compact at a time.
type Table struct {
	store    objstore.Store
	catalog  catalog
	where    Where
	location string
	name     string // in messages

	mu      sync.Mutex // held from reading the head until the commit on it has ended
	head    *metadata  // nil after any doubt
	commits int64      // that the table is known to have been given
	uuid    string     // of the table in which this handle has seen commits
	lastAt  string     // the last metadata file that was seen
	list    manifestList
	status  atomic.Pointer[Status]

	seen   map[string]*survey // by manifest
	shapes map[string]string  // a checksum of the schema of each small file
	swept  [2]int64           // the horizon of the last whole sweep
}

// Open returns the table in a target, which is at url. It sends no request.
func Open(store objstore.Store, url string, where Where, access Access) (*Table, error) {
	t := &Table{store: store, where: where, location: canonical(url), name: "the table at " + url, shapes: map[string]string{}}
	if where.Catalog == "" {
		t.catalog = &standalone{store: store, location: t.location}
		return t, nil
	}
	catalog, err := newREST(where, access)
	t.catalog, t.name = catalog, "the table "+where.Name
	return t, err
}

// canonical spells a location as Millrace writes it. Other engines have other schemes for the same.
func canonical(url string) string {
	url = strings.TrimSuffix(url, "/")
	scheme, rest, ok := strings.Cut(url, ":/")
	switch {
	case strings.HasPrefix(url, "/"):
		return "file://" + url
	case ok && scheme == "file":
		return "file:///" + strings.TrimLeft(rest, "/")
	case ok && (scheme == "s3a" || scheme == "s3n"):
		return "s3:/" + rest
	}
	return url
}

// Where says in which catalog the table is.
func (t *Table) Where() Where { return t.where }

// Expect says that so many commits are finished, so that a table which lacks their records has lost them.
func (t *Table) Expect(commits int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.commits = max(t.commits, commits)
}

// current returns the head, which is nil if there is no table yet. The caller holds mu.
func (t *Table) current(ctx context.Context) (*metadata, error) {
	if t.head != nil {
		return t.head, nil
	}
	m, err := t.catalog.load(ctx)
	switch {
	case errors.Is(err, errNoTable) && t.uuid != "":
		return nil, t.dropped()
	case errors.Is(err, errNoTable):
		return nil, t.checkCommits(ctx, 0, t.commits)
	case err != nil:
		return nil, fmt.Errorf("reading %s: %w", t.name, err)
	}
	if err := t.check(ctx, m); err != nil {
		return nil, err
	}
	if err := t.catalog.publish(ctx, m); err != nil {
		return nil, fmt.Errorf("pointing readers at %s: %w", t.name, err)
	}
	t.remember(m)
	return m, nil
}

func (t *Table) remember(m *metadata) {
	t.status.Store(new(m.status()))
	if t.head = m; m.number(commitsProperty) > 0 {
		// A namesake's files have the same names.
		t.commits, t.uuid, t.lastAt = max(t.commits, m.number(commitsProperty)), m.UUID, m.file
	}
}

// reload returns the head as the catalog has it now.
func (t *Table) reload(ctx context.Context) (*metadata, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.head = nil
	return t.current(ctx)
}

func (t *Table) dropped() *Error {
	problem := t.name + " was dropped or replaced: it lacks commits that Millrace has made, whose files are still in the target"
	if _, alone := t.catalog.(*standalone); alone {
		return &Error{problem, "restore the folder " + t.location + "/" + metadataDir + rebuild + update}
	}
	file := "the newest metadata file in " + t.location + "/" + metadataDir
	if t.lastAt != "" {
		file = t.lastAt
	}
	return &Error{problem, "register the table under its name again from " + file + rebuild + update}
}

// check refuses a table that is not the one which Millrace left.
func (t *Table) check(ctx context.Context, m *metadata) error {
	if t.uuid != "" && t.uuid != m.UUID {
		return t.dropped()
	}
	if err := t.checkCommits(ctx, m.number(commitsProperty), t.commits); err != nil {
		return err
	}
	switch {
	case m.FormatVersion != formatVersion:
		return &Error{fmt.Sprintf("%s has format version %d, and Millrace writes only version %d", t.name, m.FormatVersion, formatVersion),
			"register it again from a metadata file of before the upgrade" + rebuild + update}
	case canonical(m.Location) != t.location:
		return &Error{fmt.Sprintf("%s has the location %s, not %s", t.name, m.Location, t.location), "give its location as --to, or choose another --table-name"}
	}
	return t.checkLineage(ctx, m)
}

// checkCommits refuses a table that has fewer commits than it was given, unless the
// others have no record: those may have come before the table could be made.
func (t *Table) checkCommits(ctx context.Context, has, given int64) error {
	for n := given - 1; n >= has; n-- {
		data, err := objstore.ReadAll(ctx, t.store, commit.ManifestKey(n))
		if err != nil {
			return err
		}
		lacking, err := commit.DecodeManifest(data)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(lacking.Files, func(e commit.Entry) bool { return e.Records > 0 }) {
			return t.dropped()
		}
	}
	return nil
}

// commit makes a change to the head m. The caller holds mu.
func (t *Table) commit(ctx context.Context, m *metadata, c change) error {
	t.head = nil
	next, err := t.catalog.commit(ctx, m, c)
	if err != nil {
		return fmt.Errorf("committing to %s: %w", t.name, err)
	}
	if c.snapshot != nil && next.number(sequenceProperty) < c.snapshot.Sequence {
		return fmt.Errorf("committing to %s: the catalog answered with a table that lacks the commit", t.name)
	}
	t.remember(next)
	return nil
}

// Status is what a table holds.
type Status struct {
	Snapshot       int64
	Time           time.Time
	Files, Records int64
}

func (m *metadata) status() Status {
	s := m.snapshot(m.currentID())
	if s == nil {
		return Status{}
	}
	files, _ := strconv.ParseInt(s.Summary["total-data-files"], 10, 64) // another engine may leave them out
	records, _ := strconv.ParseInt(s.Summary["total-records"], 10, 64)
	return Status{s.ID, time.UnixMilli(s.Time).UTC(), files, records}
}

// Status describes the table as it was last seen. It never waits for a commit.
func (t *Table) Status() Status {
	if s := t.status.Load(); s != nil {
		return *s
	}
	return Status{}
}

type manifestList struct {
	path      string
	manifests []iceberg.ManifestFile
}
