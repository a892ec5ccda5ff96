package finalizer

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/objstore"
)

// renameChunk is the number of copies between two progress reports.
const renameChunk = 10_000

// job is a final file that is more than a copy, and the entry to complete for it.
type job struct {
	file  *commit.PlannedFile
	entry *commit.Entry
	// stands says that the name is taken, as a rule by a predecessor's file.
	stands bool
}

// rename makes the commits' files, and returns each commit's entries.
func (t *term) rename(ctx context.Context, commits []commit.PlannedCommit, resumed bool) (entries [][]commit.Entry, err error) {
	var found map[string]int64
	if resumed {
		s, err := t.takeInventory(ctx, commits)
		if err != nil {
			return nil, err
		}
		found = s.found
	}
	var copies []objstore.Copy
	var jobs []job
	var standing []commit.Entry
	for _, c := range commits {
		list := make([]commit.Entry, len(c.Files))
		for i := range c.Files {
			f := &c.Files[i]
			list[i] = f.Entry()
			switch _, stands := found[f.Name]; {
			case len(f.From) != 1:
				jobs = append(jobs, job{f, &list[i], stands})
			case !stands:
				copies = append(copies, copyOf(f))
			default:
				standing = append(standing, list[i])
			}
		}
		entries = append(entries, list)
	}
	if err := each(ctx, len(standing), func(ctx context.Context, i int) error { return t.checkMade(ctx, standing[i]) }); err != nil {
		return nil, err
	}
	if err := t.copyAll(ctx, copies); err != nil {
		return nil, err
	}
	return entries, t.makeAll(ctx, jobs)
}

func (t *term) takenSincePlan(name string) error {
	return control.Haltf(control.NameTaken, "something else has taken the name %q in %s since the plan was made", name, t.p.Spec.To)
}

func copyOf(f *commit.PlannedFile) objstore.Copy {
	c := objstore.Copy{To: f.Name, From: make([]objstore.Info, len(f.From))}
	for i, from := range f.From {
		c.From[i] = objstore.Info{Key: from.Temp, Size: from.Size}
	}
	return c
}

func (t *term) copyAll(ctx context.Context, copies []objstore.Copy) error {
	left := len(copies)
	for chunk := range slices.Chunk(copies, renameChunk) {
		if len(copies) > renameChunk {
			progress := t.progress()
			progress.Waiting = fmt.Sprintf("commit %d has %d files left to rename", t.commits, left)
			if err := t.report(ctx, progress); err != nil {
				return err
			}
		}
		if err := t.store.Copy(ctx, chunk); err != nil {
			return fmt.Errorf("renaming: %w", err)
		}
		left -= len(chunk)
	}
	return nil
}

func (t *term) makeAll(ctx context.Context, jobs []job) error {
	return each(ctx, len(jobs), func(ctx context.Context, i int) error {
		j := jobs[i]
		made, err := t.join(ctx, j.file, j.stands)
		if err != nil {
			return fmt.Errorf("making %q: %w", j.file.Name, err)
		}
		j.entry.Size, j.entry.SHA256 = made.Size, made.SHA256
		return nil
	})
}
