package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/shuffle"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/keyed"
	"github.com/millrace/millrace/partition"
)

// A rig is a pipeline keyed by "k" on a real server.
type rig struct {
	*testing.T
	nats *natstest.NATS
	spec spec.Spec
	p    *control.Pipeline
	want map[string]int // how many events of each key have been sent
}

func newRig(t *testing.T, s spec.Spec) *rig {
	t.Parallel()
	return rigOn(t, natstest.Start(t), s)
}

func rigOn(t *testing.T, n *natstest.NATS, s spec.Spec) *rig {
	if s.Key, s.CommitInterval = "k", 10*time.Millisecond; s.KeyGroups == 0 {
		s.KeyGroups = 8
	}
	return &rig{T: t, nats: n, spec: s, p: controltest.Create(t, n.JetStream(), s), want: map[string]int{}}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// A process is both loops on a connection of their own.
type process struct {
	js      jetstream.JetStream
	metrics *prometheus.Registry
	worker  *worker.Service
	cancel  context.CancelFunc
	running sync.WaitGroup
	errs    chan error
}

func (r *rig) start(name string, config worker.Config, adjust ...func(*worker.Service)) *process {
	pr := &process{js: r.nats.JetStream(), metrics: prometheus.NewRegistry(), errs: make(chan error, 2)}
	p, err := controltest.Registry(r, pr.js).Get(r.Context(), r.p.Spec.Name)
	r.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	pr.cancel, pr.worker = cancel, worker.New(pr.metrics, name, config)
	for _, f := range adjust {
		f(pr.worker)
	}
	for _, run := range []func(context.Context, *control.Pipeline) error{
		shuffle.New(pr.metrics, name).Run, pr.worker.Run,
	} {
		pr.running.Go(func() {
			if err := run(ctx, p); err != nil {
				r.Logf("%s: %v", name, err)
				pr.errs <- err
			}
		})
	}
	r.Cleanup(pr.stop)
	return pr
}

func (r *rig) startWith(name string, handlers ...keyed.Definition) *process {
	return r.start(name, worker.Config{Handlers: handlers})
}

func (p *process) stop() { p.cancel(); p.running.Wait() }

// kill leaves NATS as a crash would: no last commit, and no lease released.
func (p *process) kill() { p.js.Conn().Close(); p.stop() }

func (r *rig) failure(p *process) (err error) {
	r.Helper()
	natstest.Eventually(r, "a loop fails", func() bool { return len(p.errs) > 0 })
	return <-p.errs
}

func (r *rig) halt(p *process, mentions ...string) {
	r.Helper()
	err := r.failure(p)
	reason, halts := control.HaltReason(err)
	for _, text := range mentions {
		if !halts || !strings.Contains(reason, text) {
			r.Fatalf("got %v, want a halt that mentions %q", err, text)
		}
	}
}

func (r *rig) counter(p *process, name string) (sum float64) {
	families, err := p.metrics.Gather()
	r.must(err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == name {
				sum += metric.GetCounter().GetValue()
			}
		}
	}
	return sum
}

func (r *rig) groupOf(key string) int {
	return partition.Scheme{Partitioner: partition.Flink, KeyType: partition.String, Groups: r.p.Spec.KeyGroups}.GroupOfBytes([]byte(key))
}

func (r *rig) publish(subject string, lines ...string) {
	r.Helper()
	m := streams.Message{Subject: subject, Data: []byte(strings.Join(lines, "\n"))}
	if len(lines) > 1 {
		m.Header = map[string][]string{"Content-Type": {record.ContentTypePack}}
	}
	_, err := r.p.In().Publish(r.Context(), m)
	r.must(err)
}

// send publishes events that are spread over keys, and numbered within each.
func (r *rig) send(events, keys int) {
	r.Helper()
	packs := map[string][]string{}
	for i := range events {
		key, subject := fmt.Sprint("key", i%keys), r.p.In().Subject()
		if r.p.Spec.SkipShuffle {
			subject = r.p.In().Group(r.groupOf(key))
		}
		r.want[key]++
		packs[subject] = append(packs[subject], fmt.Sprintf(`{"k":%q,"n":%d}`, key, r.want[key]))
	}
	for subject, lines := range packs {
		r.publish(subject, lines...)
	}
}

