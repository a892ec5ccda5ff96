package worker_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/shuffle"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/keyed"
)

// A user's stream goes on after the pipeline's end, and a shuffle that hears of
// the end late writes some of that behind groups that have finished.
func TestRecordsShuffledAfterTheEndAreNoLoss(t *testing.T) {
	t.Parallel()
	n := natstest.Start(t)
	js := n.JetStream()
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}})
	r := rigOn(t, n, spec.Spec{Source: spec.Source{Stream: "ORDERS"}, Keyed: spec.Keyed{Aggregate: "count", KeyGroups: 1}})
	r.must(err)
	publish := func() {
		_, err := js.Publish(t.Context(), "orders", []byte(`{"k":"a"}`))
		r.must(err)
	}
	deaf := controltest.Registry(t, js)
	stale, err := deaf.Get(t.Context(), "test")
	r.must(err)
	deaf.Close()
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- shuffle.New(prometheus.NewRegistry(), "late").Run(ctx, stale) }()
	shuffled := func(seq uint64) func() bool {
		return func() bool {
			position, err := r.p.Meta().Log(wire.Checkpoint(r.p)).Peek(t.Context())
			return err == nil && position.Seq == seq
		}
	}
	publish()
	natstest.Eventually(t, "the first record is shuffled", shuffled(1))

	pr := r.startWith("w")
	r.must(r.p.End(t.Context(), 0))
	natstest.Eventually(t, "the group finishes", func() bool {
		leases, _ := r.p.Leases().Holders(t.Context(), wire.WorkerLease(r.p, "*"))
		for _, value := range leases {
			report, _ := wire.DecodeReport(value)
			return len(report.Groups) == 1 && report.Groups[0].Finished
		}
		return false
	})
	publish()
	natstest.Eventually(t, "the second record is shuffled", shuffled(2))
	stop()
	r.must(<-stopped)

	r.await("the stage is done", func(p control.Progress) bool { return p.Done || len(pr.errs) > 0 })
	if len(pr.errs) > 0 {
		t.Fatal(<-pr.errs)
	}
	r.want["a"] = 1
	r.checkCounts()
}

func TestOutputsOfOnePackDoNotPileUpInMemory(t *testing.T) {
	const outputSize = 800 << 10
	const events = worker.MaxUncommittedBytes/outputSize + 3
	r := newRig(t, spec.Spec{Keyed: spec.Keyed{Handler: "loud", KeyGroups: 1}})
	output := strings.Repeat("x", outputSize)
	pr := r.startWith("w", keyed.Define("loud", keyed.Func(func(c *keyed.Context, s *counter, _ event.Event) error {
		s.Count++
		c.Emit(output)
		return nil
	})))
	r.publish(r.p.In().Subject(), slices.Repeat([]string{`{"k":"a"}`}, events)...)
	r.want["a"] = events
	progress := r.wait()
	if commits := r.counter(pr, "millrace_keyed_commits_total"); commits < 2 || progress.Outputs != events {
		t.Errorf("%d outputs came in %g commits, want %d in at least 2", progress.Outputs, commits, events)
	}
	r.checkCounts()
}

func TestWaitAndTheEndDoNotWaitForTheCommitInterval(t *testing.T) {
	bothWays(t, spec.Spec{Keyed: spec.Keyed{Handler: "echo", KeyGroups: 1}}, func(r *rig) {
		_, err := r.p.Update(r.Context(), func(s *spec.Spec) error { s.CommitInterval = time.Hour; return nil })
		r.must(err)
		// State that expires at once has the worker follow the clock, which is paced too.
		r.startWith("w", keyed.Define("echo", keyed.Func(func(*keyed.Context, *counter, event.Event) error { return nil }), keyed.TTL(1)))
		for range 2 {
			r.send(1, 1)
			r.wait()
		}
		if done := r.finish(); done.Records != 2 || done.Keys != 0 {
			r.Errorf("progress is %+v", done)
		}
	})
}
