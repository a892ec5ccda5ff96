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
	{name: "tests", packages: []string{
		"bench", "integration", "internal/testkit/controltest", "internal/testkit/crashtest", "internal/testkit/faults",
		"internal/testkit/miniotest", "internal/testkit/natstest", "internal/testkit/oracle", "internal/testkit/proctest", "internal/testkit/storetest",
	}},
	{name: "mains", packages: []string{".", "cmd", "examples"}},
	{name: "commands", packages: []string{"internal/app/cli", "internal/app/service"}},
	{name: "loops", apart: true, packages: []string{
		"internal/files/finalizer", "internal/ingest", "internal/state/shuffle", "internal/app/status", "internal/state/worker", "internal/files/writer", "publisher",
	}},
	{name: "control", packages: []string{"internal/pipeline/control", "internal/state/wire", "internal/files/target"}},
	{name: "adapters", apart: true, packages: []string{"objstore", "streams"}},
	{name: "rules", packages: []string{
		"event", "keyed", "partition", "internal/state/aggregate", "internal/files/commit", "internal/state/engine", "internal/files/format",
		"internal/state/guard", "internal/state/handler", "internal/ingest/input", "internal/record/keying", "internal/limit", "internal/files/naming",
		"internal/record", "internal/state/assignment", "internal/pipeline/spec", "internal/state/varint",
	}},
}

func floorOf(dir string) (level int, top string) {
	for level, f := range floors {
		for _, top := range f.packages {
			if dir == top || strings.HasPrefix(dir, top+"/") {
				return level, top
			}
		}
	}
	return -1, ""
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
		level, top := floorOf(path.Dir(filepath.ToSlash(name)))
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
				to, toTop := floorOf(path.Clean("." + dir))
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
