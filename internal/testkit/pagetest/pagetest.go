// Package pagetest runs the commands of a Markdown page as a reader would type them.
//
// Blocks marked sh run in order in one bash, which stops at the first failure. A
// block marked text that comes next lists lines that the standard output must
// have, in that order; "..." stands for any text, and runs of spaces are alike.
// Blocks of other languages, bash among them, are not run.
package pagetest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

// Page is Markdown text: a whole page, or a section with its heading.
type Page string

// Read returns the page at a path.
func Read(t testing.TB, path string) Page {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return Page(text)
}

// Sections splits the page at its "## " headings. The first is what precedes them.
func (p Page) Sections() []Page {
	sections, fenced := []Page{""}, false
	for line := range strings.Lines(string(p)) {
		if fenced = fenced != strings.HasPrefix(line, "```"); !fenced && strings.HasPrefix(line, "## ") {
			sections = append(sections, "")
		}
		sections[len(sections)-1] += Page(line)
	}
	return sections
}

// Title returns the first heading.
func (p Page) Title() string {
	line, _, _ := strings.Cut(string(p), "\n")
	return strings.TrimLeft(line, "# ")
}

// Section returns the section with that title.
func (p Page) Section(t testing.TB, title string) Page {
	t.Helper()
	for _, section := range p.Sections() {
		if section.Title() == title {
			return section
		}
	}
	t.Fatalf("%s has no section %q", p.Title(), title)
	return ""
}

// Replace puts a test's own address or path in place of the page's, which must be there.
func (p Page) Replace(t testing.TB, from, to string) Page {
	t.Helper()
	if !strings.Contains(string(p), from) {
		t.Fatalf("%s does not say %q", p.Title(), from)
	}
	return Page(strings.ReplaceAll(string(p), from, to))
}

// Step is a block of commands, and the lines that the page says they print.
type Step struct{ Commands, Prints string }

// Steps returns the blocks that Run runs.
func (p Page) Steps() (steps []Step) {
	var previous string
	for _, block := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$").FindAllStringSubmatch(string(p), -1) {
		if block[1] == "sh" {
			steps = append(steps, Step{Commands: block[2]})
		} else if block[1] == "text" && previous == "sh" {
			steps[len(steps)-1].Prints = block[2]
		}
		previous = block[1]
	}
	return steps
}

// Install puts programs that proctest.Binary can build on the shell's PATH.
func Install(t testing.TB, shell proctest.Shell, programs ...string) proctest.Shell {
	t.Helper()
	bin := t.TempDir()
	for _, program := range programs {
		if err := os.Symlink(proctest.Binary(t, program), filepath.Join(bin, filepath.Base(program))); err != nil {
			t.Fatal(err)
		}
	}
	var path string
	for _, variable := range shell.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		}
	}
	return shell.With("PATH=" + bin + ":" + path)
}

// Run runs the page's steps, checks what they print and returns each one's
// standard output. What they have left running is killed.
func (p Page) Run(t testing.TB, shell proctest.Shell) []string {
	t.Helper()
	steps, dir := p.Steps(), t.TempDir()
	if len(steps) == 0 {
		t.Fatalf("%s has no commands", p.Title())
	}
	script := fmt.Sprintf("exec 2>>%q\n", filepath.Join(dir, "log")) + `trap 'echo "failed: $BASH_COMMAND" >&2' ERR` + "\n"
	for i, step := range steps {
		script += fmt.Sprintf("exec >>%q\n%s", filepath.Join(dir, fmt.Sprint(i)), step.Commands)
	}
	ctx, cancel := context.WithTimeout(t.Context(), proctest.Deadline)
	defer cancel()
	bash := exec.CommandContext(ctx, "bash", "-eu", "-o", "pipefail", "-c", script)
	bash.Dir, bash.Env, bash.SysProcAttr = shell.Dir, shell.Env, &syscall.SysProcAttr{Setpgid: true}
	if err := bash.Start(); err != nil {
		t.Fatal(err)
	}
	err := bash.Wait()
	_ = syscall.Kill(-bash.Process.Pid, syscall.SIGKILL) // fails if nothing is left

	printed := make([]string, len(steps))
	for i := range steps {
		out, _ := os.ReadFile(filepath.Join(dir, fmt.Sprint(i))) // absent if an earlier step failed
		printed[i] = string(out)
	}
	if err != nil {
		log, _ := os.ReadFile(filepath.Join(dir, "log"))
		t.Fatalf("the commands of %s ended with %v. They printed:\n%s\nand logged:\n%s", p.Title(), err, strings.Join(printed, ""), log)
	}
	for i, step := range steps {
		if line, missing := step.lacks(printed[i]); missing {
			t.Errorf("%s says that\n%sprints %q, but it printed:\n%s", p.Title(), step.Commands, line, printed[i])
		}
	}
	return printed
}

// lacks returns the first promised line that was not printed in its turn.
func (s Step) lacks(printed string) (line string, missing bool) {
	tidy := func(line string) string { return strings.Join(strings.Fields(line), " ") }
	lines := strings.Split(printed, "\n")
	for want := range strings.Lines(s.Prints) {
		if want = tidy(want); want == "" || want == "..." {
			continue
		}
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, ".*") + "$")
		for found := false; !found; lines = lines[1:] {
			if len(lines) == 0 {
				return want, true
			}
			found = pattern.MatchString(tidy(lines[0]))
		}
	}
	return "", false
}
