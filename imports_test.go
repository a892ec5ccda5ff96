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
		"bench", "integration", "internal/control/controltest", "internal/crashtest", "internal/faults",
		"internal/miniotest", "internal/natstest", "internal/oracle", "internal/proctest", "internal/storetest",
	}},
	{name: "mains", packages: []string{".", "cmd", "examples"}},
	{name: "commands", packages: []string{"internal/cli", "internal/service"}},
	{name: "loops", apart: true, packages: []string{
		"internal/finalizer", "internal/ingest", "internal/shuffle", "internal/status", "internal/worker", "internal/writer", "publisher",
	}},
	{name: "control", packages: []string{"internal/control", "internal/exchange", "internal/target"}},
	{name: "adapters", apart: true, packages: []string{"internal/objstore", "internal/streams"}},
	{name: "rules", packages: []string{
		"event", "keyed", "partition", "internal/aggregate", "internal/commit", "internal/engine", "internal/format",
		"internal/guard", "internal/handler", "internal/input", "internal/keying", "internal/limit", "internal/naming",
		"internal/record", "internal/roster", "internal/spec", "internal/varint",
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
