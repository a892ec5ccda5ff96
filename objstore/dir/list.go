package dir

import (
	"context"
	"io/fs"
	"iter"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/internal/shared"
)

// List implements objstore.Store. It yields a symbolic link as a name that is
// taken, and does not follow it.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[objstore.Info, error] {
	return func(yield func(objstore.Info, error) bool) {
		if err := s.list(ctx, prefix, func(info objstore.Info) bool { return yield(info, nil) }); err != nil {
			yield(objstore.Info{}, shared.Wrap("list", prefix, err))
		}
	}
}

func (s *Store) list(ctx context.Context, prefix string, yield func(objstore.Info) bool) error {
	if err := shared.CheckPrefix(ctx, "list", prefix); err != nil {
		return err
	}
	root, err := os.OpenRoot(s.path)
	if err != nil {
		return unlessAbsent(err)
	}
	defer root.Close()
	folder, start := path.Split(prefix)
	_, err = walk(ctx, root, folder, start, yield)
	return err
}

// walk yields the files under folder (empty, or ending with a slash) whose first
// segment there begins with start. It reports whether to go on.
func walk(ctx context.Context, root *os.Root, folder, start string, yield func(objstore.Info) bool) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	entries, err := readFolder(root, folder)
	if err != nil {
		return absent(err), unlessAbsent(err)
	}
	for _, entry := range entries {
		name := entry.Name()
		if !strings.HasPrefix(name, start) || strings.HasPrefix(name, partialPrefix) {
			continue
		}
		if entry.IsDir() {
			if more, err := walk(ctx, root, folder+name+"/", "", yield); !more {
				return false, err
			}
			continue
		}
		switch info, err := entry.Info(); {
		case absent(err): // deleted since the folder was read
		case err != nil:
			return false, err
		case !yield(objstore.Info{Key: folder + name, Size: info.Size()}):
			return false, nil
		}
	}
	return true, nil
}

func readFolder(root *os.Root, folder string) ([]fs.DirEntry, error) {
	file, err := root.Open(folder + ".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	entries, err := file.ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

func unlessAbsent(err error) error {
	if absent(err) {
		return nil
	}
	return err
}
