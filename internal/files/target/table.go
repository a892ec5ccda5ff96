package target

import (
	"context"
	"errors"
	"iter"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/objstore"
)

// FindTable opens the table that a target holds, or returns nil for plain files.
// Only a *Target brings the credentials for a catalog.
func FindTable(ctx context.Context, store objstore.Store) (*table.Table, error) {
	if t, ok := store.(*Target); ok {
		return table.Find(ctx, t, t.Location.String(), t.config.Catalogs)
	}
	return table.Find(ctx, store, "the target", table.Access{})
}

// OpenTable opens the target as a table, which need not exist.
func (t *Target) OpenTable(where table.Where) (*table.Table, error) {
	return table.Open(t, t.Location.String(), where, t.config.Catalogs)
}

// FinishedCommits returns how many commits the target proves to be over, and so to be in its table.
func FinishedCommits(ctx context.Context, store objstore.Store) (int64, error) {
	head, err := ReadHead(ctx, store)
	if err != nil {
		return 0, err
	}
	if marked, err := isMarked(ctx, store); err != nil || marked && head.Ended {
		return head.Next, err
	} else if head.Plan == nil {
		return 0, nil
	}
	return head.Plan.Commits[0].Commit, nil
}

// WholeRounds yields the manifests of the rounds that have all of theirs, in order.
func WholeRounds(ctx context.Context, store objstore.Store, head *Head) iter.Seq2[*commit.Manifest, error] {
	return func(yield func(*commit.Manifest, error) bool) {
		end := head.Next
		if head.Plan != nil { // a round's last manifest is stored last
			if _, err := store.Stat(ctx, commit.ManifestKey(end-1)); errors.Is(err, objstore.ErrNotFound) {
				end = head.Plan.Commits[0].Commit
			} else if err != nil {
				yield(nil, err)
				return
			}
		}
		for m, err := range Manifests(ctx, store) {
			if err == nil && m.Commit >= end || !yield(m, err) {
				return
			}
		}
	}
}

// TableReport is what Verify found of a table.
type TableReport struct {
	Snapshot int64     `json:"snapshot,string"`
	Time     time.Time `json:"time,omitzero"`
	Files    int64     `json:"files"`
	Records  int64     `json:"records"`
	// Replaced counts the committed files that other engines have taken out.
	Replaced int `json:"replaced"`
	// Waiting counts the records of the last round, if the table does not have that yet.
	Waiting int64 `json:"waiting"`
}

// fates is what may have become of the committed files since their manifests were written.
type fates struct {
	removals removals
	table    *table.Contents // nil for plain files
}

func readFates(ctx context.Context, store objstore.Store) (f fates, err error) {
	if f.removals, err = readRemovals(ctx, store); err != nil {
		return f, err
	}
	t, err := FindTable(ctx, store)
	if t != nil && err == nil {
		f.table, err = t.Contents(ctx)
	}
	return f, err
}

// holding is the part of a verifier that follows files which are removed or rewritten.
type holding struct {
	fates
	settled  int64          // the commits whose rounds were over when the target was listed
	records  int64          // of the commits that the table holds
	replaced []commit.Entry // out of the table, and not by Millrace
	lacking  int64          // records of settled commits that the table does not hold
	waiting  int64          // and those of later ones
	absent   []absence      // guarded by the verifier's mu
}

// absence is a file that was not there when it was looked for.
type absence struct {
	commit.Entry
	manifest *commit.Manifest // nil for a rewritten file
}

// notePlan learns from a plan's key that all the commits before it are finished.
func (h *holding) notePlan(key string) {
	if digits, isPlan := strings.CutSuffix(path.Base(key), ".plan"); isPlan && strings.HasPrefix(key, commit.PlanDir) {
		first, _ := strconv.ParseInt(digits, 10, 64) // another name says nothing
		h.settled = max(h.settled, first)
	}
}

func (v *verifier) readFates(ctx context.Context) (err error) {
	if v.fates, err = readFates(ctx, v.store); v.table == nil {
		return err
	}
	// What a table does not name is never read, and may be another engine's.
	maps.DeleteFunc(v.found, func(name string, _ bool) bool {
		_, made := v.table.Made[name]
		return made || !strings.HasSuffix(name, naming.TableSuffix) && !strings.HasPrefix(name, commit.DeadLetterDir)
	})
	return err
}

