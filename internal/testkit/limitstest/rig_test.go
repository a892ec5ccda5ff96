package limitstest

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

// A rig is a server and a shell. Its pipeline is p, its stream ORDERS and its target out.
type rig struct {
	proctest.Shell
	t    *testing.T
	leaf *natstest.NATS // a second server, if any
	js   jetstream.JetStream
}

func newRig(t *testing.T, configure ...func(*server.Options)) *rig {
	t.Parallel()
	n := natstest.Start(t, configure...)
	return &rig{proctest.NewShell(t, "NATS_URL="+n.URL(), "MILLRACE_NO_SYNC=true"), t, nil, n.JetStream()}
}

// account configures the limits of the one account that every client is in.
func account(t *testing.T, limits string) func(*server.Options) {
	return func(o *server.Options) {
		config := fmt.Sprintf("accounts { TEAM { jetstream { %s }, users: [{user: team, password: dummy}] } }\nno_auth_user: team\n", limits)
		if err := o.ProcessConfigString(config); err != nil {
			t.Fatal(err)
		}
	}
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// start begins a millrace command, whose words are separated by spaces.
func (r *rig) start(command string) *proctest.Process {
	r.t.Helper()
	return r.Start("millrace", strings.Fields(command)...)
}

func (r *rig) run(command string) string {
	r.t.Helper()
	return r.start(command).Want(0).Stdout()
}

// fail runs a command that must exit with this code and say these words, and returns its message.
func (r *rig) fail(code int, command string, words ...string) string {
	r.t.Helper()
	message := r.start(command).Want(code).Stderr()
	r.says(message, words...)
	return message
}

func (r *rig) says(text string, words ...string) {
	r.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			r.t.Fatalf("%q is missing from:\n%s", word, text)
		}
	}
}

// follow types the nth command that a message quotes, as it stands there.
func (r *rig) follow(message string, n int) {
	r.t.Helper()
	commands := regexp.MustCompile("`millrace ([^`]+)`").FindAllStringSubmatch(message, -1)
	if n >= len(commands) {
		r.t.Fatalf("no command to follow in:\n%s", message)
	}
	r.run(commands[n][1])
}

// serve starts the three services, and returns what stops them.
func (r *rig) serve() (stop func()) {
	services := []*proctest.Process{r.start("writer"), r.start("finalizer"), r.start("keyed-worker")}
	for _, p := range services {
		p.AwaitLog("serving")
	}
	return func() {
		for _, p := range services {
			p.Stop()
		}
	}
}

// stream makes or changes ORDERS.
func (r *rig) stream(config jetstream.StreamConfig) jetstream.Stream {
	r.t.Helper()
	config.Name, config.Subjects = "ORDERS", []string{"orders.>"}
	stream, err := r.js.CreateOrUpdateStream(r.t.Context(), config)
	r.must(err)
	return stream
}

func event(id int) []byte {
	return fmt.Appendf(nil, `{"id":%d,"key":"k%d","created_at":"2026-03-04T10:00:00Z"}`, id, id)
}

// send publishes the events first to last.
func (r *rig) send(subject string, first, last int) {
	r.t.Helper()
	for id := first; id <= last; id++ {
		_, err := r.js.Publish(context.Background(), subject, event(id))
		r.must(err)
	}
}

func (r *rig) status(name string) status.Pipeline {
	r.t.Helper()
	var report status.Report
	p := r.start("status --json " + name)
	p.Wait()
	r.must(json.Unmarshal([]byte(p.Stdout()), &report))
	return report.Pipelines[0]
}

// written returns the IDs of the events in the target's JSON Lines files, sorted.
func (r *rig) written() (ids []int) {
	r.t.Helper()
	r.must(filepath.WalkDir(filepath.Join(r.Dir, "out"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || strings.Contains(path, "_millrace") || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		for line := range strings.Lines(string(data)) {
			var e struct{ ID int }
			r.must(json.Unmarshal([]byte(line), &e))
			ids = append(ids, e.ID)
		}
		return err
	}))
	slices.Sort(ids)
	return ids
}

// counted returns the IDs of the events in p's state, which counts by key, sorted.
func (r *rig) counted() (ids []int) {
	r.t.Helper()
	for line := range strings.Lines(r.run("state p")) {
		var entry struct {
			Key   string
			State struct{ Count int }
		}
		r.must(json.Unmarshal([]byte(line), &entry))
		var id int
		_, err := fmt.Sscanf(entry.Key, "k%d", &id)
		r.must(err)
		ids = append(ids, slices.Repeat([]int{id}, entry.State.Count)...)
	}
	slices.Sort(ids)
	return ids
}

// ids lists the numbers of ranges, each given by its first and its last.
func ids(bounds ...int) (all []int) {
	for bounds := range slices.Chunk(bounds, 2) {
		for id := bounds[0]; id <= bounds[1]; id++ {
			all = append(all, id)
		}
	}
	return all
}

const bothStages = " --to out --key key --aggregate count --key-groups 8 "

// finish ends p, and wants these events in both stages.
func (r *rig) finish(want []int) {
	r.t.Helper()
	r.run("end p")
	r.run("wait p --timeout 80s")
	r.want("files", r.written(), want)
	r.want("state", r.counted(), want)
}

func (r *rig) want(what string, got, want []int) {
	r.t.Helper()
	if !slices.Equal(got, want) {
		r.t.Fatalf("%s: got %d events, want %d: %.300s", what, len(got), len(want), fmt.Sprint(got))
	}
}
