package s3

import (
	"context"
	"errors"
	"slices"

	"github.com/minio/minio-go/v7"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/internal/shared"
)

// deleteBatches is how many bulk deletes are in flight.
const deleteBatches = 8

// Delete implements objstore.Store.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	if err := shared.Check(ctx, "delete", keys...); err != nil {
		return err
	}
	return s.delete(ctx, keys)
}

func (s *Store) delete(ctx context.Context, keys []string) error {
	batches := slices.Collect(slices.Chunk(keys, deleteBatch))
	refused := make([][]error, len(batches))
	err := shared.Each(ctx, len(batches), deleteBatches, func(ctx context.Context, i int) (err error) {
		refused[i], err = s.deleteBatch(ctx, batches[i])
		return err
	})
	if err != nil {
		return err
	}
	return shared.Refusals(slices.Concat(refused...), len(keys))
}

// deleteBatch returns an error for each key that stays. A key counts as gone only
// when the store says so, since minio-go drops some per-key errors.
func (s *Store) deleteBatch(ctx context.Context, keys []string) (refused []error, err error) {
	answers := make(map[string]error, len(keys))
	asking := slices.Clone(keys)
	_ = s.retry(ctx, func() (again error) { // each key's last answer is looked at below
		if err = s.askToDelete(ctx, asking, answers); err != nil {
			return err
		}
		asking = slices.DeleteFunc(asking, func(key string) bool {
			answer := answers[s.prefix+key]
			if answer == nil || !transient(answer) {
				return true
			}
			again = answer
			return false
		})
		return again
	})
	if err != nil {
		return nil, shared.Wrap("delete", keys[0], s.explain(err))
	}
	outcomes := make([]error, len(keys))
	err = shared.Each(ctx, len(keys), gatherSpans, func(ctx context.Context, i int) error {
		name := s.prefix + keys[i]
		answer, answered := answers[name]
		if answered {
			answer = s.explain(answer)
		} else {
			answer = s.retry(ctx, func() error { return s.client.RemoveObject(ctx, s.bucket, name, minio.RemoveObjectOptions{}) })
		}
		if !errors.Is(answer, objstore.ErrNotFound) {
			outcomes[i] = shared.Wrap("delete", keys[i], answer)
		}
		return nil
	})
	return slices.DeleteFunc(outcomes, func(err error) bool { return err == nil }), err
}

// askToDelete sends one bulk delete, and notes by name what the store says of each key.
func (s *Store) askToDelete(ctx context.Context, keys []string, answers map[string]error) error {
	results, err := s.client.RemoveObjectsWithIter(ctx, s.bucket, func(yield func(minio.ObjectInfo) bool) {
		for _, key := range keys {
			if !yield(minio.ObjectInfo{Key: s.prefix + key}) {
				return
			}
		}
	}, minio.RemoveObjectsOptions{})
	if err != nil {
		return err
	}
	for result := range results {
		if result.ObjectName == "" && result.Err != nil {
			return result.Err
		}
		answers[result.ObjectName] = result.Err
	}
	return ctx.Err()
}

// Sweep implements objstore.Store.
func (s *Store) Sweep(ctx context.Context, prefix string) error {
	if err := shared.CheckSweep(ctx, prefix); err != nil {
		return err
	}
	// Uploads go first, so that none is completed behind the listing.
	errs := []error{s.abortUnder(ctx, s.prefix+prefix)}
	var keys []string
	err := s.list(ctx, prefix, func(info objstore.Info) bool {
		if keys = append(keys, info.Key); len(keys) == deleteBatch*deleteBatches {
			errs, keys = append(errs, s.delete(ctx, keys)), keys[:0]
		}
		return true
	})
	for _, err := range append(errs, err, s.delete(ctx, keys)) {
		if err != nil {
			return shared.Wrap("sweep", prefix, err)
		}
	}
	return nil
}
