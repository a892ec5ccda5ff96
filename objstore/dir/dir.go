// Package dir is an objstore.Store in a local or mounted directory.
//
// A file gets its name only once it is whole and synced, and the folders on the
// way to it are synced before the write is reported. Every path is resolved by
// os.Root, so neither a key nor a symbolic link leads out of the directory.
// Folders come and go with the files in them, as a bucket's prefixes do.
package dir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/internal/shared"
)

// workers is how many files one call works on at a time.
const workers = 8

// Options tune a Store. The zero value is the safe and usual choice.
type Options struct {
	// NoSync reports writes before they reach the disk: a power loss may lose them.
	NoSync bool
	// noHardLinks works as on a file system without hard links, which is otherwise
	// found out by trying. Copies then move bytes.
	noHardLinks bool
}

// Store is a directory. It holds no descriptor between calls, so needs no closing.
type Store struct {
	path    string
	options Options
	folders folderSyncer
	buffers sync.Pool
	batches *semaphore.Weighted

	openVolume func(root *os.Root, folder string) (*volume, error) // a test has its own, whose sync fails
}

var _ objstore.Store = (*Store)(nil)

// Open returns the store at path. The first write makes the directory if it is missing.
func Open(path string, options Options) (*Store, error) {
	if path == "" {
		return nil, errors.New("open directory: the path is empty")
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("open directory %s: %w", path, err)
	}
	switch info, err := os.Stat(abs); {
	case err == nil && !info.IsDir(), errors.Is(err, syscall.ENOTDIR):
		return nil, fmt.Errorf("open directory %s: a file stands where a folder is needed; move it or choose another path", path)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("open directory %s: %w", path, err)
	}
	return &Store{
		path: abs, options: options, batches: semaphore.NewWeighted(batchesAtOnce), openVolume: openVolume,
		buffers: sync.Pool{New: func() any { return new(copyBuffer) }},
	}, nil
}

// Put implements objstore.Store.
func (s *Store) Put(ctx context.Context, key string, body io.Reader, size int64) error {
	if err := shared.Check(ctx, "put", key); err != nil {
		return err
	}
	return shared.Wrap("put", key, s.change([]string{key}, func(root *os.Root) error {
		return s.write(root, key, shared.Sized(ctx, body, size), (*staged).replace)
	}))
}

// Create implements objstore.Store.
func (s *Store) Create(ctx context.Context, key string, data []byte) error {
	if err := shared.Check(ctx, "create", key); err != nil {
		return err
	}
	return shared.Wrap("create", key, s.change([]string{key}, func(root *os.Root) error {
		err := s.write(root, key, bytes.NewReader(data), (*staged).create)
		if errors.Is(err, fs.ErrExist) {
			return s.holds(ctx, key, bytes.NewReader(data))
		}
		return err
	}))
}

// holds compares what has taken key, which may be a folder, with want.
func (s *Store) holds(ctx context.Context, key string, want io.Reader) error {
	if _, err := s.Stat(ctx, key); errors.Is(err, objstore.ErrNotFound) {
		return fmt.Errorf("%w by something that is not a file", objstore.ErrExists)
	}
	return shared.Holds(ctx, s, key, want)
}

// Open implements objstore.Store.
func (s *Store) Open(ctx context.Context, key string) (objstore.Object, error) {
	var file *os.File
	err := s.look(ctx, "open", key, func(root *os.Root, _ fs.FileInfo) (err error) {
		file, err = root.Open(key)
		return err
	})
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Stat implements objstore.Store.
func (s *Store) Stat(ctx context.Context, key string) (info objstore.Info, err error) {
	err = s.look(ctx, "stat", key, func(_ *os.Root, file fs.FileInfo) error {
		info = objstore.Info{Key: key, Size: file.Size()}
		return nil
	})
	return info, err
}

// look calls fn if a regular file stands at key. Opening anything else could block for ever.
func (s *Store) look(ctx context.Context, op, key string, fn func(*os.Root, fs.FileInfo) error) error {
	if err := shared.Check(ctx, op, key); err != nil {
		return err
	}
	root, err := os.OpenRoot(s.path)
	if err != nil {
		return shared.Wrap(op, key, notFound(err))
	}
	defer root.Close()
	info, err := regular(root, key)
	if err == nil {
		err = notFound(fn(root, info))
	}
	return shared.Wrap(op, key, err)
}

func regular(root *os.Root, key string) (fs.FileInfo, error) {
	info, err := root.Lstat(key)
	if err == nil && !info.Mode().IsRegular() {
		return nil, objstore.ErrNotFound
	}
	return info, notFound(err)
}

// absent reports whether err says that a path leads nowhere.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func notFound(err error) error {
	if absent(err) {
		return objstore.ErrNotFound
	}
	return err
}
