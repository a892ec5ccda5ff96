//go:build integration

package release

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testkit/releasetest"
)

const root = "../.."

// tool runs a program with this process's environment, which has Go's caches and flags.
func tool(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var log strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &log
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &log)
	}
	return string(out)
}

func TestNoExportedNameHasGoneOrChanged(t *testing.T) {
	t.Parallel()
	source, exports := releasetest.Source(t), map[string]string{}
	for line := range strings.Lines(tool(t, source, "go", "list", "-f", "{{if .GoFiles}}{{.Name}} {{.ImportPath}}{{end}}", "./...")) {
		name, pkg, _ := strings.Cut(strings.TrimSpace(line), " ")
		if name == "main" || strings.Contains(pkg, "/internal/") {
			continue
		}
		export := filepath.Join(t.TempDir(), "api")
		tool(t, source, "apidiff", "-w", export, pkg)
		if changes := tool(t, root, "apidiff", "-incompatible", export, pkg); changes != "" {
			t.Errorf("%s breaks programs that were written against the release:\n%s", pkg, changes)
		}
		exports[path.Base(pkg)] = export
	}
	// apidiff exits 0 whatever it finds, so make sure that it would have spoken.
	if changes := tool(t, root, "apidiff", "-incompatible", exports["keyed"], "./event"); !strings.Contains(changes, "Define: removed") {
		t.Errorf("between two different packages, apidiff finds only %q", changes)
	}
}

func TestNoProgramHasGone(t *testing.T) {
	programs, err := os.ReadDir(filepath.Join(releasetest.Source(t), "cmd"))
	must(t, err)
	for _, program := range programs {
		if _, err := os.Stat(filepath.Join(root, "cmd", program.Name(), "main.go")); err != nil {
			t.Error(err)
		}
	}
}
