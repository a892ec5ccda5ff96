package dir_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/dir"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, options dir.Options) (*dir.Store, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "not", "yet")
	store, err := dir.Open(path, options)
	must(t, err)
	return store, path
}

// eachWay runs a test with hard links, and as on a file system without them.
func eachWay(t *testing.T, test func(*testing.T, dir.Options)) {
	t.Run("links", func(t *testing.T) { test(t, dir.Options{}) })
	t.Run("no links", func(t *testing.T) { test(t, dir.WithoutHardLinks()) })
}

func copyOne(t *testing.T, s objstore.Store, to string, from ...objstore.Info) error {
	return s.Copy(t.Context(), []objstore.Copy{{To: to, From: from}})
}

func TestAcceptance(t *testing.T) {
	eachWay(t, func(t *testing.T, options dir.Options) {
		storetest.Run(t, func(t *testing.T) objstore.Store {
			store, _ := open(t, options)
			return store
		})
	})
}

func TestCopyIsAHardLink(t *testing.T) {
	s, path := open(t, dir.Options{})
	must(t, copyOne(t, s, "final", storetest.Put(t, s, "temp", "x")))
	a, err := os.Stat(filepath.Join(path, "temp"))
	must(t, err)
	b, err := os.Stat(filepath.Join(path, "final"))
	must(t, err)
	if !os.SameFile(a, b) {
		t.Error("the copy is another file")
	}
}

func TestCopyNeverReplacesOtherContent(t *testing.T) {
	eachWay(t, func(t *testing.T, options dir.Options) {
		s, _ := open(t, options)
		from := storetest.Put(t, s, "temp", "ours")
		storetest.Put(t, s, "same", "ours")
		storetest.Put(t, s, "other", "hers")
		must(t, copyOne(t, s, "same", from))
		for _, err := range []error{copyOne(t, s, "other", from), copyOne(t, s, "other", from, from)} {
			if !errors.Is(err, objstore.ErrExists) {
				t.Errorf("got %v, want ErrExists", err)
			}
		}
		storetest.Want(t, s, "other", "hers")
	})
}

func TestAFileWhereAFolderIsWantedAndTheReverse(t *testing.T) {
	eachWay(t, func(t *testing.T, options dir.Options) {
		s, path := open(t, options)
		from := storetest.Put(t, s, "out", "foreign")
		storetest.Put(t, s, "folder/file", "foreign")
		for key, says := range map[string]string{"out/a": `"out"`, "out/a/b": `"out"`, "folder": `"folder"`} {
			for _, err := range []error{
				s.Put(t.Context(), key, strings.NewReader("x"), 1), s.Create(t.Context(), key, nil),
				copyOne(t, s, key, from), copyOne(t, s, key, from, from),
			} {
				if !errors.Is(err, objstore.ErrExists) || !strings.Contains(err.Error(), says) {
					t.Errorf("%s: got %v, want ErrExists naming %s", key, err, says)
				}
			}
		}
		storetest.WantKeys(t, s, "", "out", "folder/file")
		for _, below := range []string{"out", "out/below"} {
			if _, err := dir.Open(filepath.Join(path, below), options); err == nil {
				t.Errorf("%s was opened as a directory", below)
			}
		}
	})
}

func TestLinksDoNotLeadOutOfTheRoot(t *testing.T) {
	eachWay(t, func(t *testing.T, options dir.Options) {
		s, path := open(t, options)
		outside, outsidePath := open(t, options)
		storetest.Put(t, outside, "sub/private", "private")
		from := storetest.Put(t, s, "temp", "x")
		must(t, os.Symlink(outsidePath, filepath.Join(path, "folder")))
		must(t, os.Symlink(filepath.Join(outsidePath, "sub/private"), filepath.Join(path, "file")))

		for _, key := range []string{"folder/sub/private", "file"} {
			if _, err := s.Open(t.Context(), key); err == nil {
				t.Errorf("%s was opened", key)
			}
			if copyOne(t, s, "leak", objstore.Info{Key: key, Size: 7}) == nil {
				t.Errorf("%s was copied", key)
			}
		}
		for i, err := range []error{
			s.Put(t.Context(), "folder/new", strings.NewReader("x"), 1), s.Create(t.Context(), "file", nil),
			copyOne(t, s, "folder/new", from), s.Delete(t.Context(), []string{"folder/sub/private"}), s.Sweep(t.Context(), "folder/sub/"),
		} {
			if err == nil {
				t.Errorf("write %d went through the link", i)
			}
		}
		must(t, s.Sweep(t.Context(), "folder/"))
		storetest.WantKeys(t, s, "", "file", "folder", "temp")
		storetest.WantKeys(t, outside, "", "sub/private")
		storetest.Want(t, outside, "sub/private", "private")
	})
}

func TestNoGlobSeesAHalfWrittenFile(t *testing.T) {
	eachWay(t, func(t *testing.T, options dir.Options) {
		s, path := open(t, options)
		r, w := io.Pipe()
		var putting errgroup.Group
		putting.Go(func() error { return s.Put(t.Context(), "a/part.jsonl", r, -1) })
		_, err := w.Write([]byte("half"))
		must(t, err)
		for _, glob := range []string{"a/*.jsonl", "a/[^.]*"} {
			if seen, _ := filepath.Glob(filepath.Join(path, glob)); len(seen) > 0 {
				t.Errorf("%s matches %q", glob, seen)
			}
		}
		_ = w.CloseWithError(io.ErrClosedPipe)
		if putting.Wait() == nil {
			t.Error("the put succeeded")
		}
		wantEmpty(t, path)
	})
}

func wantEmpty(t *testing.T, path string) {
	t.Helper()
	if left, err := os.ReadDir(path); err != nil || len(left) > 0 {
		t.Errorf("the directory holds %v (%v)", left, err)
	}
}

func TestEmptyFoldersGoEvenUnderWriters(t *testing.T) {
	eachWay(t, func(t *testing.T, options dir.Options) {
		s, path := open(t, options)
		var group errgroup.Group
		for i := range 4 {
			group.Go(func() (err error) {
				key := fmt.Sprint("a/b/c/", i)
				for range 50 {
					err = errors.Join(err, s.Create(t.Context(), key, nil), s.Delete(t.Context(), []string{key}))
				}
				return err
			})
		}
		must(t, group.Wait())
		storetest.Put(t, s, "a/b/c/last", "x")
		must(t, s.Sweep(t.Context(), "a/b/"))
		wantEmpty(t, path)
	})
}

func TestOnlyAWriteMakesTheDirectory(t *testing.T) {
	s, path := open(t, dir.Options{})
	storetest.WantKeys(t, s, "")
	must(t, s.Delete(t.Context(), []string{"a"}))
	must(t, s.Sweep(t.Context(), "a/"))
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("the directory exists: %v", err)
	}
}
