package storetest

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/millrace/millrace/objstore"
)

func copyAndJoin(t *testing.T, s objstore.Store) {
	a, b, empty := Put(t, s, "temp/a", "alpha\n"), Put(t, s, "temp/b", "beta\n"), Put(t, s, "temp/empty", "")
	copies := []objstore.Copy{
		{To: "k=1/one", From: []objstore.Info{a}},
		{To: "k=1/joined", From: []objstore.Info{b, empty, a, b}},
		{To: "k=2/padded", From: []objstore.Info{empty, a, empty}},
		{To: "k=2/deep/empty", From: []objstore.Info{empty}},
		{To: "empties", From: []objstore.Info{empty, empty}},
	}
	must(t, s.Copy(t.Context(), nil))
	must(t, s.Copy(t.Context(), copies[:2]))
	must(t, s.Copy(t.Context(), copies)) // as after a crash

	Put(t, s, "temp/a", "a copy does not follow its source")
	must(t, s.Sweep(t.Context(), "temp/"))
	for i, want := range []string{"alpha\n", "beta\nalpha\nbeta\n", "alpha\n", "", ""} {
		Want(t, s, copies[i].To, want)
	}
}

func joinLargeSources(t *testing.T, s objstore.Store) {
	var from []objstore.Info
	var data [][]byte
	for i, size := range []int{100, 11 * MiB, 0, 5 * MiB, 7, 9} {
		data = append(data, Noise(byte(i), size))
		from = append(from, Put(t, s, fmt.Sprint("temp/", i), data[i]))
	}
	must(t, s.Copy(t.Context(), []objstore.Copy{{To: "joined", From: from}, {To: "one", From: from[1:2]}}))
	Want(t, s, "joined", slices.Concat(data...))
	Want(t, s, "one", data[1])
}

func copyNamesAMissingSource(t *testing.T, s objstore.Store) {
	a := Put(t, s, "temp/a", "a")
	Put(t, s, "done", "untouched")
	for _, from := range [][]objstore.Info{
		{{Key: "temp/lost", Size: 1}},
		{a, {Key: "temp/lost", Size: 1}},
		{a, {Key: "temp/lost", Size: 0}},
		{a, {Key: "temp/lost", Size: 20 * MiB}},
		{{Key: "temp/lost", Size: 20 * MiB}},
	} {
		for _, to := range []string{"done", "new/file"} {
			err := s.Copy(t.Context(), []objstore.Copy{{To: to, From: from}})
			if named, ok := errors.AsType[*objstore.Error](err); !ok || named.Key != "temp/lost" || !errors.Is(err, objstore.ErrNotFound) {
				t.Errorf("copy %v to %s: got %v, want ErrNotFound for temp/lost", from, to, err)
			}
		}
	}
	Want(t, s, "done", "untouched")
	WantKeys(t, s, "", "done", "temp/a")
}

func joinRefusesAWrongSize(t *testing.T, s objstore.Store) {
	a := Put(t, s, "a", "abc")
	for _, size := range []int64{0, 2, 4, 20 * MiB} {
		err := s.Copy(t.Context(), []objstore.Copy{{To: "to", From: []objstore.Info{a, {Key: "a", Size: size}}}})
		wantError(t, fmt.Sprint("size ", size), err, objstore.ErrSize)
	}
	WantKeys(t, s, "", "a")
}

func deleteAndSweep(t *testing.T, s objstore.Store) {
	for _, key := range []string{"temp/a", "temp/deep/b", "temporary/c", "d", "e"} {
		Put(t, s, key, "x")
	}
	must(t, s.Delete(t.Context(), nil))
	must(t, s.Delete(t.Context(), []string{"d", "missing", "d"}))
	must(t, s.Sweep(t.Context(), "temp/"))
	must(t, s.Sweep(t.Context(), "e/"))
	WantKeys(t, s, "", "temporary/c", "e")
}

func manyKeys(t *testing.T, s objstore.Store) {
	from := []objstore.Info{Put(t, s, "source", "x")}
	var copies []objstore.Copy
	var keys []string
	for i := range 1100 {
		keys = append(keys, fmt.Sprintf("many/%d/%04d", i%3, i))
		copies = append(copies, objstore.Copy{To: keys[i], From: from})
	}
	must(t, s.Copy(t.Context(), copies))
	WantKeys(t, s, "many/", keys...)
	must(t, s.Delete(t.Context(), keys[1:]))
	WantKeys(t, s, "many/", keys[0])
}
