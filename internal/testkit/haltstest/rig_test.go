package haltstest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

// Ten events share a window, and each seventh is a dead letter.
var workload = oracle.Workload{Keys: 5, Regions: 2, BadEvery: 7, Start: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), Step: 6 * time.Minute}

// A rig is a server, the services and a shell. Its pipeline is p, its stream ORDERS and its target out.
type rig struct {
	proctest.Shell
	t        *testing.T
	nats     *natstest.NATS
	js       jetstream.JetStream
	registry *control.Registry
	p        *control.Pipeline // as it was made
	stop     func()            // the services
	sent     int               // events so far
	remedy   string            // of the last halt
}

func newRig(t *testing.T, flags string) *rig {
	n := natstest.Start(t)
	r := &rig{Shell: proctest.NewShell(t, "NATS_URL="+n.URL(), "MILLRACE_NO_SYNC=true"), t: t, nats: n, js: n.JetStream(), stop: func() {}}
	r.registry = controltest.Registry(t, r.js)
	r.orders(jetstream.StreamConfig{})
	r.run("create p " + flags)
	r.p = r.pipeline()
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) pipeline() *control.Pipeline {
	r.t.Helper()
	p, err := r.registry.Get(r.t.Context(), "p")
	r.must(err)
	return p
}

// orders makes or changes ORDERS.
func (r *rig) orders(config jetstream.StreamConfig) {
	r.t.Helper()
	config.Name, config.Subjects = "ORDERS", []string{"orders.>"}
	_, err := r.js.CreateOrUpdateStream(r.t.Context(), config)
	r.must(err)
}

// serve runs every role in this process.
func (r *rig) serve() {
	server := run.Host{Targets: target.Config{NoSync: true}}.NewServer(prometheus.NewRegistry(),
		run.Services{Roles: []string{control.Writer, control.Finalizer, control.KeyedWorker}})
	registry := controltest.Registry(r.t, r.nats.JetStream())
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- server.Serve(ctx, registry) }()
	r.stop = sync.OnceFunc(func() { cancel(); r.must(<-done) })
	r.t.Cleanup(r.stop)
}

// start gives the shell a command's words after millrace.
func (r *rig) start(command string) *proctest.Process {
	return r.Exec("/bin/sh", "-c", "exec "+proctest.Binary(r.t, "millrace")+" "+command)
}

func (r *rig) run(command string, words ...string) string {
	r.t.Helper()
	return r.says(r.start(command).Want(0).Stdout(), words...)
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

// quoted returns the command of the remedy that holds these words.
func (r *rig) quoted(words string) string {
	r.t.Helper()
	for _, match := range regexp.MustCompile("`millrace ([^`]+)`").FindAllStringSubmatch(r.remedy, -1) {
		if strings.Contains(match[1], words) {
			return match[1]
		}
	}
	r.t.Fatalf("no command has %q in: %s", words, r.remedy)
	return ""
}

// follow types that command, as it stands there.
func (r *rig) follow(words string, says ...string) string {
	r.t.Helper()
	return r.run(r.quoted(words), says...)
}

// removeMessage does what the remedy's nats command does.
func (r *rig) removeMessage() {
	r.t.Helper()
	match := regexp.MustCompile("`nats stream rmm (\\S+) (\\d+) --force`").FindStringSubmatch(r.remedy)
	if match == nil {
		r.t.Fatalf("no message is named in: %s", r.remedy)
	}
	seq, err := strconv.ParseUint(match[2], 10, 64)
	r.must(errors.Join(err, r.stream(match[1]).DeleteMsg(r.t.Context(), seq)))
}

// halts waits for a halt of this kind, and takes its remedy from status.
func (r *rig) halts(kind control.HaltKind) {
	r.t.Helper()
	natstest.Eventually(r.t, "a halt", func() bool {
		p, err := r.registry.Get(r.t.Context(), "p")
		return control.HaltOf(err) != nil || err == nil && p.State().Halt != nil
	})
	var report status.Report
	r.must(json.Unmarshal([]byte(r.run("status --json")), &report))
	halt := report.Pipelines[0].Halt
	if r.t.Log(halt.Reason); halt.Kind != string(kind) || strings.Contains(halt.Reason, "--overwrite") {
		r.t.Fatalf("got a halt of the kind %q, want %q", halt.Kind, kind)
	}
	r.remedy = halt.Remedy
}

// send publishes the next n events.
func (r *rig) send(n int) {
	r.t.Helper()
	for ; n > 0; n, r.sent = n-1, r.sent+1 {
		subject := fmt.Sprint("orders.", r.groupOf(r.sent))
		if r.p.Spec.OwnsSource() {
			subject = r.p.In().Subject()
		}
		r.put(streams.Message{Subject: subject, Data: workload.Line(r.sent)})
	}
}

// groupOf returns an event's key group, if the pipeline wants that in the subject.
func (r *rig) groupOf(id int) int {
	if !r.p.Spec.SkipShuffle {
		return 0
	}
	return r.p.Spec.Scheme().GroupOfBytes([]byte(workload.Event(id).Key))
}

func (r *rig) put(m streams.Message) uint64 {
	r.t.Helper()
	name, err := r.js.StreamNameBySubject(r.t.Context(), m.Subject)
	r.must(err)
	seq, err := streams.Bind(r.js, name).Publish(r.t.Context(), m)
	r.must(err)
	return seq
}

// replace stores a message after the last on a subject, and returns what stores that one again.
func (r *rig) replace(stream *streams.Stream, subject, data string) (restore func()) {
	r.t.Helper()
	last, err := stream.Last(r.t.Context(), subject)
	r.must(err)
	r.put(streams.Message{Subject: subject, Data: []byte(data)})
	return func() { r.put(streams.Message{Subject: subject, Data: last.Data}) }
}

func (r *rig) garble(subject string) {
	r.t.Helper()
	r.put(streams.Message{Subject: subject, Data: []byte("garbled")})
}

func (r *rig) stream(name string) jetstream.Stream {
	r.t.Helper()
	stream, err := r.js.Stream(r.t.Context(), name)
	r.must(err)
	return stream
}

func (r *rig) purge(name string, options ...jetstream.StreamPurgeOpt) {
	r.t.Helper()
	r.must(r.stream(name).Purge(r.t.Context(), options...))
}

// more has the services work off n more events, and stops them.
func (r *rig) more(n int) {
	r.t.Helper()
	r.send(n)
	r.serve()
	r.wait("p")
	r.stop()
}

func (r *rig) path(name string) string { return filepath.Join(r.Dir, name) }

// last returns the last file of the target that matches a pattern.
func (r *rig) last(pattern string) string {
	r.t.Helper()
	found, err := filepath.Glob(r.path("out/" + pattern))
	if r.must(err); len(found) == 0 {
		r.t.Fatalf("there is no %s", pattern)
	}
	return found[len(found)-1]
}

// temp returns the temp object that holds the last good event.
func (r *rig) temp() string {
	r.t.Helper()
	found, err := filepath.Glob(r.path("out/_millrace/temp/p/*/*"))
	r.must(err)
	for _, path := range found {
		if data, _ := os.ReadFile(path); bytes.Contains(data, workload.Line(r.sent-1)) {
			return path
		}
	}
	r.t.Fatal("no temp object holds the last event")
	return ""
}

// alter gives a file other bytes, or removes it for nil, and returns what puts it back.
func (r *rig) alter(path string, edit func([]byte) []byte) (restore func()) {
	r.t.Helper()
	data, err := os.ReadFile(path)
	if r.must(errors.Join(err, os.Remove(path))); edit != nil {
		r.must(os.WriteFile(path, edit(bytes.Clone(data)), 0o600))
	}
	return func() { r.must(os.WriteFile(path, data, 0o600)) }
}

func halve(data []byte) []byte { return data[:len(data)/2] }

// ledger has the events of ranges, each given by its first ID and the one after its last.
func ledger(bounds ...int) *oracle.Ledger {
	l := oracle.NewLedger(workload)
	for ; len(bounds) > 0; bounds = bounds[2:] {
		l.Ack(bounds[0], bounds[1])
	}
	return l
}

func (r *rig) end() {
	r.t.Helper()
	r.must(r.pipeline().End(r.t.Context(), 0))
}

func (r *rig) wait(name string) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), natstest.Deadline)
	defer cancel()
	p, err := r.registry.Get(ctx, name)
	r.must(err)
	r.must(run.Wait(ctx, p))
}