// mustStand reports whether a committed file is still to be there.
func (v *verifier) mustStand(m *commit.Manifest, entry commit.Entry) bool {
	switch t := v.table; {
	case strings.HasPrefix(entry.Name, commit.DeadLetterDir):
	case v.removals.cover(m.Commit, windowEnd(m)):
		v.report.Removed += entry.Records
		return false
	case t == nil || entry.Records == 0:
	case m.Commit >= t.Commits:
		if m.Commit < v.settled || v.marked {
			v.lacking += entry.Records
		} else {
			v.waiting += entry.Records
		}
		_, taken := t.Taken[entry.Name]
		return !taken
	default:
		v.records += entry.Records
		if _, live := t.Live[entry.Name]; live {
			return true
		}
		if !v.wasTaken(entry) {
			v.replaced = append(v.replaced, entry)
		}
		return false
	}
	return true
}

// wasTaken reports whether a rewrite names the file, and checks what that read.
func (v *verifier) wasTaken(entry commit.Entry) bool {
	read, taken := v.table.Taken[entry.Name]
	if read.SHA256 != "" && entry.SHA256 != "" && read.SHA256 != entry.SHA256 {
		v.problem(Changed, entry.Name, "its SHA-256 was %s when it was compacted, and %s when it was written", read.SHA256, entry.SHA256)
	}
	return taken
}

// checkTable holds the current snapshot against the manifests.
func (v *verifier) checkTable(ctx context.Context) error {
	const name = "metadata/"
	t := v.table
	if t == nil {
		return nil
	}
	v.report.Removed = t.Removed
	v.report.Table = &TableReport{Snapshot: t.Snapshot, Time: t.Time, Files: t.Files, Records: t.Records, Replaced: len(v.replaced), Waiting: v.waiting}
	if t.Broken != nil {
		v.problem(Inconsistent, name, "%v", t.Broken.WithoutHalt())
		v.report.Table.Replaced = 0 // its files are not known
		return nil                  //nolint:nilerr // it is a finding of the report
	}
	for _, twice := range t.Twice {
		v.problem(Inconsistent, twice, "the table lists it twice")
	}
	for _, made := range t.Made {
		v.wasTaken(made)
	}
	files, ctx := errgroup.WithContext(ctx)
	files.SetLimit(verifyAtOnce)
	var live int64
	for _, key := range slices.Sorted(maps.Keys(t.Live)) {
		live += t.Live[key].Records
		if made, ok := t.Made[key]; ok {
			files.Go(func() error { return v.checkFile(ctx, nil, made) })
		} else if _, listed := v.listed[key]; !listed && !v.unreadable {
			v.problem(Inconsistent, key, "the table has it, but no manifest lists it")
		}
	}
	switch want := v.records - t.Removed; {
	case v.unreadable:
	case v.lacking > 0:
		v.problem(Inconsistent, name, "the table holds only %d commits, and lacks %d records of later ones: it was dropped, replaced or restored; bring it back, or run millrace rebuild", t.Commits, v.lacking)
	case live > want:
		v.problem(Inconsistent, name, "the table has %d records in Millrace's files, but only %d were committed and not removed", live, want)
	case live+t.Foreign < want:
		v.problem(Inconsistent, name, "the table has %d records, but %d were committed and not removed: another engine has deleted some, or a rebuild went on without them", live+t.Foreign, want)
		for i := 0; i < len(v.replaced) && t.Foreign == 0; i++ {
			v.problem(Missing, v.replaced[i].Name, "it has %d records, and was taken out of the table with nothing in its place", v.replaced[i].Records)
		}
	}
	return files.Wait()
}

// checkAbsent asks again what has become of the files that were not there: a running
// pipeline may have removed them meanwhile.
func (v *verifier) checkAbsent(ctx context.Context) error {
	if len(v.absent) == 0 {
		return nil
	}
	now, err := readFates(ctx, v.store)
	if err != nil {
		return err
	}
	for _, file := range v.absent {
		m, data := file.manifest, !strings.HasPrefix(file.Name, commit.DeadLetterDir)
		if t := now.table; t != nil {
			_, live := t.Live[file.Name]
			if _, taken := t.Taken[file.Name]; taken && !live {
				continue
			}
		}
		switch {
		case m == nil:
			v.problem(Missing, file.Name, "the table lists it, with %d records", file.Records)
		case !data || !now.removals.cover(m.Commit, windowEnd(m)):
			v.problem(Missing, file.Name, "commit %d lists it, with %d records", m.Commit, file.Records)
		}
	}
	return nil
}
