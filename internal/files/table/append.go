package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/objstore"
)

const (
	// commitTries is how often a commit gives way to others before it is left to the caller's back-off.
	commitTries = 10
	// readsAtOnce bounds the footers that are read in parallel.
	readsAtOnce = 32
)

// Layout is what a pipeline wants of its table.
type Layout struct {
	Schema     format.Schema
	Transforms []naming.Transform
	Upkeep     Upkeep
}

// Check refuses a table that a new pipeline cannot take. Without columns, that is any table.
func (t *Table) Check(ctx context.Context, l Layout) error {
	m, err := t.reload(ctx)
	switch {
	case m == nil:
		return err
	case m.number(commitsProperty) > 0:
		return &Error{t.name + " holds the commits of another pipeline", "take that over with create --continue, or choose another table"}
	case len(l.Schema.Listed()) == 0:
		if has, err := m.schema(); err == nil && has.NumFields() > 0 {
			return &Error{t.name + " exists, so its columns cannot be inferred: " + difference(has.Fields(), nil), "give --columns as the table has them and in its order, or choose another table"}
		}
		l.Schema = format.NewSchema(nil)
	}
	_, err = t.schemaChange(m, fieldsOf(l.Schema.Columns))
	return err
}

// added is a data file on its way into the table.
type added struct {
	commit.Entry
	stats       format.Stats
	partition   []iceberg.Literal
	partitioned bool
}

// addition is a snapshot that adds commits to the table.
type addition struct {
	files   []added
	commits int64 // that the table then holds
	final   *commit.Manifest
	longest time.Duration // of their windows
	// A table that is made anew goes on after the old one's sequence numbers, and with its count of removed records.
	after, removed int64
}

// cover takes the next commit in, and returns those of its files that have records.
func (a *addition) cover(m *commit.Manifest) []commit.Entry {
	start, _ := time.Parse(time.RFC3339, m.WindowStart) // the global window has neither
	end, _ := time.Parse(time.RFC3339, m.WindowEnd)
	a.commits, a.final, a.longest = m.Commit+1, m, max(a.longest, end.Sub(start))
	return slices.DeleteFunc(slices.Clone(m.Files), func(e commit.Entry) bool { return e.Records == 0 })
}

// Append adds the files of a round's commits in one snapshot, unless the table has them.
func (t *Table) Append(ctx context.Context, round []*commit.Manifest, l Layout) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	a, entries := &addition{}, []commit.Entry{}
	for _, m := range round {
		entries = append(entries, a.cover(m)...)
	}
	return t.add(ctx, a, l, func(m *metadata) (done bool, err error) {
		// Only now: a round that the table holds may have been compacted away.
		if done, err = t.holds(ctx, m, round); !done && err == nil && a.files == nil {
			if a.files, err = t.describe(ctx, entries, l); errors.Is(err, objstore.ErrNotFound) {
				err = cmp.Or(t.checkNeverHeld(ctx, entries), err)
			}
		}
		return done, err
	})
}

// checkNeverHeld refuses a table that lacks files which a rewrite has taken out of it, and so once had them.
func (t *Table) checkNeverHeld(ctx context.Context, entries []commit.Entry) error {
	rewrites, err := ReadRewrites(ctx, t.store)
	if slices.ContainsFunc(entries, func(e commit.Entry) bool { _, taken := rewrites.Taken[e.Name]; return taken }) {
		return t.dropped()
	}
	return err
}

// add commits an addition, unless the head holds it. The caller holds mu.
func (t *Table) add(ctx context.Context, a *addition, l Layout, holds func(head *metadata) (bool, error)) error {
	for conflicts := 0; ; {
		m, err := t.current(ctx)
		if err != nil {
			return err
		}
		if done, err := holds(m); done || err != nil {
			return err
		}
		// Each step but the last leaves a table that is read, and judged, again.
		done, err := t.step(ctx, m, a, l)
		if errors.Is(err, errConflict) {
			err = nil
		}
		if done || err != nil {
			return err
		}
		if conflicts++; conflicts > commitTries {
			return fmt.Errorf("committing to %s: %w, %d times in a row", t.name, errConflict, commitTries)
		}
	}
}

// holds reports whether the table has the round. If not, the round must be its next.
func (t *Table) holds(ctx context.Context, m *metadata, round []*commit.Manifest) (bool, error) {
	first, final := round[0].Commit, round[len(round)-1]
	has := int64(0)
	if m != nil {
		has = m.number(commitsProperty)
	}
	switch {
	case has == final.Commit+1 && m.Properties[digestProperty] == digestOf(final):
		return true, nil
	case has > first:
		return false, &Error{fmt.Sprintf("%s holds %d commits, which are not the %d before this pipeline's next: it is another pipeline's, or the target has gone back in time", t.name, has, first),
			"restore the target, or take the table's own over with create --continue"}
	}
	return false, t.checkCommits(ctx, has, first)
}

func digestOf(m *commit.Manifest) string {
	text := fmt.Appendf(nil, "%s %d", m.PipelineID, m.Commit)
	for _, e := range m.Files {
		text = fmt.Appendf(text, " %q %s", e.Name, e.SHA256)
	}
	return commit.Checksum(text)[:32]
}

