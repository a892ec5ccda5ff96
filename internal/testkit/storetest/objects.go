package storetest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/millrace/millrace/objstore"
)

func putReplaces(t *testing.T, s objstore.Store) {
	for _, text := range []string{"first", "the second", ""} {
		want := Put(t, s, "a/b", text)
		Want(t, s, "a/b", text)
		if info, err := s.Stat(t.Context(), "a/b"); err != nil || info != want {
			t.Errorf("Stat = %v, %v, want %v", info, err, want)
		}
		must(t, s.Put(t.Context(), "streamed", stream([]byte(text)), -1))
		Want(t, s, "streamed", text)
	}
	rest := strings.NewReader("skip this")
	_, _ = rest.Seek(5, io.SeekStart)
	must(t, s.Put(t.Context(), "a/b", rest, 4))
	Want(t, s, "a/b", "this")
	WantKeys(t, s, "", "a/b", "streamed")
}

func putLargeBodies(t *testing.T, s objstore.Store) {
	data := Noise(1, 16*MiB+1)
	must(t, s.Put(t.Context(), "unknown", stream(data), -1))
	Want(t, s, "unknown", data)
	must(t, s.Put(t.Context(), "one-part", stream(data[:8*MiB]), 8*MiB))
	Want(t, s, "one-part", data[:8*MiB])
	Put(t, s, "seekable", data[:9*MiB])
	Want(t, s, "seekable", data[:9*MiB])
}

func failedPutLeavesNothing(t *testing.T, s objstore.Store) {
	Put(t, s, "old", "kept")
	broken := errors.New("the body broke")
	for _, size := range []int{10, 9 * MiB} {
		body := io.MultiReader(stream(Noise(2, size)), iotest.ErrReader(broken))
		wantError(t, "broken body", s.Put(t.Context(), "old", body, -1), broken)
	}
	for _, size := range []int64{0, 2, 4} {
		wantError(t, "stream", s.Put(t.Context(), "new/a", stream([]byte("abc")), size), objstore.ErrSize)
		wantError(t, "seekable", s.Put(t.Context(), "new/a", strings.NewReader("abc"), size), objstore.ErrSize)
	}
	Want(t, s, "old", "kept")
	WantKeys(t, s, "", "old")
}

func unfinishedPutIsInvisible(t *testing.T, s objstore.Store) {
	r, w := io.Pipe()
	done := make(chan error, 1)
	go func() {
		err := s.Put(t.Context(), "a/slow", r, -1)
		_ = r.CloseWithError(err)
		done <- err
	}()
	_, err := w.Write([]byte("half"))
	must(t, err)
	WantKeys(t, s, "")
	must(t, w.Close())
	must(t, <-done)
	Want(t, s, "a/slow", "half")
}

func createKeepsTheFirst(t *testing.T, s objstore.Store) {
	must(t, s.Create(t.Context(), "plan", []byte("first")))
	must(t, s.Create(t.Context(), "plan", []byte("first")))
	for _, other := range []string{"other", "firs", "first!", ""} {
		wantError(t, other, s.Create(t.Context(), "plan", []byte(other)), objstore.ErrExists)
	}
	Want(t, s, "plan", "first")
	must(t, s.Create(t.Context(), "_SUCCESS", nil))
	must(t, s.Create(t.Context(), "_SUCCESS", nil))
	WantKeys(t, s, "", "plan", "_SUCCESS")
}

func createHasOneWinner(t *testing.T, s objstore.Store) {
	errs := make([]error, 8)
	var racing sync.WaitGroup
	for i := range errs {
		racing.Go(func() { errs[i] = s.Create(t.Context(), "a/owner", []byte(strconv.Itoa(i))) })
	}
	racing.Wait()
	winner, err := objstore.ReadAll(t.Context(), s, "a/owner")
	must(t, err)
	for i, err := range errs {
		if string(winner) == strconv.Itoa(i) {
			must(t, err)
		} else {
			wantError(t, "a loser", err, objstore.ErrExists)
		}
	}
}

func missingObjects(t *testing.T, s objstore.Store) {
	check := func(key string) {
		_, err := s.Stat(t.Context(), key)
		wantError(t, "stat "+key, err, objstore.ErrNotFound)
		_, err = s.Open(t.Context(), key)
		wantError(t, "open "+key, err, objstore.ErrNotFound)
		must(t, s.Delete(t.Context(), []string{key}))
	}
	check("nothing")
	must(t, s.Sweep(t.Context(), "nothing/"))
	WantKeys(t, s, "")
	Put(t, s, "folder/file", "x")
	check("folder")
	check("folder/file/below")
	WantKeys(t, s, "folder/file/")
	WantKeys(t, s, "", "folder/file")
}

