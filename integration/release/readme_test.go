//go:build integration

package release

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testkit/pagetest"
	"github.com/millrace/millrace/internal/testkit/proctest"
	"github.com/millrace/millrace/internal/testkit/releasetest"
)

// MILLRACE_TEST_EVENTS may name a file of GitHub's public events, as a second input.
func TestTheREADMEGivesTheSameBytesWithBothBuilds(t *testing.T) {
	t.Parallel()
	source := releasetest.Source(t)
	orders := pagetest.Read(t, filepath.Join(source, "README.md")).Sections()[0].Steps()[0].Commands
	inputs := map[string]string{"orders": strings.ReplaceAll(orders, "examples/", source+"/examples/")}
	if events := os.Getenv("MILLRACE_TEST_EVENTS"); events != "" {
		inputs["events"] = strings.NewReplacer(
			"examples/orders.jsonl", events, "country={geo.country}", "type={type}", "--key shop", "--key repo.name", "(amount)", "(actor.id)",
		).Replace(orders)
	}
	for name, commands := range inputs {
		t.Run(name, func(t *testing.T) {
			run := func(millrace string) (out, state string) {
				shell := proctest.NewShell(t)
				for line := range strings.Lines(strings.ReplaceAll(commands, "go run ./cmd/millrace", millrace)) {
					state = shell.Exec("bash", "-c", line).Want(0).Stdout() // the last command prints it
				}
				return filepath.Join(shell.Dir, "out"), state
			}
			wantOut, wantState := run(releasetest.Millrace(t))
			out, state := run(proctest.Binary(t, "millrace"))
			sameFiles(t, wantOut, out)
			if state != wantState || !strings.Contains(state, `"count"`) {
				t.Errorf("the state is\n%.2000s\nand the release's\n%.2000s", state, wantState)
			}
		})
	}
}

func sameFiles(t *testing.T, wantDir, dir string) {
	t.Helper()
	want, got := dataFiles(t, wantDir), dataFiles(t, dir)
	if a, b := slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)); !slices.Equal(a, b) {
		t.Fatalf("the files are %q, and the release's %q", a, b)
	}
	for name := range want {
		if got[name] != want[name] {
			t.Errorf("%s differs from the release's", name)
		}
	}
}
