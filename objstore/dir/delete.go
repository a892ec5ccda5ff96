package dir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/millrace/millrace/objstore/internal/shared"
)

// Delete implements objstore.Store, and removes the folders that it empties.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	if err := shared.Check(ctx, "delete", keys...); err != nil || len(keys) == 0 {
		return err
	}
	return s.remove(keys, func(root *os.Root) error {
		runs := inRuns(keys, sameFolder)
		refused := make([][]error, len(runs))
		err := shared.Each(ctx, len(runs), workers, func(_ context.Context, i int) error {
			refused[i] = deleteRun(root, runs[i])
			return nil
		})
		if err != nil {
			return err
		}
		return shared.Refusals(slices.Concat(refused...), len(keys))
	})
}

// deleteRun removes keys of one folder, and returns an error for each that stays.
func deleteRun(root *os.Root, keys []string) (refused []error) {
	remove := root.Remove
	// The dot keeps a pipe that has the folder's name from being opened, which would block.
	if folder, err := root.OpenRoot(path.Dir(keys[0]) + "/."); err == nil {
		defer folder.Close()
		remove = func(key string) error { return folder.Remove(path.Base(key)) }
	}
	for _, key := range keys {
		// A folder that is not empty gives ErrExist; it is no object, so the key is missing.
		if err := remove(key); err != nil && !absent(err) && !errors.Is(err, fs.ErrExist) {
			refused = append(refused, shared.Wrap("delete", key, err))
		}
	}
	return refused
}

// Sweep implements objstore.Store.
func (s *Store) Sweep(ctx context.Context, prefix string) error {
	if err := shared.CheckSweep(ctx, prefix); err != nil {
		return err
	}
	folder := strings.TrimSuffix(prefix, "/")
	return shared.Wrap("sweep", prefix, s.remove([]string{folder}, func(root *os.Root) error {
		// A file with the folder's name is not under the prefix.
		if info, err := root.Lstat(folder); err != nil || !info.IsDir() {
			return unlessAbsent(err)
		}
		return root.RemoveAll(folder)
	}))
}

// remove is change for removals, which never make the directory.
func (s *Store) remove(keys []string, fn func(*os.Root) error) error {
	if _, err := os.Stat(s.path); err != nil {
		return unlessAbsent(err)
	}
	return s.change(keys, func(root *os.Root) error {
		defer prune(root, keys)
		return fn(root)
	})
}
