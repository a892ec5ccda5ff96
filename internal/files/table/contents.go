package table

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/objstore"
)

// Contents is what a table holds, for verify to hold against the manifests.
type Contents struct {
	Status
	// Commits is how many of the pipeline's it holds, and Removed the records that Retain has taken out.
	Commits, Removed int64
	// Live are Millrace's files in the current snapshot, and Twice those that it lists again.
	Live  map[string]commit.Entry
	Twice []string
	// Foreign counts the records in the files of other engines.
	Foreign int64
	// Broken says why the table is not as Millrace left it, if it is not.
	Broken *Error
	Rewrites
}

// Rewrites is what the records of a table's rewrites name, by key.
type Rewrites struct {
	// Taken are files that were to be taken out. One that was rewritten has its checksum as it was read.
	Taken map[string]commit.Entry
	// Made are the files that were to come in their place.
	Made map[string]commit.Entry
}

// Contents reads the current snapshot, and then the rewrites. It writes nothing.
func (t *Table) Contents(ctx context.Context) (c *Contents, err error) {
	c = &Contents{Live: map[string]commit.Entry{}}
	m, err := t.catalog.load(ctx)
	if err == nil {
		err = t.readLive(ctx, m, c)
	}
	if broken, ok := errors.AsType[*Error](err); ok {
		c.Broken = broken
	} else if errors.Is(err, objstore.ErrNotFound) {
		c.Broken = &Error{fmt.Sprintf("%s lacks a file of its metadata: %v", t.name, err), "restore it"}
	} else if errors.Is(err, errUnreadable) {
		c.Broken = &Error{fmt.Sprintf("%s: %v", t.name, err), "restore it"}
	} else if err != nil && !errors.Is(err, errNoTable) {
		return nil, fmt.Errorf("reading %s: %w", t.name, err)
	}
	c.Rewrites, err = ReadRewrites(ctx, t.store)
	return c, err
}

func (t *Table) readLive(ctx context.Context, m *metadata, c *Contents) error {
	c.Status, c.Commits, c.Removed = m.status(), m.number(commitsProperty), m.number(removedProperty)
	if err := t.checkLineage(ctx, m); err != nil {
		return err
	}
	s := m.snapshot(m.currentID())
	if s == nil {
		return nil
	}
	manifests, err := t.readList(ctx, m, s)
	if err != nil {
		return err
	}
	return t.walk(ctx, m, manifests, func(_ iceberg.ManifestFile, entry iceberg.ManifestEntry) {
		f := entry.DataFile()
		key, ours := m.ours(f)
		if _, twice := c.Live[key]; twice {
			c.Twice = append(c.Twice, key)
		} else if ours {
			c.Live[key] = commit.Entry{Name: key, Size: f.FileSizeBytes(), Records: f.Count()}
		} else {
			c.Foreign += f.Count()
		}
	})
}

// ReadRewrites reads the records of a target's rewrites, and the notes of those that have none yet.
func ReadRewrites(ctx context.Context, store objstore.Store) (Rewrites, error) {
	all := Rewrites{map[string]commit.Entry{}, map[string]commit.Entry{}}
	for _, folder := range []string{unsweptDir, rewritesDir} { // a note goes only once its record stands
		err := eachRewrite(ctx, store, folder, func(r rewrite) {
			for _, e := range r.Removed {
				all.Taken[e.Name] = e
			}
			for _, e := range r.Added {
				all.Made[e.Name] = e
			}
		})
		if err != nil {
			return all, err
		}
	}
	return all, nil
}

// Holdings is what would go with a table that is dropped.
type Holdings struct {
	// Files and Records count Millrace's in the current snapshot.
	Files, Records int64
	// Foreign counts the records in other engines' files, on any branch or tag.
	Foreign int64
	// Unknown says why they could not be counted, if the table is damaged.
	Unknown error
}

// Holdings counts what Drop would take away, and is nil if that is no table.
func (t *Table) Holdings(ctx context.Context) (*Holdings, error) {
	h := &Holdings{}
	m, err := t.catalog.load(ctx)
	if errors.Is(err, errNoTable) || err == nil && t.isAnothers(m) {
		return nil, nil
	} else if err == nil {
		err = t.count(ctx, m, h)
	}
	if broken, ok := errors.AsType[*Error](err); ok {
		h.Unknown = errors.New(broken.Problem)
	} else if errors.Is(err, objstore.ErrNotFound) || errors.Is(err, errUnreadable) {
		h.Unknown = err
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w", t.name, err)
	}
	return h, nil
}

func (t *Table) count(ctx context.Context, m *metadata, h *Holdings) error {
	heads, foreign := map[int64]bool{m.currentID(): true}, map[string]bool{}
	for _, r := range m.Refs {
		heads[r.id()] = true
	}
	for id := range heads {
		s := m.snapshot(id)
		if s == nil {
			continue
		}
		manifests, err := t.readList(ctx, m, s)
		if err != nil {
			return err
		}
		err = t.walk(ctx, m, manifests, func(_ iceberg.ManifestFile, entry iceberg.ManifestEntry) {
			f := entry.DataFile()
			if key, ours := m.ours(f); ours && id == m.currentID() {
				h.Files, h.Records = h.Files+1, h.Records+f.Count()
			} else if !ours && !foreign[key] {
				foreign[key], h.Foreign = true, h.Foreign+f.Count()
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// isAnothers reports whether the catalog has the table's name for one that is elsewhere.
func (t *Table) isAnothers(m *metadata) bool {
	return t.where.Catalog != "" && canonical(m.Location) != t.location
}

// Drop takes the table out of its catalog and deletes the metadata that Millrace wrote.
// A table of that name which is elsewhere is another's, and stays.
func (t *Table) Drop(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.head, t.uuid, t.commits = nil, "", 0
	m, err := t.catalog.load(ctx)
	if t.where.Catalog == "" || err == nil && !t.isAnothers(m) {
		err = t.catalog.drop(ctx)
	}
	if err != nil && !errors.Is(err, errNoTable) {
		return fmt.Errorf("dropping %s: %w", t.name, err)
	}
	keys, err := listKeys(ctx, t.store, metadataDir+"millrace-")
	if err != nil {
		return err
	}
	return t.store.Delete(ctx, keys)
}

// Forget deletes Millrace's records of a table whose files are gone. The mark goes last.
func Forget(ctx context.Context, store objstore.Store) error {
	for _, folder := range []string{unsweptDir, rewritesDir} {
		if err := store.Sweep(ctx, folder); err != nil {
			return err
		}
	}
	return store.Delete(ctx, []string{whereKey})
}