func oddKeys(t *testing.T, s objstore.Store) {
	keys := []string{"k=a b+c", "k=%2F%25", "k=Zürich/日本", "k=a&b<c>'d", "k=a?b#c", "k=..x/.y", strings.Repeat("n", 255)}
	var all []string
	for _, key := range keys {
		from := Put(t, s, "from/"+key, key)
		must(t, s.Copy(t.Context(), []objstore.Copy{{To: "to/" + key, From: []objstore.Info{from}}}))
		Want(t, s, "to/"+key, key)
		all = append(all, from.Key, "to/"+key)
	}
	WantKeys(t, s, "", all...)
	must(t, s.Delete(t.Context(), all))
	WantKeys(t, s, "")
}

func badKeys(t *testing.T, s objstore.Store) {
	ctx := t.Context()
	good := Put(t, s, "good", "x")
	for _, key := range []string{"", "/a", "a/", "a//b", "../a", "a/../good", ".", "a\x00", "\xff", strings.Repeat("n", 256), strings.Repeat("a/", 512) + "a"} {
		_, statErr := s.Stat(ctx, key)
		_, openErr := s.Open(ctx, key)
		for _, err := range []error{
			statErr, openErr,
			s.Put(ctx, key, stream(nil), 0),
			s.Create(ctx, key, nil),
			s.Delete(ctx, []string{"good", key}),
			s.Sweep(ctx, key+"/"),
			s.Copy(ctx, []objstore.Copy{{To: key, From: []objstore.Info{good}}}),
			s.Copy(ctx, []objstore.Copy{{To: "to", From: []objstore.Info{{Key: key}}}}),
			listError(s.List(ctx, key+"/")),
		} {
			wantError(t, strconv.Quote(key), err, objstore.ErrBadKey)
		}
	}
	wantError(t, "sweep of all", s.Sweep(ctx, ""), objstore.ErrBadKey)
	WantKeys(t, s, "", "good")
}

func readAt(t *testing.T, s objstore.Store) {
	small, data := Noise(3, 300), Noise(4, 3*MiB+17)
	Put(t, s, "small", small)
	object, err := s.Open(t.Context(), "small")
	must(t, err)
	must(t, iotest.TestReader(object, small))
	must(t, object.Close())

	Put(t, s, "large", data)
	object, err = s.Open(t.Context(), "large")
	must(t, err)
	defer object.Close()
	head := make([]byte, 100)
	_, err = io.ReadFull(object, head)
	must(t, err)
	for _, offset := range []int{len(data) - 1000, MiB - 500, 0, 2*MiB - 1} {
		got := make([]byte, 1000)
		if n, err := object.ReadAt(got, int64(offset)); n != len(got) || !bytes.Equal(got, data[offset:offset+n]) {
			t.Errorf("ReadAt(%d) = %d, %v, or other bytes", offset, n, err)
		}
	}
	if n, err := object.ReadAt(make([]byte, 10), int64(len(data)-3)); n != 3 || !errors.Is(err, io.EOF) {
		t.Errorf("ReadAt across the end = %d, %v", n, err)
	}
	if rest, err := io.ReadAll(object); err != nil || !bytes.Equal(append(head, rest...), data) {
		t.Errorf("Read did not go on where it was: %d bytes, %v", len(rest), err)
	}
}

func listByPrefix(t *testing.T, s objstore.Store) {
	keys := []string{"a/part-1", "a/part-2/x", "a/other", "ab/c", "b"}
	for _, key := range keys {
		Put(t, s, key, key)
	}
	WantKeys(t, s, "", keys...)
	WantKeys(t, s, "a", keys[:4]...)
	WantKeys(t, s, "a/", keys[:3]...)
	WantKeys(t, s, "a/part-", keys[:2]...)
	WantKeys(t, s, "none/")
	for info, err := range s.List(t.Context(), "") {
		if err != nil || info.Size != int64(len(info.Key)) {
			t.Errorf("List gave %v, %v", info, err)
		}
		break
	}
}

func cancelledCalls(t *testing.T, s objstore.Store) {
	from := Put(t, s, "a/b", "x")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, err := range []error{
		s.Put(ctx, "c", stream(nil), 0),
		s.Create(ctx, "c", nil),
		s.Copy(ctx, []objstore.Copy{{To: "c", From: []objstore.Info{from}}}),
		s.Delete(ctx, []string{"a/b"}),
		s.Sweep(ctx, "a/"),
		listError(s.List(ctx, "")),
	} {
		wantError(t, "cancelled", err, context.Canceled)
	}
	WantKeys(t, s, "", "a/b")
}
