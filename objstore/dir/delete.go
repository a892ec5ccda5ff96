package dir

import (
	"context"
	"errors"
	"io/fs"
	"os"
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
		refused := make([]error, len(keys))
		err := shared.Each(ctx, len(keys), workers, func(_ context.Context, i int) error {
			// A folder that is not empty gives ErrExist; it is no object, so the key is missing.
			if err := root.Remove(keys[i]); !absent(err) && !errors.Is(err, fs.ErrExist) {
				refused[i] = shared.Wrap("delete", keys[i], err)
			}
			return nil
		})
		if err != nil {
			return err
		}
		return shared.Refusals(slices.DeleteFunc(refused, func(err error) bool { return err == nil }), len(keys))
	})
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
