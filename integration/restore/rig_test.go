//go:build integration

package restore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

// A rig is a shell, whose pipeline is p, its stream ORDERS and its target out. Its NATS can be replaced.
type rig struct {
	proctest.Shell
	t        *testing.T
	nats     *natstest.NATS
	js       jetstream.JetStream
	program  string // the millrace to run
	services []*proctest.Process
}

const (
	files    = " --to out --time t --window 1h "
	onOrders = " --stream ORDERS" + files
	counts   = " --key id --aggregate count --key-groups 2 "
)

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Shell: proctest.NewShell(t, "MILLRACE_NO_SYNC=true"), t: t, program: proctest.Binary(t, "millrace")}
	r.newNATS()
	r.makeOrders()
	return r
}

// newNATS leaves the old server, and what runs on it, to itself.
func (r *rig) newNATS() {
	r.nats, r.services = natstest.Start(r.t), nil
	r.js, r.Shell = r.nats.JetStream(), r.With("NATS_URL="+r.nats.URL())
}

func (r *rig) makeOrders() {
	r.t.Helper()
	_, err := r.js.CreateStream(r.t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}})
	r.must(err)
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// start gives the shell a command's words after millrace.
func (r *rig) start(command string) *proctest.Process {
	return r.Exec("/bin/sh", "-c", "exec "+r.program+" "+command)
}

func (r *rig) run(command string, words ...string) string {
	r.t.Helper()
	return r.says(r.start(command).Want(0).Stdout(), words...)
}

func (r *rig) fail(code int, command string, words ...string) string {
	r.t.Helper()
	return r.says(r.start(command).Want(code).Stderr(), words...)
}

func (r *rig) says(text string, words ...string) string {
	r.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			r.t.Fatalf("%q is missing from:\n%s", word, text)
		}
	}
	return text
}

// follow types the command with this name that a message quotes, as it stands there.
func (r *rig) follow(message, name string, words ...string) string {
	r.t.Helper()
	return r.run(r.quoted(message, name), words...)
}

func (r *rig) quoted(message, name string) string {
	r.t.Helper()
	command := regexp.MustCompile("`millrace (" + name + " [^`]+)`").FindStringSubmatch(message)
	if command == nil || strings.Contains(message, "--overwrite") {
		r.t.Fatalf("want millrace %s, and no --overwrite, in:\n%s", name, message)
	}
	return command[1]
}

func (r *rig) serve() {
	for _, role := range []string{"writer", "finalizer", "keyed-worker"} {
		r.services = append(r.services, r.start(role))
	}
	for _, service := range r.services {
		service.AwaitLog("serving")
	}
}

func (r *rig) stop() {
	for _, service := range r.services {
		service.Stop()
	}
	r.services = nil
}

// tool runs the nats tool on the rig's server.
func (r *rig) tool(args ...string) {
	r.t.Helper()
	path, err := exec.LookPath("nats")
	r.must(err)
	r.Exec(path, append([]string{"--no-context", "--server", r.nats.URL()}, args...)...).Want(0)
}

func (r *rig) backUp(name string) { r.t.Helper(); r.tool("backup", "account", "--force", name) }

// restore stops the services, and restores a backup on a new server.
func (r *rig) restore(name string) {
	r.t.Helper()
	r.stop()
	r.newNATS()
	r.tool("backup", "restore", "account", name)
}

// mix puts in one backup the streams of another whose names end so.
func (r *rig) mix(into, from string, endings ...string) {
	r.t.Helper()
	for _, ending := range endings {
		found, err := filepath.Glob(filepath.Join(r.Dir, from, "*"+ending))
		if r.must(err); len(found) != 1 {
			r.t.Fatalf("the streams that end in %s are %v", ending, found)
		}
		to := filepath.Join(r.Dir, into, filepath.Base(found[0]))
		r.must(errors.Join(os.RemoveAll(to), os.CopyFS(to, os.DirFS(found[0]))))
	}
}

// send publishes events. Ten share an hour, and each seventh has no time and so is a dead letter.
func (r *rig) send(subject string, first, last int) {
	r.t.Helper()
	for id := first; id <= last; id++ {
		at := time.Date(2020, 1, 1, id/10, 0, id%10, 0, time.UTC).Format(time.RFC3339)
		if id%7 == 0 {
			at = "never"
		}
		_, err := r.js.Publish(r.t.Context(), subject, fmt.Appendf(nil, `{"id":%d,"t":%q}`, id, at))
		r.must(err)
	}
}

// workOff sends events, and waits until they are in state and in temp objects.
func (r *rig) workOff(subject string, first, last int) {
	r.t.Helper()
	r.send(subject, first, last)
	r.run("wait p --timeout 80s")
}

// halt waits for p to halt, and returns what wait then says.
func (r *rig) halt(words ...string) string {
	r.t.Helper()
	proctest.Eventually(r.t, "a halt", func() bool {
		status := r.start("status p --json")
		status.Wait()
		return strings.Contains(status.Stdout(), `"health":"halted"`)
	})
	return r.fail(1, "wait p", words...)
}

// ids returns, sorted, those of the events in the files of a folder.
func (r *rig) ids(folder string) (ids []int) {
	r.t.Helper()
	root := filepath.Join(r.Dir, folder)
	r.must(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.Contains(path[len(root):], "_millrace") {
			return err
		}
		data, err := os.ReadFile(path)
		ids = append(ids, idsIn(string(data))...)
		return err
	}))
	slices.Sort(ids)
	return ids
}

func idsIn(text string) (ids []int) {
	for _, match := range regexp.MustCompile(`(?m)(?:{\\?"id\\?":|{"key":"|^)(\d+)\b`).FindAllStringSubmatch(text, -1) {
		id, _ := strconv.Atoi(match[1])
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return ids
}

// span lists the numbers of ranges, each given by its first and its last.
func span(bounds ...int) (all []int) {
	for bounds := range slices.Chunk(bounds, 2) {
		for id := bounds[0]; id <= bounds[1]; id++ {
			all = append(all, id)
		}
	}
	return all
}

func (r *rig) want(what string, got, want []int) {
	r.t.Helper()
	if slices.Sort(got); !slices.Equal(got, want) {
		r.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// finish ends p, wants each of these events once in a file or a dead letter, and these words from verify.
func (r *rig) finish(want []int, verified ...string) {
	r.t.Helper()
	r.run("end p")
	r.run("wait p --timeout 80s")
	r.want("the target", append(r.ids("out"), idsIn(r.run("dead-letters p --stage files --raw"))...), want)
	r.run("verify out", verified...)
}

// wantCounted wants these events, and each once, in p's state.
func (r *rig) wantCounted(want []int) {
	r.t.Helper()
	state := r.run("state p")
	if r.want("the state", idsIn(state), want); strings.Count(state, `"count":1}`) != len(want) {
		r.t.Fatalf("an event was counted twice:\n%s", state)
	}
}
