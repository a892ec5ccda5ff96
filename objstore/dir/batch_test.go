package dir_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/bulk"
	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/dir"
)

func manyPuts(n int) (puts []bulk.Put) {
	for i := range n {
		key := fmt.Sprintf("temp/a/%03d", i)
		puts = append(puts, bulk.Put{Key: key, Body: strings.NewReader(key), Size: int64(len(key))})
	}
	return puts
}

func TestABatchIsPutAndCopiedToManyFolders(t *testing.T) {
	t.Parallel()
	eachWay(t, func(t *testing.T, options dir.Options) {
		s, _ := open(t, options)
		puts := manyPuts(260)
		storetest.Put(t, s, puts[7].Key, "to be replaced")
		must(t, s.PutAll(t.Context(), puts))
		var copies []objstore.Copy
		for i, p := range puts {
			copies = append(copies, objstore.Copy{To: fmt.Sprintf("d=%d/%d", i%70, i), From: []objstore.Info{{Key: p.Key, Size: p.Size}}})
		}
		must(t, s.Copy(t.Context(), copies))
		for _, c := range copies {
			storetest.Want(t, s, c.To, c.From[0].Key)
		}
	})
}

func TestABatchRefusesWhatAPutWould(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil func(p *bulk.Put, root string) error
		want  error
	}{
		"a short body": {func(p *bulk.Put, _ string) error { p.Size++; return nil }, objstore.ErrSize},
		"a bad key":    {func(p *bulk.Put, _ string) error { p.Key = "temp/../x"; return nil }, objstore.ErrBadKey},
		"a folder":     {func(p *bulk.Put, root string) error { return os.MkdirAll(filepath.Join(root, p.Key, "x"), 0o777) }, objstore.ErrExists},
	} {
		t.Run(name, func(t *testing.T) {
			s, root := open(t, dir.Options{NoSync: true})
			puts := manyPuts(100)
			must(t, c.spoil(&puts[50], root))
			err := s.PutAll(t.Context(), puts)
			if named, ok := errors.AsType[*objstore.Error](err); !errors.Is(err, c.want) || !ok || named.Key != puts[50].Key {
				t.Fatalf("got %v, want %v", err, c.want)
			}
			for info, err := range s.List(t.Context(), "") {
				must(t, err)
				storetest.Want(t, s, info.Key, info.Key)
			}
		})
	}
}
