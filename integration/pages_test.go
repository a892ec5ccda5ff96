//go:build integration

package integration

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/internal/testkit/pagetest"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

func TestTutorial(t *testing.T) {
	t.Parallel()
	_, port, err := net.SplitHostPort(proctest.Address(t))
	if err != nil {
		t.Fatal(err)
	}
	shell := pagetest.Install(t, proctest.NewShell(t), "millrace", "nats-server")
	pagetest.Read(t, "../docs/tutorial.md").Replace(t, "4222", port).Run(t, shell)
}

func TestRecipes(t *testing.T) {
	t.Parallel()
	for _, recipe := range pagetest.Read(t, "../docs/recipes.md").Sections() {
		if len(recipe.Steps()) == 0 {
			continue // the introduction, or a recipe that needs the reader's own servers
		}
		t.Run(recipe.Title(), func(t *testing.T) {
			t.Parallel()
			shell := pagetest.Install(t, proctest.NewShell(t), "millrace")
			if err := os.CopyFS(filepath.Join(shell.Dir, "examples"), os.DirFS("../examples")); err != nil {
				t.Fatal(err)
			}
			recipe.Run(t, shell)
		})
	}
}

func TestDeadLettersPage(t *testing.T) {
	t.Parallel()
	pagetest.Read(t, "../docs/dead-letters.md").Run(t, pagetest.Install(t, proctest.NewShell(t), "millrace"))
}

func TestTablesPage(t *testing.T) {
	t.Parallel()
	shell := pagetest.Install(t, proctest.NewShell(t), "millrace")
	if err := os.CopyFS(filepath.Join(shell.Dir, "examples"), os.DirFS("../examples")); err != nil {
		t.Fatal(err)
	}
	pagetest.Read(t, "../docs/tables.md").Run(t, shell)
}
