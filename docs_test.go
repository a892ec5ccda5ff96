package millrace_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

func readFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestTheReferenceHasEverySetting(t *testing.T) {
	reference := readFile(t, "docs/commands.md")
	_, tuning, _ := strings.Cut(reference, "### Tuning")
	tuning, _, _ = strings.Cut(tuning, "## Subjects")
	new(spec.Spec).Flags().VisitAll(func(f *pflag.Flag) {
		flag := "`--" + f.Name + "`"
		if !strings.Contains(reference, flag) || strings.Contains(tuning, flag) != spec.Tunable(f.Name) {
			t.Errorf("%s is missing from docs/commands.md, or in the wrong table", flag)
		}
	})
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found %d pages: %v", len(pages), err)
	}
	code := regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	for _, page := range append(pages, "README.md") {
		for _, link := range regexp.MustCompile(`\]\(([^)#:]+)[)#]`).FindAllStringSubmatch(code.ReplaceAllString(readFile(t, page), ""), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
