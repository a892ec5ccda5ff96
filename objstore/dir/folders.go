package dir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/internal/shared"
)

// folderTries bounds how often a write makes its folder again because a delete
// found it empty and removed it.
const folderTries = 100

// longestRun is how many files a worker takes at a time.
const longestRun = 256

// change runs fn, which changes keys, and then makes the change durable.
func (s *Store) change(keys []string, fn func(*os.Root) error) error {
	root, err := os.OpenRoot(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.makeRoot(s.path); err == nil {
			root, err = os.OpenRoot(s.path)
		}
	}
	if err != nil {
		return err
	}
	defer root.Close()
	// Every ancestor is synced: whoever made it may have died before syncing it.
	folders := ancestors(keys)
	var whole *volume
	if len(folders) >= manySyncs && !s.options.NoSync {
		if whole, err = s.openVolume(root, "."); err != nil {
			return err
		}
		defer whole.close()
	}
	if err := fn(root); err != nil || s.options.NoSync {
		return err
	}
	return s.syncFolders(root, whole, folders)
}

// makeRoot makes a directory and those above it, durably.
func (s *Store) makeRoot(name string) error {
	parent := filepath.Dir(name)
	if _, err := os.Stat(parent); errors.Is(err, fs.ErrNotExist) && parent != name {
		if err := s.makeRoot(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(name, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if s.options.NoSync {
		return nil
	}
	return syncFolder(os.Open(parent))
}

// inFolder runs fn, making the folder of key whenever fn finds it missing.
func inFolder(root *os.Root, key string, fn func() error) error {
	err := fn()
	for try := 0; absent(err) && try < folderTries; try++ {
		if err = root.MkdirAll(path.Dir(key), 0o777); err == nil {
			err = fn()
		} else if file, ok := fileOnTheWay(root, key); ok {
			return fmt.Errorf("%w: the file %q stands where a folder is needed", objstore.ErrExists, file)
		} else if errors.Is(err, fs.ErrExist) {
			err = fs.ErrNotExist // made and removed again by others
		}
	}
	return err
}

func fileOnTheWay(root *os.Root, key string) (string, bool) {
	for folder := path.Dir(key); folder != "."; folder = path.Dir(folder) {
		if info, err := root.Stat(folder); err == nil && !info.IsDir() {
			return folder, true
		}
	}
	return "", false
}

// inRuns cuts a batch into runs of neighbours that are alike, so that the way to
// a folder is walked once for many files. Every worker still gets a share.
func inRuns[T any](items []T, alike func(a, b T) bool) (runs [][]T) {
	longest := min(len(items)/workers, longestRun)
	for len(items) > 0 {
		n := 1
		for n < min(len(items), longest) && alike(items[0], items[n]) {
			n++
		}
		runs, items = append(runs, items[:n]), items[n:]
	}
	return runs
}

func sameFolder(a, b string) bool {
	folderA, _ := path.Split(a)
	folderB, _ := path.Split(b)
	return folderA == folderB
}

// ancestors returns the folders on the way to keys, "." among them.
func ancestors(keys []string) map[string]bool {
	folders := make(map[string]bool)
	for _, key := range keys {
		for folder := path.Dir(key); !folders[folder]; folder = path.Dir(folder) {
			folders[folder] = true
		}
	}
	return folders
}

// prune removes the folders on the way to keys that are empty, deepest first.
func prune(root *os.Root, keys []string) {
	folders := ancestors(keys)
	delete(folders, ".")
	for _, folder := range slices.Backward(slices.Sorted(maps.Keys(folders))) {
		if info, err := root.Lstat(folder); err == nil && info.IsDir() {
			_ = root.Remove(folder) // refused unless it is empty
		}
	}
}

// folderSyncer lets concurrent writes share syncs: all who arrive while one batch
// is being synced form the next.
type folderSyncer struct {
	turn sync.Mutex // held while a batch is synced
	mu   sync.Mutex // guards next
	next *syncBatch
}

type syncBatch struct {
	folders map[string]bool
	once    sync.Once
	err     error
}

func (f *folderSyncer) sync(root *os.Root, folders map[string]bool) error {
	f.mu.Lock()
	if f.next == nil {
		f.next = &syncBatch{folders: make(map[string]bool)}
	}
	batch := f.next
	maps.Copy(batch.folders, folders)
	f.mu.Unlock()

	batch.once.Do(func() {
		f.turn.Lock()
		defer f.turn.Unlock()
		f.mu.Lock()
		f.next = nil
		f.mu.Unlock()
		names := slices.Collect(maps.Keys(batch.folders))
		// The batch serves other callers too, so no one caller's context may end it.
		batch.err = shared.Each(context.Background(), len(names), workers, func(_ context.Context, i int) error {
			return syncFolder(root.Open(names[i]))
		})
	})
	return batch.err
}

// syncFolder syncs and closes a folder that was just opened. One that has been
// pruned needs no sync, and Windows and some network file systems offer none.
func syncFolder(folder *os.File, err error) error {
	if err == nil {
		err = folder.Sync()
		_ = folder.Close()
	}
	if err == nil || absent(err) || runtime.GOOS == "windows" ||
		errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return fmt.Errorf("sync a folder: %w", err)
}