func (r *rig) await(what string, condition func(control.Progress) bool) (progress control.Progress) {
	r.Helper()
	natstest.Eventually(r, what, func() bool {
		var err error
		progress, err = r.p.Progress(r.Context(), control.Keyed)
		return err == nil && condition(progress)
	})
	return progress
}

// wait does what the wait command does to an open pipeline.
func (r *rig) wait() control.Progress {
	r.Helper()
	last, err := r.p.Source.Last(r.Context())
	r.must(err)
	r.must(r.p.Flush(r.Context(), last))
	return r.await("the source is in committed state", func(p control.Progress) bool { return p.Through >= last })
}

func (r *rig) finish() control.Progress {
	r.Helper()
	r.must(r.p.End(r.Context(), 0))
	return r.await("the stage is done", func(p control.Progress) bool { return p.Done })
}

// checkCounts holds each key's committed count against what was sent.
func (r *rig) checkCounts() {
	r.Helper()
	got := map[string]int{}
	for entry, err := range worker.State(r.Context(), r.p) {
		var key string
		var state counter
		r.must(errors.Join(err, json.Unmarshal(entry.Key, &key), json.Unmarshal(entry.State, &state)))
		got[key] = state.Count
	}
	if diff := cmp.Diff(r.want, got); diff != "" {
		r.Fatalf("counts (-want +got):\n%s", diff)
	}
}

func (r *rig) deadLetters() (letters []deadletter.Letter) {
	for letter, err := range wire.DeadLetters(r.Context(), r.p) {
		r.must(err)
		letters = append(letters, letter)
	}
	return letters
}

func (r *rig) messages(c layout.Channel) (all []streams.Message) {
	info, err := c.Info(r.Context())
	if r.must(err); info.State.Msgs == 0 {
		return nil
	}
	reader := c.Read(r.Context(), streams.Range{To: info.State.LastSeq})
	defer reader.Close()
	for {
		batch, err := reader.Next(r.Context())
		if errors.Is(err, io.EOF) {
			return all
		}
		r.must(err)
		all = append(all, batch.Messages...)
	}
}

// checkOutputs wants one output of echo for each event, in each key's order.
func (r *rig) checkOutputs() {
	r.Helper()
	got := map[string]int{}
	for _, m := range r.messages(r.p.Out()) {
		for rec := range record.Split((*record.Message)(&m)) {
			var out numbered
			r.must(json.Unmarshal(rec.Data, &out))
			if got[out.K]++; out.N != got[out.K] || m.Subject != r.p.Out().Group(r.groupOf(out.K)) {
				r.Fatalf("output %d of key %s is %s, on %s", got[out.K], out.K, rec.Data, m.Subject)
			}
		}
	}
	if diff := cmp.Diff(r.want, got); diff != "" {
		r.Fatalf("outputs (-want +got):\n%s", diff)
	}
}

type counter struct {
	Count int `json:"count"`
}

type numbered struct {
	K string `json:"k"`
	N int    `json:"n"`
}

// echo counts and emits each event. One that comes out of order is a dead letter.
func echo(c *keyed.Context, state *counter, e event.Event) error {
	var in numbered
	if err := e.Decode(&in); err != nil || in.N != state.Count+1 {
		return keyed.Permanent(fmt.Errorf("event %s follows %d", e.Data, state.Count))
	}
	state.Count++
	c.Emit(in)
	return nil
}

func echoHandler() keyed.Definition { return keyed.Define("echo", keyed.Func(echo)) }

// bothWays runs a test through the shuffle, and without it.
func bothWays(t *testing.T, s spec.Spec, test func(*rig)) {
	t.Parallel()
	for _, skip := range []bool{false, true} {
		t.Run(fmt.Sprint("skip-shuffle=", skip), func(t *testing.T) {
			s := s
			s.SkipShuffle = skip
			test(newRig(t, s))
		})
	}
}
