package finalizer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/dir"
)

// noon is 2026-01-01T12:00:00Z.
const noon = commit.Millis(1767268800_000)

// server is a NATS server on which a test makes any number of pipelines.
type server struct {
	*natstest.NATS
	js   jetstream.JetStream
	made atomic.Int64
	// open, if set, gives each pipeline its store in place of a directory.
	open func(t *testing.T, name string) objstore.Store
}

func newServer(t *testing.T) *server {
	t.Parallel()
	n := natstest.Start(t)
	return &server{NATS: n, js: n.JetStream()}
}

// rig is a pipeline and its target. The test plays the writers.
type rig struct {
	t       *testing.T
	ctx     context.Context
	p       *control.Pipeline
	store   objstore.Store
	faults  *faults.Injector
	service *Service
	bundles int64
	through uint64
}

func (s *server) rig(t *testing.T, settings spec.Spec) *rig {
	t.Helper()
	settings.Name, settings.To = fmt.Sprint("p", s.made.Add(1)), t.TempDir()
	var store objstore.Store
	store, err := dir.Open(settings.To, dir.Options{NoSync: true})
	must(t, err)
	if s.open != nil {
		store = s.open(t, settings.Name)
	}
	ctx, cancel := context.WithTimeout(t.Context(), natstest.Deadline)
	t.Cleanup(cancel)
	r := &rig{t: t, ctx: ctx, p: controltest.Create(t, s.js, settings), store: store, faults: faults.New(), service: New(nil, "test")}
	must(t, target.Claim(ctx, store, target.Owner{Pipeline: settings.Name, ID: r.p.ID}))
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (r *rig) put(key, content string) {
	r.t.Helper()
	must(r.t, r.store.Put(r.ctx, key, strings.NewReader(content), int64(len(content))))
}

// temp stores a temp object, and describes it.
func (r *rig) temp(bundle int64, attempt string, index int, content string) commit.File {
	name := commit.TempName(commit.TempPrefix(r.p.Spec.Name, r.p.ID), bundle, attempt, index)
	r.put(name, content)
	return commit.File{Temp: name, Size: int64(len(content)), Records: int64(strings.Count(content, "\n")), SHA256: commit.Checksum([]byte(content))}
}

func (r *rig) publish(data []byte) {
	r.t.Helper()
	_, err := r.p.Results().Publish(r.ctx, streams.Message{Subject: r.p.Results().Subject("x"), Data: data})
	must(r.t, err)
}

// piece is one temp object of a bundle. Times are seconds after noon.
type piece struct {
	to, content string
	at, shard   int
	dead        bool
}

// cut makes the next bundle, with a source message for each piece.
func (r *rig) cut(at int, last bool, pieces ...piece) (commit.Bundle, uint64) {
	b := commit.Bundle{Number: r.bundles, Source: commit.After(r.through), Time: noon + commit.Millis(at*1000), CaughtUp: true, Last: last}
	b.Source.Last += uint64(len(pieces))
	r.bundles, r.through = r.bundles+1, b.Source.Last
	seq, err := r.p.Cuts().Publish(r.ctx, streams.Message{Subject: r.p.Cuts().Subject(), Data: b.Encode()})
	must(r.t, err)
	return b, seq
}

// attempt stores the pieces, and returns the messages that announce them.
func (r *rig) attempt(b commit.Bundle, seq uint64, name string, pieces ...piece) []commit.FileResult {
	var written []commit.FileResult
	for i, p := range pieces {
		f := r.temp(b.Number, name, i, p.content)
		if p.dead {
			written = append(written, commit.FileResult{DeadLetters: []commit.DeadLetterFile{{File: f, Causes: map[string]int64{"bad": f.Records}}}})
			continue
		}
		if r.p.Spec.Shards > 0 {
			f.Shard = &p.shard
		}
		result := commit.FileResult{Destination: p.to, Files: []commit.File{f}}
		if r.p.Spec.Windowed() {
			at := noon + commit.Millis(p.at*1000)
			result.Window = &commit.Window{Start: at.WindowStart(r.p.Spec.Window), Latest: at}
		}
		written = append(written, result)
	}
	return commit.Announce(b, seq, name, written)
}

func (r *rig) announce(parts ...commit.FileResult) {
	for _, part := range parts {
		r.publish(part.Encode())
	}
}

// write does all that a writer does for one bundle, cut at the given second.
func (r *rig) write(at int, pieces ...piece) {
	b, seq := r.cut(at, false, pieces...)
	r.announce(r.attempt(b, seq, "a", pieces...)...)
}

func (r *rig) end() {
	b, seq := r.cut(0, true)
	r.announce(r.attempt(b, seq, "a")...)
}

// run runs a finalizer once, through the rig's faults.
func (r *rig) run() error { return r.service.Run(r.ctx, r.p, r.faults.Store(r.store)) }

// start runs a finalizer until stop, which returns its error.
func (r *rig) start() (stop func() error) {
	ctx, cancel := context.WithCancel(r.ctx)
	result := make(chan error, 1)
	go func() { result <- r.service.Run(ctx, r.p, r.faults.Store(r.store)) }()
	stop = sync.OnceValue(func() error { cancel(); return <-result })
	r.t.Cleanup(func() { _ = stop() })
	return stop
}

// finish runs finalizers as a supervisor would, until the stage is done.
func (r *rig) finish() {
	r.t.Helper()
	err := r.run()
	for errors.Is(err, faults.ErrInjected) {
		err = r.run()
	}
	must(r.t, err)
	r.faults.Flush()
	if !r.progress().Done {
		r.t.Fatal("the stage is not done")
	}
}

func (r *rig) wantHalt(parts ...string) {
	r.t.Helper()
	err := r.run()
	reason, halts := control.HaltReason(err)
	if !halts {
		r.t.Fatalf("got %v, want a halt", err)
	}
	for _, part := range parts {
		if !strings.Contains(reason, part) {
			r.t.Fatalf("the halt %q does not say %q", reason, part)
		}
	}
}

// crashAt runs a finalizer until the first matching operation, which fails.
func (r *rig) crashAt(kind faults.Kind, key string) {
	r.t.Helper()
	r.faults.FailOnce(faults.On(kind, key), faults.FailBefore)
	if err := r.run(); !errors.Is(err, faults.ErrInjected) {
		r.t.Fatalf("got %v, want the injected fault", err)
	}
}

func (r *rig) progress() control.Progress {
	r.t.Helper()
	p, err := r.p.Progress(r.ctx, control.Files)
	must(r.t, err)
	return p
}

func (r *rig) await(what string, condition func(control.Progress) bool) {
	r.t.Helper()
	natstest.Eventually(r.t, what, func() bool { return condition(r.progress()) })
}

// objects returns the content of everything under the prefix.
func (r *rig) objects(prefix string) map[string]string {
	r.t.Helper()
	all := map[string]string{}
	for info, err := range r.store.List(r.ctx, prefix) {
		must(r.t, err)
		if data, err := objstore.ReadAll(r.ctx, r.store, info.Key); !errors.Is(err, objstore.ErrNotFound) {
			must(r.t, err)
			all[info.Key] = string(data)
		}
	}
	return all
}

// output is what a user sees: everything outside Millrace's own folder.
func (r *rig) output() map[string]string {
	all := r.objects("")
	for key := range all {
		if strings.HasPrefix(key, commit.Dir) {
			delete(all, key)
		}
	}
	return all
}

func (r *rig) events() (events []commit.Event) {
	r.t.Helper()
	for seq := uint64(1); ; {
		m, err := r.p.Committed().Next(r.ctx, r.p.Committed().Subject(), seq)
		must(r.t, err)
		if m == nil {
			return events
		}
		e, err := commit.DecodeEvent(m.Data)
		must(r.t, err)
		events, seq = append(events, e), m.Seq+1
	}
}

// wantOutput checks a finished target: its files, that verify accepts it, that
// each file was announced once, and that no temp object is left.
func (r *rig) wantOutput(want map[string]string) {
	r.t.Helper()
	same(r.t, "output", r.output(), want)
	same(r.t, "temp objects", r.objects(commit.TempDir), map[string]string{})
	report, err := target.Verify(r.ctx, r.store)
	must(r.t, err)
	same(r.t, "problems", report.Problems, []target.Problem{})

	announced, once := map[string]int{}, map[string]int{}
	for _, e := range r.events() {
		for _, f := range e.Files {
			announced[f.Name]++
		}
	}
	for name := range want {
		if path.Base(name) != commit.Success {
			once[name] = 1
		}
	}
	same(r.t, "announced files", announced, once)
}

// forbidOverwrites makes the store refuse any write to a key that exists.
func (r *rig) forbidOverwrites() { r.store = writeOnce{r.store} }

type writeOnce struct {
	objstore.Store
}

func (s writeOnce) check(ctx context.Context, key string) error {
	if _, err := s.Stat(ctx, key); err == nil {
		return fmt.Errorf("overwriting %q is forbidden", key)
	}
	return nil
}

func (s writeOnce) Put(ctx context.Context, key string, body io.Reader, size int64) error {
	if err := s.check(ctx, key); err != nil {
		return err
	}
	return s.Store.Put(ctx, key, body, size)
}

func (s writeOnce) Create(ctx context.Context, key string, data []byte) error {
	if err := s.check(ctx, key); err != nil {
		return err
	}
	return s.Store.Create(ctx, key, data)
}

func (s writeOnce) Copy(ctx context.Context, copies []objstore.Copy) error {
	for _, c := range copies {
		if err := s.check(ctx, c.To); err != nil {
			return err
		}
	}
	return s.Store.Copy(ctx, copies)
}

// scenario is a small pipeline whose results are all published, and its output.
type scenario struct {
	name  string
	spec  spec.Spec
	write func(*rig)
	want  map[string]string
}

const deadLine = `{"v":1,"stage":"writer","reason":"bad","seq":1,"index":0,"data":"x"}` + "\n"

func bounded() scenario {
	return scenario{
		name: "bounded",
		write: func(r *rig) {
			pieces := []piece{{to: "x", content: "1\n"}, {to: "y", content: "2\n"}}
			b, seq := r.cut(0, false, pieces...)
			loser, winner := r.attempt(b, seq, "a", pieces...), r.attempt(b, seq, "b", pieces...)
			r.announce(loser[0], winner[1], winner[1], winner[0], loser[1])
			r.write(0, piece{to: "x", content: "3\n"}, piece{dead: true, content: deadLine})
			r.end()
		},
		want: map[string]string{
			"x/part-00000-of-00002.jsonl": "1\n", "x/part-00001-of-00002.jsonl": "3\n", "y/part-00000-of-00001.jsonl": "2\n", "_SUCCESS": "",
		},
	}
}

func sharded() scenario {
	return scenario{
		name: "sharded",
		spec: spec.Spec{Files: spec.Files{Shards: 3}},
		write: func(r *rig) {
			r.write(0, piece{content: "1\n", shard: 2}, piece{content: "2\n"})
			r.publish([]byte("not a result"))
			r.write(0, piece{content: "3\n", shard: 2})
			r.end()
		},
		want: map[string]string{
			"part-00000-of-00003.jsonl": "2\n", "part-00001-of-00003.jsonl": "", "part-00002-of-00003.jsonl": "1\n3\n", "_SUCCESS": "",
		},
	}
}

func windowed() scenario {
	return scenario{
		name: "windowed",
		spec: spec.Spec{EventTime: spec.EventTime{Window: time.Minute}, Files: spec.Files{Destination: "%F/%H"}},
		write: func(r *rig) {
			r.write(0, piece{to: "2026-01-01/11", content: "1\n", at: -1})
			r.write(10, piece{to: "2026-01-01/12", content: "2\n", at: 10})
			r.write(20, piece{to: "2026-01-01/11", content: "3\n", at: -2})
			r.end()
		},
		want: map[string]string{
			"2026-01-01/11/part-20260101T115900Z-pane-0-00000-of-00001.jsonl": "1\n",
			"2026-01-01/11/part-20260101T115900Z-pane-1-00000-of-00001.jsonl": "3\n",
			"2026-01-01/12/part-20260101T120000Z-pane-0-00000-of-00001.jsonl": "2\n",
			"2026-01-01/11/_SUCCESS": "", "2026-01-01/12/_SUCCESS": "", "2026-01-01/_SUCCESS": "", "_SUCCESS": "",
		},
	}
}

func (s *server) play(t *testing.T, sc scenario) *rig {
	r := s.rig(t, sc.spec)
	sc.write(r)
	return r
}
