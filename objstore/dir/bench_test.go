package dir_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/dir"
)

// BenchmarkRename sets the store's copy and delete beside a bare link and unlink of the same files.
func BenchmarkRename(b *testing.B) {
	const files, temp = 5000, "_millrace/temp/name/id"
	var copies []objstore.Copy
	var keys []string
	for i := range files {
		keys = append(keys, fmt.Sprint(temp, "/", i))
		copies = append(copies, objstore.Copy{To: fmt.Sprint("k=1/", i), From: []objstore.Info{{Key: keys[i]}}})
	}
	run := func(name string, rename func(root string) error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				root := b.TempDir()
				err := errors.Join(os.MkdirAll(filepath.Join(root, temp), 0o777), os.Mkdir(filepath.Join(root, "k=1"), 0o777))
				for _, key := range keys {
					err = errors.Join(err, os.WriteFile(filepath.Join(root, key), nil, 0o666))
				}
				b.StartTimer()
				if err = errors.Join(err, rename(root)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("bare", func(root string) (err error) {
		for _, c := range copies {
			from := filepath.Join(root, c.From[0].Key)
			err = errors.Join(err, os.Link(from, filepath.Join(root, c.To)), os.Remove(from))
		}
		return err
	})
	run("store", func(root string) error {
		s, err := dir.Open(root, dir.Options{NoSync: true})
		if err != nil {
			return err
		}
		return errors.Join(s.Copy(b.Context(), copies), s.Delete(b.Context(), keys))
	})
}
