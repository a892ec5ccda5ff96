package dir_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/dir"
)

func TestACopyInTheMiddleOfALargeBatchIsCheckedLikeAnyOther(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(source, target string) error
		want  error
	}{
		"made before": {os.Link, nil},
		"taken":       {func(_, target string) error { return os.WriteFile(target, []byte("other"), 0o666) }, objstore.ErrExists},
		"missing":     {func(source, _ string) error { return os.Remove(source) }, objstore.ErrNotFound},
		"cut short":   {func(source, _ string) error { return os.Truncate(source, 1) }, objstore.ErrSize},
		"a link":      {func(source, _ string) error { return errors.Join(os.Remove(source), os.Symlink("00", source)) }, objstore.ErrNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			s, path := open(t, dir.Options{NoSync: true})
			var copies []objstore.Copy
			for i := range 80 {
				number := fmt.Sprintf("%02d", i)
				copies = append(copies, objstore.Copy{To: "out/" + number, From: []objstore.Info{storetest.Put(t, s, "temp/"+number, number)}})
			}
			must(t, os.Mkdir(filepath.Join(path, "out"), 0o777))
			must(t, c.spoil(filepath.Join(path, "temp/15"), filepath.Join(path, "out/15")))
			if err := s.Copy(t.Context(), copies); !errors.Is(err, c.want) {
				t.Fatalf("got %v, want %v", err, c.want)
			}
			for i := 0; c.want == nil && i < len(copies); i++ {
				storetest.Want(t, s, copies[i].To, fmt.Sprintf("%02d", i))
			}
		})
	}
}
