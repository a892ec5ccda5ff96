package dir

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/internal/shared"
)

// Copy implements objstore.Store. A copy of one source is a hard link. It never
// replaces other content.
func (s *Store) Copy(ctx context.Context, copies []objstore.Copy) error {
	if err := shared.CheckCopies(ctx, copies); err != nil || len(copies) == 0 {
		return err
	}
	keys := make([]string, len(copies))
	for i, c := range copies {
		keys[i] = c.To
	}
	runs := inRuns(copies, func(a, b objstore.Copy) bool {
		return s.linkable(a) && s.linkable(b) && sameFolder(a.From[0].Key, b.From[0].Key)
	})
	return s.change(keys, func(root *os.Root) error {
		return shared.Each(ctx, len(runs), workers, func(ctx context.Context, i int) error {
			for left := runs[i]; len(left) > 0; {
				if err := s.copy(ctx, root, left[0]); err != nil {
					return shared.Wrap("copy to", left[0].To, err)
				}
				if left = left[1:]; len(left) > 0 {
					left = linkRun(root, left)
				}
			}
			return nil
		})
	})
}

func (s *Store) linkable(c objstore.Copy) bool { return len(c.From) == 1 && !s.options.noHardLinks }

func (s *Store) copy(ctx context.Context, root *os.Root, c objstore.Copy) error {
	var err error
	if s.linkable(c) {
		err = link(root, c.From[0], c.To)
	}
	if !s.linkable(c) || cannotLink(err) {
		body := shared.Join(ctx, s, c.From)
		defer body.Close()
		err = s.write(root, c.To, body, (*staged).create)
	}
	if errors.Is(err, fs.ErrExist) {
		want := shared.Join(ctx, s, c.From)
		defer want.Close()
		return s.holds(ctx, c.To, want)
	}
	return err
}

// link gives from a second name, and fails with fs.ErrExist if another file has it.
func link(root *os.Root, from objstore.Info, to string) error {
	return inFolder(root, to, func() error {
		source, err := regular(root, from.Key)
		if err == nil && source.Size() != from.Size {
			err = shared.WrongSize(source.Size(), from.Size)
		}
		if err != nil {
			return shared.Wrap("copy from", from.Key, err)
		}
		err = root.Link(from.Key, to)
		if errors.Is(err, fs.ErrExist) {
			if taken, statErr := root.Lstat(to); statErr == nil && os.SameFile(source, taken) {
				return nil
			}
		}
		return err
	})
}
