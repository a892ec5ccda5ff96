//go:build integration

// Package release checks the two promises: what was written against the release
// keeps working, and what the release stored opens whole. Every expectation is
// taken from the release itself, or from the oracle.
package release

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
	"github.com/millrace/millrace/internal/testkit/releasetest"
)

// build is a millrace command, and the shell in which it runs.
type build struct {
	t     *testing.T
	shell proctest.Shell
	path  string
}

func builds(t *testing.T, shell proctest.Shell) (released, today build) {
	return build{t, shell, releasetest.Millrace(t)}, build{t, shell, proctest.Binary(t, "millrace")}
}

// withTimers is builds whose commands have the handler "timers".
func withTimers(t *testing.T, shell proctest.Shell) (released, today build) {
	return build{t, shell, releasetest.Program(t, "timers/main.go")}, build{t, shell, proctest.Binary(t, "./integration/release/timers")}
}

func (b build) start(command string) *proctest.Process {
	b.t.Helper()
	return b.shell.Exec(b.path, strings.Fields(command)...)
}

func (b build) run(command string) string {
	b.t.Helper()
	return b.start(command).Want(0).Stdout()
}

// awaitPipeline waits for a run in the background to have made its pipeline.
func (b build) awaitPipeline(name string) {
	b.t.Helper()
	b.await("status --json", func(out string) bool {
		var report struct {
			Pipelines []struct{ Name, Phase string }
		}
		must(b.t, json.Unmarshal([]byte(out), &report))
		for _, p := range report.Pipelines {
			if p.Name == name && p.Phase == "open" {
				return true
			}
		}
		return false
	})
}

func (b build) await(command string, good func(out string) bool) {
	b.t.Helper()
	proctest.Eventually(b.t, "the right answer to "+command, func() bool {
		time.Sleep(200 * time.Millisecond)
		return good(b.run(command))
	})
}

func (b build) write(name string, data []byte) {
	b.t.Helper()
	must(b.t, os.WriteFile(filepath.Join(b.shell.Dir, name), data, 0o600))
}

func workload() oracle.Workload {
	return oracle.Workload{
		Seed: 1, Keys: 40, Regions: 3, BadEvery: 37,
		Start: time.Date(2026, 3, 14, 9, 0, 0, 0, time.UTC), Step: time.Second, Disorder: 5 * time.Second,
	}
}

// dataFiles returns what a target's readers see, by name.
func dataFiles(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(name, "_millrace/") {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(data)
		return err
	}))
	if len(files) < 2 {
		t.Fatalf("%s has %d files", dir, len(files))
	}
	return files
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
