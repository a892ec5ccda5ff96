package target

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/files/commit"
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
// cannot be read, nothing is touched.
//
// An interrupted Clear is finished by the next: the lists go after the files that
// they name, and the owner file, which says that clearing has begun, goes last.
func Clear(ctx context.Context, store objstore.Store) error {
	markers, files, err := written(ctx, store)
	if err != nil {
		return fmt.Errorf("cannot tell which files Millrace wrote, so none is deleted; remove the old output by hand: %w", err)
	}
	if err := beginClearing(ctx, store); err != nil {
		return err
	}
	// Markers go first, so that no reader takes a folder that is losing files for whole.
	for _, keys := range [][]string{markers, files} {
		for batch := range slices.Chunk(keys, clearBatch) {
			if err := store.Delete(ctx, batch); err != nil {
				return err
			}
		}
	}
	for _, folder := range []string{commit.TempDir, commit.DeadLetterDir, probeDir, commit.PlanDir, commit.ManifestDir} {
		if err := store.Sweep(ctx, folder); err != nil {
			return err
		}
	}
	return store.Delete(ctx, []string{commit.OwnerKey})
}

// WouldClear returns one of the local files that Clear would delete, or "".
func (t *Target) WouldClear(ctx context.Context, paths []string) (string, error) {
	if t.Location.Bucket != "" || len(paths) == 0 {
		return "", nil
	}
	root, err := filepath.EvalSymlinks(t.Location.Path)
	if err != nil {
		return "", err
	}
	_, files, err := written(ctx, t)
	if err != nil {
		return "", fmt.Errorf("cannot tell which files Millrace wrote, so none is deleted; remove the old output by hand: %w", err)
	}
	for _, given := range paths {
		full, err := filepath.Abs(given)
		if err == nil {
			full, err = filepath.EvalSymlinks(full)
		}
		if err != nil {
			return "", err
		}
		key, inside := strings.CutPrefix(filepath.ToSlash(full), strings.TrimSuffix(filepath.ToSlash(root), "/")+"/")
		if _, listed := slices.BinarySearch(files, key); inside && (listed || strings.HasPrefix(key, commit.Dir)) {
			return given, nil
		}
	}
	return "", nil
}

// written returns the names that the manifests and plans account for.
func written(ctx context.Context, store objstore.Store) (markers, files []string, err error) {
	folders := make(map[string]bool)
	for m, err := range Manifests(ctx, store) {
		if err != nil {
			return nil, nil, err
		}
		folders[commit.Success] = true
		for _, file := range m.Files {
			files = append(files, file.Name)
			if m.Window == commit.GlobalWindow {
				continue // only a windowed write marks its folders
			}
			for folder := path.Clean(file.Destination); folder != "." && folder != "/"; folder = path.Dir(folder) {
				folders[commit.SuccessKey(folder)] = true
			}
		}
	}
	for names, err := range plannedNames(ctx, store) {
		if err != nil {
			return nil, nil, err
		}
		files = append(files, names...)
	}
	slices.Sort(files)
	markers, err = ownMarkers(ctx, store, slices.Sorted(maps.Keys(folders)))
	return markers, slices.Compact(files), err
}

// ownMarkers keeps the markers that stand and are empty, as Millrace's are.
func ownMarkers(ctx context.Context, store objstore.Store, keys []string) ([]string, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(manifestsAtOnce)
	for i, key := range keys {
		group.Go(func() error {
			info, err := store.Stat(ctx, key)
			if errors.Is(err, objstore.ErrNotFound) || err == nil && info.Size > 0 {
				keys[i], err = "", nil
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" }), err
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
	return putOwner(ctx, store, Owner{Pipeline: owner.Pipeline, ID: owner.ID, Clearing: true})
}
