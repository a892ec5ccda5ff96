package dir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/millrace/millrace/objstore"
)

// partialPrefix starts the name of an unfinished file, where it needs a name at all.
const partialPrefix = ".millrace-partial-"

type copyBuffer [64 << 10]byte

// staged is a file that is being written, and that no reader can take for an object.
type staged struct {
	root  *os.Root
	file  *os.File
	name  string // empty while the file has none
	links bool
}

// write stages body beside key and, once it is on the disk, gives it its name by place.
func (s *Store) write(root *os.Root, key string, body io.Reader, place func(*staged, string) error) error {
	st := &staged{root: root, links: !s.options.noHardLinks}
	if err := inFolder(root, key, func() error { return st.open(path.Dir(key)) }); err != nil {
		return err
	}
	err := s.fill(st.file, body)
	if err == nil && !s.options.NoSync {
		err = st.file.Sync()
	}
	if err == nil && st.name != "" {
		// Network file systems report failed writes at close, and Windows renames no open file.
		err = st.file.Close()
	}
	if err == nil {
		err = inFolder(root, key, func() error { return place(st, key) })
	}
	st.discard()
	if err != nil {
		prune(root, []string{key})
	}
	return err
}

func (s *Store) fill(file *os.File, body io.Reader) error {
	buffer := s.buffers.Get().(*copyBuffer)
	defer s.buffers.Put(buffer)
	// The file's own ReadFrom would allocate a buffer for each file, however small.
	_, err := io.CopyBuffer(struct{ io.Writer }{file}, body, buffer[:])
	return err
}

func (st *staged) open(folder string) (err error) {
	st.name = "" // an earlier try, in a folder that was being pruned, may have chosen one
	if st.links {
		if st.file, err = openUnnamed(st.root, folder); err == nil || absent(err) {
			return err
		}
	}
	st.name = partialName(folder)
	st.file, err = st.root.OpenFile(st.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	return err
}

func partialName(folder string) string { return path.Join(folder, partialPrefix+rand.Text()) }

// discard is best effort: what it leaves is hidden from List, and goes with Sweep.
func (st *staged) discard() {
	_ = st.file.Close()
	if st.name != "" {
		_ = st.root.Remove(st.name)
	}
}

// create names the file key, or fails with fs.ErrExist.
func (st *staged) create(key string) error {
	if st.name == "" {
		return linkUnnamed(st.root, st.file, key)
	}
	if st.links {
		if err := st.root.Link(st.name, key); !cannotLink(err) {
			return err
		}
	}
	// A rename replaces, so looking and renaming must be one step for every process.
	lock := flock.New(st.root.Name(), flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock the directory, which has no hard links: %w", err)
	}
	defer lock.Close()
	switch _, err := st.root.Lstat(key); {
	case err == nil:
		return fs.ErrExist
	case !absent(err):
		return err
	}
	return st.root.Rename(st.name, key)
}

// replace names the file key, whatever file had that name.
func (st *staged) replace(key string) error {
	if st.name == "" {
		if err := linkUnnamed(st.root, st.file, key); !errors.Is(err, fs.ErrExist) {
			return err
		}
		name := partialName(path.Dir(key))
		if err := linkUnnamed(st.root, st.file, name); err != nil {
			return err
		}
		st.name = name
	}
	err := st.root.Rename(st.name, key)
	if errors.Is(err, fs.ErrExist) || errors.Is(err, syscall.EISDIR) {
		return fmt.Errorf("%w by a folder", objstore.ErrExists)
	}
	return err
}

// cannotLink reports whether a link failed in a way that a copy may get around.
func cannotLink(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EPERM) ||
		errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EMLINK)
}
