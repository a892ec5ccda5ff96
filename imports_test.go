package millrace_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/millrace/millrace"

type floor struct {
	name     string
	packages []string // each with its subfolders
	apart    bool     // its packages do not import each other
}

// floors is the table in docs/architecture.md, from the top.
var floors = []floor{
	{name: "tests", packages: []string{"bench", "integration", "internal/testkit"}},
	{name: "mains", packages: []string{".", "cmd", "examples"}},
	{name: "app", packages: []string{"internal/app"}},
	{name: "loops", apart: true, packages: []string{
		"internal/files/finalizer", "internal/files/writer", "internal/ingest", "internal/state/shuffle", "internal/state/worker", "publisher",
	}},
	{name: "control", packages: []string{"internal/files/share", "internal/files/table", "internal/files/target", "internal/pipeline", "internal/pipeline/deadletter/backlog", "internal/pipeline/deadletter/replay",
		"internal/state/wire"}},
	{name: "public streams", packages: []string{"streams"}},
	{name: "adapters", apart: true, packages: []string{"objstore", "internal/streams"}},
	{name: "rules", packages: []string{
		"event", "keyed", "partition", "internal/bulk", "internal/files", "internal/ingest/input", "internal/pipeline/deadletter", "internal/pipeline/gap", "internal/pipeline/spans", "internal/pipeline/spec", "internal/record", "internal/state", "internal/versioned",
	}},
}

// stages are the two halves of a pipeline, of which neither imports the other.
var stages = []string{"internal/files", "internal/state"}

func within(dir, top string) bool { return dir == top || strings.HasPrefix(dir, top+"/") }

// floorOf finds the closest of dir's folders that is on a floor.
func floorOf(dir string) (level int, top string) {
	level = -1
	for i, f := range floors {
		for _, candidate := range f.packages {
			if within(dir, candidate) && len(candidate) > len(top) {
				level, top = i, candidate
			}
		}
	}
	return level, top
}

func stageOf(dir string) int {
	return slices.IndexFunc(stages, func(stage string) bool { return within(dir, stage) })
}

// impure reports whether a package reaches the network, the disk or randomness.
func impure(imported string) bool {
	return slices.Contains([]string{"os", "os/exec", "net", "net/http", "syscall", "math/rand", "math/rand/v2", "crypto/rand"}, imported) ||
		strings.HasPrefix(imported, "github.com/nats-io/") || strings.HasPrefix(imported, "github.com/minio/")
}

func TestImportsGoDownOnly(t *testing.T) {
	checked := 0
	err := filepath.WalkDir(".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		from := path.Dir(filepath.ToSlash(name))
		level, top := floorOf(from)
		if level < 0 {
			t.Errorf("%s is on no floor", name)
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if floors[level].name == "rules" && impure(imported) {
				t.Errorf("%s is a rule, and imports %s", name, imported)
			}
			if dir, ours := strings.CutPrefix(imported, module); ours {
				checked++
				dir = path.Clean("." + dir)
				if a, b := stageOf(from), stageOf(dir); a >= 0 && b >= 0 && a != b {
					t.Errorf("%s imports %s, of the other stage", name, imported)
				}
				if from == "internal/state/engine" && within(dir, "keyed") || from == "keyed" && dir != "event" && dir != "internal/state/handler" {
					t.Errorf("%s imports %s: the engine and the handlers' API meet only in package handler", name, imported)
				}
				to, toTop := floorOf(dir)
				if to < level || to == level && floors[level].apart && toTop != top {
					t.Errorf("%s (%s) imports %s", name, floors[level].name, imported)
				}
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}
