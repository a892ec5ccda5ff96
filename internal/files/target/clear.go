package target

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/versioned"
	"github.com/millrace/millrace/objstore"
)

const (
	// manifestsAtOnce is how many manifests or plans are fetched in parallel.
	manifestsAtOnce = 32
	// clearBatch is how many names are gathered for one delete while a target is cleared.
	clearBatch = 8000
)

// Clear deletes what Millrace wrote in a target, and nothing else. The pipeline
// that wrote it must have been deleted or have finished. If a manifest or a plan
// cannot be read, nothing is touched. Joins is as for ReadOutput.
//
// An interrupted Clear is finished by the next: the lists go after the files that
// they name, and the owner file, which says that clearing has begun, goes last.
func Clear(ctx context.Context, store objstore.Store, joins *format.Format) error {
	output, err := ReadOutput(ctx, store, joins)
	if err != nil {
		return err
	}
	if err := beginClearing(ctx, store); err != nil {
		return err
	}
	if t, err := FindTable(ctx, store); err != nil {
		return err
	} else if t != nil {
		if err := t.Drop(ctx); err != nil {
			return err
		}
	}
	// Markers go first, so that no reader takes a folder that is losing files for whole.
	for _, keys := range [][]string{output.markers, output.files} {
		for batch := range slices.Chunk(keys, clearBatch) {
			if err := store.Delete(ctx, batch); err != nil {
				return err
			}
		}
	}
	if err := table.Forget(ctx, store); err != nil {
		return err
	}
	for _, folder := range []string{removalDir, commit.TempDir, commit.DeadLetterDir, commit.UnclaimedDir, commit.StateDir, probeDir, commit.PlanDir, commit.ManifestDir} {
		if err := store.Sweep(ctx, folder); err != nil {
			return err
		}
	}
	return store.Delete(ctx, []string{commit.OwnerKey})
}

func beginClearing(ctx context.Context, store objstore.Store) error {
	owner, err := ReadOwner(ctx, store)
	_, unreadable := errors.AsType[*commit.FormatError](err)
	switch {
	case errors.Is(err, objstore.ErrNotFound), err == nil && owner.Clearing:
		return nil
	case unreadable && !versioned.IsNewer(err): // it names no file, so its damage hides none
	case err != nil:
		return err
	}
	// Without its fingerprints, no command takes the rest for its own finished work.
	return PutOwner(ctx, store, Owner{Pipeline: owner.Pipeline, ID: owner.ID, Clearing: true})
}
