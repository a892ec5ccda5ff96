// Package storetest has the acceptance suite that every objstore.Store passes, and
// an S3 server in memory. The suite asks only for what the interface promises.
package storetest

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/millrace/millrace/objstore"
)

// MiB is the unit of the sizes at which S3 changes its ways.
const MiB = 1 << 20

// Run runs the suite. open returns an empty store each time.
func Run(t *testing.T, open func(*testing.T) objstore.Store) {
	for name, test := range map[string]func(*testing.T, objstore.Store){
		"PutReplaces":                   putReplaces,
		"PutLargeBodies":                putLargeBodies,
		"FailedPutLeavesNothing":        failedPutLeavesNothing,
		"UnfinishedPutIsInvisible":      unfinishedPutIsInvisible,
		"CreateKeepsTheFirst":           createKeepsTheFirst,
		"CreateHasOneWinner":            createHasOneWinner,
		"MissingObjects":                missingObjects,
		"OddKeys":                       oddKeys,
		"BadKeys":                       badKeys,
		"ReadAt":                        readAt,
		"ListByPrefix":                  listByPrefix,
		"CancelledCalls":                cancelledCalls,
		"CopyAndJoin":                   copyAndJoin,
		"JoinLargeSources":              joinLargeSources,
		"CopyNamesAMissingSource":       copyNamesAMissingSource,
		"JoinRefusesAWrongSize":         joinRefusesAWrongSize,
		"DeleteAndSweep":                deleteAndSweep,
		"MoreKeysThanOneRequestCarries": manyKeys,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

// Noise returns size bytes that depend on seed alone.
func Noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return data
}

// Put writes an object or fails the test.
func Put[T string | []byte](t testing.TB, s objstore.Store, key string, data T) objstore.Info {
	t.Helper()
	must(t, s.Put(t.Context(), key, bytes.NewReader([]byte(data)), int64(len(data))))
	return objstore.Info{Key: key, Size: int64(len(data))}
}

// Want fails the test unless the object holds data.
func Want[T string | []byte](t testing.TB, s objstore.Store, key string, data T) {
	t.Helper()
	got, err := objstore.ReadAll(t.Context(), s, key)
	must(t, err)
	if !bytes.Equal(got, []byte(data)) {
		t.Fatalf("%s holds %d bytes (%.40q), want %d (%.40q)", key, len(got), got, len(data), data)
	}
}

// Keys returns the sorted keys under prefix.
func Keys(t testing.TB, s objstore.Store, prefix string) []string {
	t.Helper()
	var keys []string
	for info, err := range s.List(t.Context(), prefix) {
		must(t, err)
		keys = append(keys, info.Key)
	}
	slices.Sort(keys)
	return keys
}

// WantKeys fails the test unless exactly these keys stand under prefix.
func WantKeys(t testing.TB, s objstore.Store, prefix string, want ...string) {
	t.Helper()
	if got := Keys(t, s, prefix); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("under %q stand %q, want %q", prefix, got, want)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

// stream hides all of a reader but Read.
func stream(data []byte) io.Reader { return struct{ io.Reader }{bytes.NewReader(data)} }

func listError(keys func(func(objstore.Info, error) bool)) (last error) {
	for _, err := range keys {
		last = err
	}
	return last
}
