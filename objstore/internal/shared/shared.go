// Package shared holds what both stores must do alike: check arguments, read
// sources as one stream, compare bytes and work in parallel.
package shared

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/objstore"
)

// Wrap names the operation and the key, unless err is nil or names a key already.
func Wrap(op, key string, err error) error {
	if err == nil {
		return nil
	}
	if _, named := errors.AsType[*objstore.Error](err); named {
		return err
	}
	return &objstore.Error{Op: op, Key: key, Err: err}
}

// Check refuses a call whose context has ended, or that has an invalid key.
func Check(ctx context.Context, op string, keys ...string) error {
	for _, key := range keys {
		if err := objstore.CheckKey(key); err != nil {
			return Wrap(op, key, err)
		}
	}
	return ctx.Err()
}

// CheckPrefix refuses a prefix whose folders are not a valid key.
func CheckPrefix(ctx context.Context, op, prefix string) error {
	if i := strings.LastIndexByte(prefix, '/'); i >= 0 {
		return Check(ctx, op, prefix[:i])
	}
	return ctx.Err()
}

// CheckSweep refuses anything but a folder, so that no slip sweeps a whole store
// or a folder's namesakes.
func CheckSweep(ctx context.Context, prefix string) error {
	if !strings.HasSuffix(prefix, "/") {
		return Wrap("sweep", prefix, fmt.Errorf("%w: a folder ends with a slash", objstore.ErrBadKey))
	}
	return CheckPrefix(ctx, "sweep", prefix)
}

// CheckCopies refuses a batch before any of it is done.
func CheckCopies(ctx context.Context, copies []objstore.Copy) error {
	for _, c := range copies {
		if err := objstore.CheckKey(c.To); err != nil {
			return Wrap("copy to", c.To, err)
		}
		if len(c.From) == 0 {
			return Wrap("copy to", c.To, errors.New("no source is given"))
		}
		for _, from := range c.From {
			if err := objstore.CheckKey(from.Key); err != nil {
				return Wrap("copy from", from.Key, err)
			}
		}
	}
	return ctx.Err()
}

// Each calls fn for 0 to n-1 on at most workers goroutines, and stops at the first error.
func Each(ctx context.Context, n, workers int, fn func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(n, workers) {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := fn(ctx, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// Refusals sums up the keys, of so many, that a bulk delete left behind.
func Refusals(refused []error, of int) error {
	const shown = 5
	if len(refused) == 0 {
		return nil
	}
	err := refused[0]
	for _, next := range refused[1:min(shown, len(refused))] {
		err = fmt.Errorf("%w; %w", err, next)
	}
	return fmt.Errorf("%d of %d objects were not deleted: %w", len(refused), of, err)
}
