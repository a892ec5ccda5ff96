package pagetest

import (
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

func TestStepsShareAShell(t *testing.T) {
	text := "# T\n~sh\nx=1\nsleep 600 &\n## a comment\n~\n## Next\n~bash\nfalse\n~\n~text\nnot run\n~\n~sh\necho is $x\n~\n~text\nis ...\n~\n"
	page := Page(strings.ReplaceAll(text, "~", "```"))
	if got := page.Run(t, proctest.NewShell(t)); !slices.Equal(got, []string{"", "is 1\n"}) {
		t.Errorf("the steps printed %q", got)
	}
	if len(page.Sections()) != 2 || len(page.Section(t, "Next").Steps()) != 1 {
		t.Errorf("the sections are %q", page.Sections())
	}
}

func TestPromisedLinesMustComeWholeAndInOrder(t *testing.T) {
	for prints, want := range map[string]string{"a 1\nc...\n": "", "...\nb 2\n": "", "b 2\na 1\n": "a 1", "a\n": "a", "a 1\na 1\n": "a 1"} {
		if got, _ := (Step{Prints: prints}).lacks("a   1\nb 2\nc 3\n"); got != want {
			t.Errorf("of %q the output lacks %q, want %q", prints, got, want)
		}
	}
}