// finish sends more events if p takes any, ends it, and returns how many there are in all.
func (r *rig) finish() int {
	r.t.Helper()
	if !r.pipeline().State().Ended() {
		r.send(15)
		r.end()
	}
	r.wait("p")
	return r.sent
}

func (r *rig) wantFiles(folder string, l *oracle.Ledger) {
	r.t.Helper()
	r.must(l.CheckFiles(oracle.Dir(r.path(folder)), 0))
}

func (r *rig) wantState(name string, l *oracle.Ledger) {
	r.t.Helper()
	r.must(l.CheckAggregates([]byte(r.run("state "+name)), []byte(r.run("dead-letters "+name+" --stage keyed"))))
}

// wantAll finishes p, and wants every event in each of its stages, but for those from lost[0] up to lost[1].
func (r *rig) wantAll(lost ...int) {
	r.t.Helper()
	all := ledger(append(append([]int{0}, lost...), r.finish())...)
	if r.p.Spec.HasFiles() {
		r.wantFiles("out", all)
	}
	if r.p.Spec.HasKeyed() {
		r.wantState("p", all)
	}
}

// wantRebuilt wants every event in the state of the pipeline that the remedy makes.
func (r *rig) wantRebuilt() {
	r.t.Helper()
	r.follow("create p-rebuilt")
	r.wait("p-rebuilt")
	r.wantState("p-rebuilt", ledger(0, r.sent))
}

// wantRescued wants the events from an ID on in the target that the remedy makes. Earlier ones may have been trimmed.
func (r *rig) wantRescued(from int) {
	r.t.Helper()
	r.follow("run ")
	rescued := ledger(from, r.sent)
	rescued.Unsure(0, from)
	r.wantFiles("out-rescued", rescued)
}

// publish gives p the next n events as a file, which is stored in compressed packs.
func (r *rig) publish(n int) {
	r.t.Helper()
	r.must(os.WriteFile(r.path("more.jsonl"), workload.Lines(r.sent, r.sent+n), 0o600))
	r.run("publish p more.jsonl")
	r.sent += n
}

// awaitKeyed waits until the keyed stage has passed all events.
func (r *rig) awaitKeyed() {
	natstest.Eventually(r.t, "the keyed stage", func() bool {
		progress, err := r.p.Progress(r.t.Context(), control.Keyed)
		return err == nil && progress.Through >= uint64(r.sent)
	})
}

// trimOutputs leaves each key group its last output. It takes only from the front, so that there is
// one gap however the groups' outputs are interleaved.
func (r *rig) trimOutputs() {
	keep := uint64(math.MaxUint64)
	for group := range r.p.Spec.KeyGroups {
		last, err := r.p.Out().Last(r.t.Context(), r.p.Out().Group(group))
		r.must(err)
		keep = min(keep, last.Seq)
	}
	r.purge(r.p.Out().Name(), jetstream.WithPurgeSequence(keep))
}
