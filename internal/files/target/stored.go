package target

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/objstore"
)

// listKeys returns the sorted keys under prefix.
func listKeys(ctx context.Context, store objstore.Store, prefix string) ([]string, error) {
	var keys []string
	for info, err := range store.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, info.Key)
	}
	slices.Sort(keys)
	return keys, nil
}

// readEach yields what read makes of each object under prefix, in the order of the
// keys, reading ahead in parallel. It goes on after an object's error.
func readEach[T any](ctx context.Context, store objstore.Store, prefix string, read func(context.Context, objstore.Store, string) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		keys, err := listKeys(ctx, store, prefix)
		if err != nil {
			var none T
			yield(none, err)
			return
		}
		readAll(ctx, store, keys, read)(yield)
	}
}

func readAll[T any](ctx context.Context, store objstore.Store, keys []string, read func(context.Context, objstore.Store, string) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for keys := range slices.Chunk(keys, manifestsAtOnce) {
			values, errs := make([]T, len(keys)), make([]error, len(keys))
			var reading sync.WaitGroup
			for i, key := range keys {
				reading.Go(func() { values[i], errs[i] = read(ctx, store, key) })
			}
			reading.Wait()
			for i := range keys {
				if !yield(values[i], errs[i]) {
					return
				}
			}
		}
	}
}

// Manifests yields a target's manifests in the order of their commits. One that
// is damaged or newer gives an *objstore.Error around a *commit.FormatError.
func Manifests(ctx context.Context, store objstore.Store) iter.Seq2[*commit.Manifest, error] {
	return readEach(ctx, store, commit.ManifestDir, readManifest)
}

// ReadManifest returns the manifest of one commit.
func ReadManifest(ctx context.Context, store objstore.Store, number int64) (*commit.Manifest, error) {
	return readManifest(ctx, store, commit.ManifestKey(number))
}

func readManifest(ctx context.Context, store objstore.Store, key string) (*commit.Manifest, error) {
	data, err := objstore.ReadAll(ctx, store, key)
	if err != nil {
		return nil, err
	}
	m, err := commit.DecodeManifest(data)
	if err == nil {
		err = checkManifest(key, m)
	}
	if err != nil {
		return nil, &objstore.Error{Op: "read", Key: key, Err: err}
	}
	return m, nil
}

func checkManifest(key string, m *commit.Manifest) error {
	if key != commit.ManifestKey(m.Commit) {
		return &commit.FormatError{What: "manifest", Err: fmt.Errorf("it is that of commit %d, under another name", m.Commit)}
	}
	for _, entry := range entries(m) {
		if err := objstore.CheckKey(entry.Name); err != nil {
			return &commit.FormatError{What: "manifest", Err: fmt.Errorf("it lists %q: %w", entry.Name, err)}
		}
	}
	return nil
}

func entries(m *commit.Manifest) []commit.Entry { return slices.Concat(m.Files, m.DeadLetters) }

// plans yields the stored plans. A planned name may hold a file of a commit that
// has no manifest yet.
func plans(ctx context.Context, store objstore.Store) iter.Seq2[*commit.Plan, error] {
	return readEach(ctx, store, commit.PlanDir, func(ctx context.Context, store objstore.Store, key string) (*commit.Plan, error) {
		plan, err := readPlan(ctx, store, key)
		if errors.Is(err, objstore.ErrNotFound) {
			return &commit.Plan{}, nil // a running finalizer drops old plans, whose manifests stand
		}
		return plan, err
	})
}

func readPlan(ctx context.Context, store objstore.Store, key string) (*commit.Plan, error) {
	data, err := objstore.ReadAll(ctx, store, key)
	if err != nil {
		return nil, err
	}
	plan, err := commit.DecodePlan(data)
	if err != nil {
		return nil, &objstore.Error{Op: "read", Key: key, Err: err}
	}
	return plan, nil
}
