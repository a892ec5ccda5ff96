package crashtest

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestEveryTestThatTheDocsCiteExists(t *testing.T) {
	root := os.DirFS("../../..")
	declared, cited := regexp.MustCompile(`(?m)^func (Test\w+)\(`), regexp.MustCompile(`\bTest[A-Z]\w+`)
	exists, citedBy := map[string]bool{}, map[string]string{}
	err := fs.WalkDir(root, ".", func(path string, _ fs.DirEntry, err error) error {
		isTest, isPage := strings.HasSuffix(path, "_test.go"), strings.HasSuffix(path, ".md")
		if err != nil || !isTest && !isPage {
			return err
		}
		text, err := fs.ReadFile(root, path)
		// A page may declare a test of its own, as an example.
		for _, match := range declared.FindAllSubmatch(text, -1) {
			exists[string(match[1])] = true
		}
		if isPage {
			for _, name := range cited.FindAll(text, -1) {
				citedBy[string(name)] = path
			}
		}
		return err
	})
	if err != nil || len(citedBy) == 0 {
		t.Fatalf("found %d citations: %v", len(citedBy), err)
	}
	for name, page := range citedBy {
		if !exists[name] {
			t.Errorf("%s cites %s, which does not exist", page, name)
		}
	}
}
