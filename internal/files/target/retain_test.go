package target

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/dir"
)

func hour(n int) time.Time { return time.Date(2026, 1, 1, n, 0, 0, 0, time.UTC) }

func unfenced(context.Context) error { return nil }

// windows returns a target with a commit of one file for each window's end.
func windows(t *testing.T, ends ...int) objstore.Store {
	store, err := dir.Open(t.TempDir(), dir.Options{NoSync: true})
	if err == nil {
		err = Claim(t.Context(), store, Owner{Pipeline: "p", ID: "1"})
	}
	if err != nil {
		t.Fatal(err)
	}
	for i, end := range ends {
		folder := fmt.Sprint("h=", end)
		file := storetest.Put(t, store, fmt.Sprint(folder, "/", i), "x\n")
		storetest.Put(t, store, commit.SuccessKey(folder), "")
		storetest.Put(t, store, commit.ManifestKey(int64(i)), commit.Manifest{
			Header: commit.Header{Pipeline: "p", PipelineID: "1", Commit: int64(i), WindowEnd: hour(end).Format(time.RFC3339)}, Counts: commit.Counts{Gathered: 1},
			Files: []commit.Entry{{Name: file.Key, Destination: folder, Size: 2, Records: 1, SHA256: commit.Checksum([]byte("x\n"))}},
		}.Encode())
	}
	return store
}

func wantRemoved(t *testing.T, store objstore.Store, removed int64, missing int) {
	t.Helper()
	if r, err := Verify(t.Context(), store); err != nil || removed >= 0 && r.Removed != removed || len(r.Problems) != missing || r.Counts[Missing] != missing {
		t.Errorf("got %+v (%v), want %d records removed and %d files missing", r, err, removed, missing)
	}
}

func TestRetainRemovesByWindowAndVerifyTellsThatFromLoss(t *testing.T) {
	t.Parallel()
	store := windows(t, 1, 9, 2, 3, 1, 1) // one ahead of its time, and two late panes
	reap := func(commits int64, before int) {
		if err := NewReaper(store, unfenced).Reap(t.Context(), commits, hour(before)); err != nil {
			t.Fatal(err)
		}
	}
	reap(5, 3)
	storetest.WantKeys(t, store, "h=", "h=1/5", "h=3/3", "h=3/_SUCCESS", "h=9/1", "h=9/_SUCCESS")
	wantRemoved(t, store, 3, 0)
	reap(6, 0) // --retain was made longer
	storetest.Want(t, store, "h=1/5", "x\n")
	if reap(6, 4); len(storetest.Keys(t, store, removalDir)) != 1 {
		t.Error("removals pile up")
	}
	wantRemoved(t, store, 5, 0)
	if err := store.Delete(t.Context(), []string{"h=9/1"}); err != nil {
		t.Fatal(err)
	}
	wantRemoved(t, store, 5, 1)
}

func TestAnInterruptedRemovalIsNoLossAndIsFinished(t *testing.T) {
	t.Parallel()
	for n := 1; ; n++ {
		store, in := windows(t, 1, 2, 9), faults.New()
		in.At(n, faults.LoseReply)
		if err := NewReaper(in.Store(store), unfenced).Reap(t.Context(), 3, hour(3)); !errors.Is(err, faults.ErrInjected) {
			if err != nil || n < 8 {
				t.Fatalf("operation %d: %v", n, err)
			}
			return
		}
		wantRemoved(t, store, -1, 0)
		if err := NewReaper(store, unfenced).Reap(t.Context(), 3, hour(3)); err != nil {
			t.Fatal(err)
		}
		storetest.WantKeys(t, store, "h=", "h=9/2", "h=9/_SUCCESS")
	}
}
