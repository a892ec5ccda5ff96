// Package target opens the place where a pipeline's files land, and reads and
// removes what Millrace keeps there. It needs no NATS.
//
// A target has one owner at a time. Only a manifest or a plan makes a file
// Millrace's, and nothing else outside _millrace/ is ever deleted.
package target

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/dir"
	"github.com/millrace/millrace/objstore/s3"
)

// probeDir is apart from the temp folder, whose sweep could spoil a probe.
const probeDir = commit.Dir + "probe/"

// Config is how a process reaches targets. None of it belongs in a spec.
type Config struct {
	S3 s3.Config
	// Catalogs is how the catalogs of tables are reached.
	Catalogs table.Access
	// NoSync lets a directory report writes before they reach the disk.
	NoSync bool
	// Allow lists the only places that may be opened. Empty allows all.
	Allow AllowList
}

// Target is an open target.
type Target struct {
	objstore.Store
	Location Location
	bucket   *s3.Store // nil for a directory
	config   Config
}

// Open opens a directory or s3://bucket/prefix. It writes nothing and sends no
// request, so its errors are mistakes in the settings, or ErrNotAllowed.
func Open(url string, config Config) (*Target, error) {
	location, err := Parse(url)
	if err != nil {
		return nil, err
	}
	resolved, err := config.Allow.admit(location)
	if err != nil {
		return nil, err
	}
	t := &Target{Location: location, config: config}
	if resolved.Bucket == "" {
		t.Store, err = dir.Open(resolved.Path, dir.Options{NoSync: config.NoSync})
	} else {
		t.bucket, err = s3.Open(resolved.Bucket, resolved.Path, config.S3)
		t.Store = t.bucket
	}
	if err != nil {
		return nil, fmt.Errorf("the target %s: %w", location, err)
	}
	return t, nil
}

// Beside opens another place with the target's own settings.
func (t *Target) Beside(l Location) (*Target, error) { return Open(l.String(), t.config) }

// Close drops the target's idle connections.
func (t *Target) Close() error {
	if t.bucket == nil {
		return nil
	}
	return t.bucket.Close()
}

// MakeBucket makes the target's bucket unless it exists. A directory needs nothing made.
func (t *Target) MakeBucket(ctx context.Context) error {
	if t.bucket == nil {
		return nil
	}
	return t.bucket.MakeBucket(ctx)
}

// Reach checks, writing nothing, that the target can be read.
func (t *Target) Reach(ctx context.Context) error {
	if t.bucket == nil {
		return nil // Open has looked at the directory
	}
	if err := t.bucket.Check(ctx); err != nil {
		return fmt.Errorf("the target %s: %w", t.Location, err)
	}
	return nil
}

// Probe checks that the target can be reached, written and deleted from, and that
// it refuses to create an object twice: the owner, plans and manifests rest on that.
func (t *Target) Probe(ctx context.Context) error {
	if err := t.Reach(ctx); err != nil {
		return err
	}
	if err := probe(ctx, t.Store); err != nil {
		return fmt.Errorf("the target %s: %w", t.Location, err)
	}
	return nil
}

func probe(ctx context.Context, store objstore.Store) error {
	key := probeDir + rand.Text()
	if err := store.Create(ctx, key, []byte("first")); err != nil {
		return fmt.Errorf("it cannot be written to: %w", err)
	}
	second := store.Create(ctx, key, []byte("second"))
	deleted := store.Delete(ctx, []string{key})
	switch {
	case second == nil:
		return errors.New("the store ignores If-None-Match, so one finalizer could overwrite another's plan; use a store with conditional writes, such as AWS S3, MinIO or a directory")
	case !errors.Is(second, objstore.ErrExists):
		return fmt.Errorf("its conditional writes cannot be tried: %w", second)
	case deleted != nil:
		return fmt.Errorf("temp objects could not be deleted from it: %w", deleted)
	}
	return nil
}
