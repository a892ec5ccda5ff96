// Package releasetest gives tests the released Millrace, from this clone's history.
package releasetest

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gofrs/flock"
)

// Commit is the release whose programs and stored data must keep working.
const Commit = "de6e5ab5fac742629809508d687a22b1412b3781"

// Source returns a folder with the release's files, which outlives the test. Do not change it.
func Source(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(home(t), "source")
	once(t, dir, func(temp string) {
		root := filepath.Dir(strings.TrimSpace(string(run(t, exec.Command("go", "env", "GOMOD")))))
		unpack := exec.Command("tar", "-x", "-C", temp)
		unpack.Stdin = bytes.NewReader(run(t, exec.Command("git", "-C", root, "archive", Commit))) // needs a full clone
		must(t, os.Mkdir(temp, 0o750))
		run(t, unpack)
	})
	return dir
}

// Millrace returns the path of the release's millrace command.
func Millrace(t testing.TB) string {
	t.Helper()
	path, source := filepath.Join(home(t), "millrace"), Source(t)
	once(t, path, func(temp string) { build(t, source, temp, "./cmd/millrace") })
	return path
}

// Program builds a main package of one file against the release's packages, and returns its path.
func Program(t testing.TB, file string) string {
	t.Helper()
	file, err := filepath.Abs(file)
	must(t, err)
	path := filepath.Join(home(t), "program-"+filepath.Base(filepath.Dir(file)))
	source := Source(t)
	defer lock(t, path).Close()
	build(t, source, path, file) // Go links only what has changed
	return path
}

// build uses the flags of proctest.Binary, so that both builds share the dependencies' compiled packages.
func build(t testing.TB, source, path, what string) {
	t.Helper()
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-pgo=off", "-o", path, what)
	cmd.Dir = source
	run(t, cmd)
}

func home(t testing.TB) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	must(t, err)
	dir := filepath.Join(cache, "millrace-test", Commit)
	must(t, os.MkdirAll(dir, 0o750))
	return dir
}

// once has what is at path made, whole or not at all, unless it is there.
func once(t testing.TB, path string, create func(temp string)) {
	t.Helper()
	defer lock(t, path).Close()
	if _, err := os.Stat(path); err != nil {
		must(t, os.RemoveAll(path+".new"))
		create(path + ".new")
		must(t, os.Rename(path+".new", path))
	}
}

// lock keeps out the packages that are tested side by side.
func lock(t testing.TB, path string) *flock.Flock {
	t.Helper()
	held := flock.New(path + ".lock")
	must(t, held.Lock())
	return held
}

func run(t testing.TB, cmd *exec.Cmd) []byte {
	t.Helper()
	var log bytes.Buffer
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &log)
	}
	return out
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
