package dir

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/millrace/millrace/internal/bulk"
	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
)

func TestOnlyAKernelThatReportsErrorsSyncsAVolume(t *testing.T) {
	for release, want := range map[string]bool{"4.18.0-553.el8": false, "5.15.0-91-generic": false, "5.17.1": true, "6.1.0-rc1": true, "": false} {
		if reportsSyncErrors(release) != want {
			t.Errorf("%q: want %t", release, want)
		}
	}
}

// unsyncable returns a store whose volumes take files and links, but which the kernel refuses to sync.
func unsyncable(t *testing.T) *Store {
	s, err := Open(t.TempDir(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	s.openVolume = func(root *os.Root, name string) (*volume, error) {
		folder, err := root.OpenFile(name, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return nil, err
		}
		return &volume{folder: folder}, nil
	}
	return s
}

func wantFailedSync(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, unix.EBADF) || !strings.Contains(err.Error(), "sync the file system") {
		t.Errorf("got %v, want the error of syncfs", err)
	}
}

func TestABatchThatCannotBeSyncedFailsAndNamesNoFile(t *testing.T) {
	t.Parallel()
	s := unsyncable(t)
	puts := make([]bulk.Put, manySyncs)
	for i := range puts {
		puts[i] = bulk.Put{Key: fmt.Sprint("temp/", i), Body: strings.NewReader("x"), Size: 1}
	}
	wantFailedSync(t, s.PutAll(t.Context(), puts))
	storetest.WantKeys(t, s, "")
}

func TestCopiesToManyFoldersThatCannotBeSyncedFail(t *testing.T) {
	t.Parallel()
	s := unsyncable(t)
	from := []objstore.Info{storetest.Put(t, s, "from", "x")}
	copies := make([]objstore.Copy, manySyncs)
	for i := range copies {
		copies[i] = objstore.Copy{To: fmt.Sprint(i, "/to"), From: from}
	}
	wantFailedSync(t, s.Copy(t.Context(), copies))
}
