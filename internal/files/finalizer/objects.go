package finalizer

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/objstore"
)

// requestsAtOnce bounds the requests that the finalizer itself has under way.
const requestsAtOnce = 32

// each calls do for 0 to n-1, several at a time, until one fails.
func each(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	g, running := errgroup.WithContext(ctx)
	g.SetLimit(requestsAtOnce)
	for i := 0; i < n && running.Err() == nil; i++ {
		g.Go(func() error { return do(running, i) })
	}
	if err := g.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (t *term) exists(ctx context.Context, key string) (bool, error) {
	_, err := t.store.Stat(ctx, key)
	if errors.Is(err, objstore.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// describe reads an object for its size and checksum.
func (t *term) describe(ctx context.Context, key string) (commit.Entry, error) {
	object, err := t.store.Open(ctx, key)
	if err != nil {
		return commit.Entry{}, err
	}
	defer object.Close()
	sum := newDigest()
	_, err = io.Copy(sum, object)
	return sum.entry(key), err
}

// digest takes the size and checksum of what is written to it.
type digest struct {
	hash hash.Hash
	size int64
}

func newDigest() *digest { return &digest{hash: sha256.New()} }

func (d *digest) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return d.hash.Write(p)
}

func (d *digest) entry(name string) commit.Entry {
	return commit.Entry{Name: name, Size: d.size, SHA256: hex.EncodeToString(d.hash.Sum(nil))}
}

// haltIfFinal turns the errors that no retry mends into halts. One for a temp object is of the kind lost.
func haltIfFinal(lost control.HaltKind, err error) error {
	var temp string
	if e, ok := errors.AsType[*objstore.Error](err); ok && strings.HasPrefix(e.Key, commit.TempDir) {
		temp = e.Key
	}
	switch {
	case errors.Is(err, objstore.ErrNotFound) && temp != "":
		return lostTemp(lost, temp)
	case errors.Is(err, objstore.ErrSize) && temp != "":
		return damagedTemp(lost, temp, "its size is not the one announced")
	case errors.Is(err, objstore.ErrExists):
		return control.Haltf(control.NameTaken, "%v", err)
	case errors.Is(err, objstore.ErrBadKey):
		return control.Haltf(control.FilesUnfit, "%v: --to, --destination and --prefix are too long together", err)
	case errors.Is(err, format.ErrMismatch):
		return control.Haltf(control.FilesUnfit, "%v: every temp object of a file must have the pipeline's columns", err)
	}
	return err
}

func lostTemp(kind control.HaltKind, key string) error {
	return control.Haltf(kind, "the temp object %s is missing, and its records with it (no lifecycle rule may cover %s)", key, commit.Dir)
}

func damagedTemp(kind control.HaltKind, key, how string) error {
	return control.Haltf(kind, "the temp object %s is damaged: %s", key, how)
}