func (t *Table) describe(ctx context.Context, entries []commit.Entry, l Layout) ([]added, error) {
	files := make([]added, len(entries))
	schema, fields := iceberg.NewSchema(0, fieldsOf(l.Schema.Columns)...), partitionFields(l.Schema, l.Transforms)
	return files, each(ctx, len(files), readsAtOnce, func(ctx context.Context, i int) (err error) {
		f := &files[i]
		f.Entry = entries[i]
		f.stats, err = t.readStats(ctx, f.Entry)
		f.partition, f.partitioned = partitionOf(fields, schema, f.stats)
		return err
	})
}

func (t *Table) readStats(ctx context.Context, e commit.Entry) (format.Stats, error) {
	object, err := t.store.Open(ctx, e.Name)
	if err != nil {
		return format.Stats{}, err
	}
	defer object.Close()
	stats, err := format.ReadStats(format.Part{ReaderAt: object, Size: e.Size})
	if err == nil && stats.Records != e.Records {
		err = fmt.Errorf("it has %d records, not %d", stats.Records, e.Records)
	}
	if err != nil {
		return stats, fmt.Errorf("reading the footer of %s: %w", e.Name, err)
	}
	return stats, nil
}

// step makes the next change that an addition needs: the table, its layout, or the snapshot.
func (t *Table) step(ctx context.Context, m *metadata, a *addition, l Layout) (done bool, err error) {
	if m == nil || m.number(commitsProperty) == 0 {
		if err := t.mark(ctx); err != nil {
			return false, err
		}
	}
	if m == nil {
		return false, t.create(ctx, l)
	}
	fields := partitionFields(l.Schema, l.Transforms)
	c, err := t.layoutChange(m, l, fields)
	if err != nil {
		return false, err
	}
	if plain, has := m.specFor(nil); c == nil && !has && slices.ContainsFunc(a.files, func(f added) bool { return !f.partitioned }) {
		c = &change{spec: &plain}
	}
	if c != nil {
		return false, t.commit(ctx, m, *c)
	}
	s := t.newSnapshot(m, "append")
	s.Sequence = max(s.Sequence, a.after+1)
	for _, f := range a.files {
		spec, _ := m.specFor(nil)
		if f.partitioned {
			spec, _ = m.specFor(fields)
		}
		values := map[int]any{} // as iceberg-go takes them
		for i, literal := range f.partition {
			if values[spec.Fields[i].ID] = nil; literal != nil {
				values[spec.Fields[i].ID] = literal.Any()
			}
		}
		if err := s.add(f.Entry, f.stats, spec.ID, values); err != nil {
			return false, err
		}
	}
	properties := l.Upkeep.properties()
	properties[commitsProperty], properties[digestProperty] = fmt.Sprint(a.commits), digestOf(a.final)
	properties[windowProperty] = fmt.Sprint(max(m.number(windowProperty), a.longest.Milliseconds()))
	if a.removed > 0 {
		properties[removedProperty] = fmt.Sprint(a.removed)
	}
	s.Summary[commitsProperty] = properties[commitsProperty] // for people: a summary does not outlast its snapshot
	err = s.commit(ctx, properties)
	return err == nil, err
}

// create makes the table. A catalog numbers its columns afresh, so columns that were
// not numbered in that way come in a second step.
func (t *Table) create(ctx context.Context, l Layout) error {
	fields, partitions := fieldsOf(l.Schema.Columns), partitionFields(l.Schema, l.Transforms)
	if checksum(fields) != checksum(fieldsOf(format.NewSchema(l.Schema.Listed()).Columns)) {
		fields, partitions = nil, nil
	}
	spec, _ := (&metadata{}).specFor(partitions)
	properties := l.Upkeep.properties()
	properties[schemaProperty], properties[partitionsProperty] = checksum(fields), fmt.Sprint(partitions)
	if err := t.catalog.create(ctx, t.location, iceberg.NewSchema(0, fields...), spec, properties); err != nil {
		return fmt.Errorf("creating %s: %w", t.name, err)
	}
	return nil
}

// layoutChange returns what gives the table the pipeline's columns and partitions, if anything.
func (t *Table) layoutChange(m *metadata, l Layout, partitions []partitionField) (*change, error) {
	fields, err := m.withSources(l.Schema)
	if err != nil {
		return nil, err
	}
	schema, err := t.schemaChange(m, fields)
	if err != nil {
		return nil, err
	}
	c := &change{schema: schema, properties: map[string]string{schemaProperty: checksum(fields), partitionsProperty: fmt.Sprint(partitions)}}
	spec, has := m.specFor(partitions)
	if !has {
		c.spec = &spec
	}
	if m.Properties[partitionsProperty] != c.properties[partitionsProperty] && spec.ID != m.SpecID {
		c.defaultSpec = &spec.ID
	}
	if c.schema == nil && c.spec == nil && m.has(c.properties) {
		return nil, nil
	}
	return c, nil
}

func (m *metadata) has(properties map[string]string) bool {
	for name, value := range properties {
		if m.Properties[name] != value {
			return false
		}
	}
	return true
}
