package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/objstore"
)

// Rebuilt says what a table that was made anew holds.
type Rebuilt struct {
	Files   int64 `json:"files"`
	Records int64 `json:"records"`
	// Lost counts the committed records whose files are gone.
	Lost int64 `json:"lost"`
}

// Rebuild makes a lost table anew, as one snapshot of the given commits, from Millrace's own
// files and records. It deletes nothing. If files are gone, it goes on only if accept says so.
func (t *Table) Rebuild(ctx context.Context, commits iter.Seq2[*commit.Manifest, error], l Layout, accept func(lost []commit.Entry) bool) (done Rebuilt, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.checkVacant(ctx); err != nil {
		return done, err
	}
	a, files := &addition{}, map[string]commit.Entry{}
	for m, err := range commits {
		if err != nil {
			return done, err
		}
		if m.Commit != a.commits {
			return done, &Error{commit.ManifestKey(a.commits) + " is missing", "restore it"}
		}
		for _, e := range a.cover(m) {
			files[e.Name] = e
		}
	}
	if a.commits == 0 {
		return done, &Error{"nothing is committed yet", t.name + " appears with the first commit"}
	}
	if err := t.fenceRewrites(ctx); err != nil {
		return done, err
	}
	stands := map[string]bool{}
	for info, err := range t.store.List(ctx, "") {
		if err != nil {
			return done, err
		}
		stands[info.Key] = true
	}
	if err := t.replay(ctx, a, files, stands); err != nil {
		return done, err
	}
	var live, lost []commit.Entry
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if stands[name] {
			live = append(live, files[name])
		} else {
			lost, done.Lost = append(lost, files[name]), done.Lost+files[name].Records
		}
	}
	if len(lost) > 0 && !accept(lost) {
		return done, &Error{fmt.Sprintf("committed files with %d records are gone, such as %s", done.Lost, lost[0].Name),
			"restore them, or give --yes to make the table without them"}
	}
	if a.files, err = t.describe(ctx, live, l); err != nil {
		return done, fmt.Errorf("%w; if that file is damaged, restore it or move it out of the target, and give this command again", err)
	}
	err = t.add(ctx, a, l, func(m *metadata) (bool, error) {
		if m == nil || m.isVacant() {
			return false, nil
		} else if m.number(commitsProperty) < a.commits {
			return false, t.dropped()
		}
		return true, nil // by this call, whose reply was lost, or by another
	})
	done.Files, done.Records = t.Status().Files, t.Status().Records
	return done, err
}

// isVacant reports whether nobody has written to the table. Another engine's rows may be copies of Millrace's.
func (m *metadata) isVacant() bool { return m.number(commitsProperty) == 0 && m.currentID() == 0 }

// checkVacant leaves any other table alone, however damaged: it may have what other engines wrote.
func (t *Table) checkVacant(ctx context.Context) error {
	m, err := t.catalog.load(ctx)
	_, damaged := errors.AsType[*Error](err)
	switch {
	case errors.Is(err, errNoTable), err == nil && m.isVacant():
		return nil
	case err != nil && !damaged:
		return fmt.Errorf("reading %s: %w", t.name, err)
	}
	aside := "rename it in its catalog"
	if t.where.Catalog == "" {
		aside = "move the folder " + t.location + "/" + metadataDir + " out of the target"
	}
	return &Error{t.name + " is there, and is left as it is", "if `millrace verify` finds it broken, " + aside + " and give this command again"}
}

// fenceRewrites keeps the old table's owners from recording a rewrite after the replay. The new
// table's numbers go on from the records that are there, so a later replay would take it for the latest.
func (t *Table) fenceRewrites(ctx context.Context) error {
	notes, err := listKeys(ctx, t.store, unsweptDir)
	if err != nil {
		return err
	}
	return each(ctx, len(notes), readsAtOnce, func(ctx context.Context, i int) error {
		if _, err := t.settle(ctx, notes[i]); !errors.Is(err, objstore.ErrNotFound) {
			return err
		}
		return nil
	})
}

// replay applies the recorded rewrites to the committed files. Only the lost table knew which of
// them were committed, but a later one that takes the same file proves that an earlier was not,
// and so does a file of its own that is gone for no reason. Of any other, either outcome will do.
func (t *Table) replay(ctx context.Context, a *addition, files map[string]commit.Entry, stands map[string]bool) error {
	bySequence := map[int64][]rewrite{}
	if err := eachRewrite(ctx, t.store, rewritesDir, func(r rewrite) { bySequence[r.Sequence] = append(bySequence[r.Sequence], r) }); err != nil {
		return err
	}
	delete(bySequence, 0)
	taken := map[string]bool{}
	isTaken := func(e commit.Entry) bool { return taken[e.Name] }
	isGone := func(e commit.Entry) bool { return !taken[e.Name] && !stands[e.Name] }
	// Of rivals for one number, that which a later rewrite builds on was committed. A removal proves least.
	rank := func(r rewrite) int {
		if slices.ContainsFunc(r.Added, isTaken) {
			return 2
		}
		return min(1, len(r.Added))
	}
	apply := func(r rewrite) {
		for _, e := range r.Added {
			files[e.Name] = e
		}
		for _, e := range r.Removed {
			if taken[e.Name] = true; len(r.Added) == 0 {
				a.removed += e.Records
			}
		}
	}
	var incomplete []rewrite
	for _, sequence := range slices.Backward(slices.Sorted(maps.Keys(bySequence))) {
		a.after = max(a.after, sequence)
		for _, r := range slices.SortedStableFunc(slices.Values(bySequence[sequence]), func(a, b rewrite) int { return cmp.Compare(rank(b), rank(a)) }) {
			switch {
			case slices.ContainsFunc(r.Removed, isTaken):
			case rank(r) < 2 && slices.ContainsFunc(r.Added, isGone):
				incomplete = append(incomplete, r)
			default:
				apply(r)
			}
		}
	}
	// Files may also have been lost since. Then a rewrite is applied unless that loses more.
	lost := func(entries []commit.Entry) (records int64) {
		for _, e := range entries {
			if isGone(e) {
				records += e.Records
			}
		}
		return records
	}
	for _, r := range incomplete {
		if !slices.ContainsFunc(r.Removed, isTaken) && (rank(r) == 2 || lost(r.Added) <= lost(r.Removed)) {
			apply(r)
		}
	}
	for name := range taken {
		// Else its records would be in the table twice: in what it was made of, and in what was made of it.
		if _, known := files[name]; !known {
			return &Error{"a compaction took " + name + ", of which there is no record", "restore the folder " + rewritesDir}
		}
		delete(files, name)
	}
	return nil
}
