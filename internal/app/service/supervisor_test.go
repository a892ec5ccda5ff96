package service_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

// rig is a supervisor of one role, whose loop fails as it is told to or else waits.
type rig struct {
	t          *testing.T
	nats       *natstest.NATS
	operator   *control.Registry // on a connection of its own
	supervisor *service.Supervisor
	fail       func(*control.Pipeline) error
	drain      func()

	mu      sync.Mutex
	running []string // NAME@REVISION
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, nats: natstest.Start(t), fail: func(*control.Pipeline) error { return nil }, drain: func() {}}
	r.operator = controltest.Registry(t, r.nats.JetStream())
	r.supervisor = &service.Supervisor{
		Registry: controltest.Registry(t, r.nats.JetStream()),
		Presence: service.NewPresence(control.Process{}),
		Roles: []service.Role{{Name: "loop", Stage: control.Keyed, Open: func(ctx context.Context, p *control.Pipeline) (func() error, error) {
			return func() error { return r.loop(ctx, p) }, nil
		}}},
	}
	return r
}

func (r *rig) loop(ctx context.Context, p *control.Pipeline) error {
	if err := r.fail(p); err != nil {
		return err
	}
	name := fmt.Sprintf("%s@%d", p.Spec.Name, p.Revision)
	r.mu.Lock()
	if slices.ContainsFunc(r.running, func(other string) bool { return strings.HasPrefix(other, p.Spec.Name+"@") }) {
		r.t.Errorf("%s starts beside %v", name, r.running)
	}
	r.running = append(r.running, name)
	r.mu.Unlock()
	<-ctx.Done()
	r.drain()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = slices.DeleteFunc(r.running, func(other string) bool { return other == name })
	return nil
}

// start runs the supervisor until stop is called, or the test ends.
func (r *rig) start() (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- r.supervisor.Run(ctx) }()
	stop = sync.OnceValue(func() error { cancel(); return <-ended })
	r.t.Cleanup(func() { r.check(stop()) })
	return stop
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) create(name string) *control.Pipeline {
	return must(r.operator.Create(r.t.Context(), control.Draft{Spec: keyedSpec(name)}))
}

func (r *rig) update(p *control.Pipeline) {
	must(p.Update(r.t.Context(), func(*spec.Spec) error { return nil }))
}

func (r *rig) awaitRunning(want ...string) {
	r.t.Helper()
	natstest.Eventually(r.t, fmt.Sprint("the loops ", want), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return slices.Equal(slices.Sorted(slices.Values(r.running)), want)
	})
}

func (r *rig) awaitHalt(p *control.Pipeline) *control.Halt {
	r.t.Helper()
	natstest.Eventually(r.t, "a halt", func() bool { return p.State().Halt != nil })
	return p.State().Halt
}

// awaitTroubles waits until status would show the process with so many troubles.
func (r *rig) awaitTroubles(count int) (troubles []control.Trouble) {
	r.t.Helper()
	natstest.Eventually(r.t, fmt.Sprint(count, " troubles"), func() bool {
		processes, _ := r.operator.Processes(r.t.Context())
		if len(processes) == 1 {
			troubles = processes[0].Troubles
		}
		return len(processes) == 1 && len(troubles) == count
	})
	return troubles
}

func TestLoopsFollowThePipelines(t *testing.T) {
	r := newRig(t)
	stop := r.start()
	natstest.Eventually(t, "readiness with no pipeline", func() bool { return r.supervisor.Presence.Ready() == nil })
	a, b := r.create("a"), r.create("b")
	must(r.operator.Create(t.Context(), control.Draft{Spec: spec.Spec{Name: "files", Files: spec.Files{To: t.TempDir()}}}))
	r.awaitRunning("a@1", "b@1")
	r.awaitTroubles(0)
	r.update(a)
	r.awaitRunning("a@2", "b@1")
	r.check(b.Delete(t.Context()))
	r.awaitRunning("a@2")
	r.create("b")
	r.awaitRunning("a@2", "b@1")

	if r.check(stop()); len(r.running) > 0 {
		t.Errorf("Run has returned before %v drained", r.running)
	}
}

func TestAnUpdateWaitsForTheOldLoopToDrain(t *testing.T) {
	r := newRig(t)
	drained := make(chan struct{})
	r.drain = func() { <-drained }
	a := r.create("a")
	r.start()
	release := sync.OnceFunc(func() { close(drained) })
	defer release()
	r.awaitRunning("a@1")
	r.update(a)
	r.update(a)
	r.create("later") // by when the supervisor has seen both updates
	r.awaitRunning("a@1", "later@1")
	release()
	r.awaitRunning("a@3", "later@1")
}

func TestOnlyTheNamedPipelinesAreServed(t *testing.T) {
	r := newRig(t)
	r.supervisor.Only = []string{"b", "c"}
	r.create("a")
	r.create("b")
	r.start()
	r.create("c")
	r.awaitRunning("b@1", "c@1")
}

func TestAHaltStopsOnePipelineUntilItIsUpdated(t *testing.T) {
	for reason, cause := range map[string]error{
		"out of order":   control.Haltf(control.TooManyFiles, "out of order"),
		"--accept-gap":   fmt.Errorf("reading: %w", &source.GapError{GapError: streams.GapError{Stream: "S", First: 1, Last: 2}}),
		"restore NATS":   &streams.LostError{Stream: "S"},
		"cannot be used": &streams.DamageError{Stream: "S"},
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			r.fail = func(p *control.Pipeline) error {
				if p.Spec.Name == "bad" && p.Revision == 1 {
					return cause
				}
				return nil
			}
			bad := r.create("bad")
			r.create("good")
			stop := r.start()
			if halt := r.awaitHalt(bad); !strings.Contains(halt.Reason, reason) || halt.Role != "loop" {
				t.Fatalf("the halt is %+v", halt)
			}
			r.awaitRunning("good@1")
			r.check(r.supervisor.Presence.Ready())

			r.check(stop())
			r.fail = func(*control.Pipeline) error { return nil }
			r.start()
			r.create("later")
			r.awaitRunning("good@1", "later@1") // a restart has not cleared it
			r.update(bad)
			r.awaitRunning("bad@2", "good@1", "later@1")
		})
	}
}

func TestAnotherProcessesHaltStopsTheLoop(t *testing.T) {
	r := newRig(t)
	a := r.create("a")
	r.start()
	r.awaitRunning("a@1")
	r.check(a.Halt(t.Context(), "other", &control.Halt{Reason: "out of order"}))
	r.awaitRunning()
}

func TestADeletedStreamHalts(t *testing.T) {
	r := newRig(t)
	r.fail = func(p *control.Pipeline) error {
		_, err := p.States().Info(t.Context())
		return err
	}
	a := r.create("a")
	r.check(r.operator.JetStream().DeleteStream(t.Context(), a.States().Name()))
	r.start()
	if halt := r.awaitHalt(a); !strings.Contains(halt.Reason, a.States().Name()) {
		t.Fatalf("the halt does not name the stream: %s", halt.Reason)
	}
}

func TestAnErrorIsRetriedAndShownUntilItEnds(t *testing.T) {
	r := newRig(t)
	var mended atomic.Bool
	r.fail = func(p *control.Pipeline) error {
		if p.Spec.Name == "a" && !mended.Load() {
			return errors.New("the store is away")
		}
		return nil
	}
	a := r.create("a")
	r.create("b")
	r.start()
	if trouble := r.awaitTroubles(1)[0]; trouble.Pipeline != "a" || trouble.Error != "the store is away" {
		t.Fatalf("the trouble is %+v", trouble)
	}
	if err := r.supervisor.Presence.Ready(); err == nil || !strings.Contains(err.Error(), "the store is away") {
		t.Fatalf("Ready returned %v", err)
	}
	r.awaitRunning("b@1")
	mended.Store(true)
	r.awaitRunning("a@1", "b@1")
	r.awaitTroubles(0)
	if r.check(r.supervisor.Presence.Ready()); a.State().Halt != nil {
		t.Fatal("an outage has halted the pipeline")
	}
}

func TestARefusalEndsAServiceOnlyIfNoPipelineFitsAtItsStart(t *testing.T) {
	r := newRig(t)
	r.fail = func(p *control.Pipeline) error {
		return map[string]error{"unfit": spec.Errorf("too few key groups"), "outside": target.ErrNotAllowed}[p.Spec.Name]
	}
	r.create("a")
	r.create("outside")
	stop := r.start()
	r.awaitRunning("a@1")
	r.create("unfit")
	r.awaitTroubles(2)
	r.awaitRunning("a@1")
	r.check(r.supervisor.Presence.Ready())
	r.check(stop())

	stop = r.start()
	r.awaitTroubles(2)
	r.awaitRunning("a@1")
	r.check(stop())

	r.check(r.operator.Delete(t.Context(), "a"))
	r.check(r.operator.Delete(t.Context(), "outside"))
	natstest.Eventually(t, "the deletes", func() bool { return len(must(r.supervisor.Registry.List(t.Context()))) == 1 })
	if err := r.supervisor.Run(t.Context()); !isMistake(err) {
		t.Fatalf("with no pipeline that fits, Run returned %v", err)
	}
}

func TestAnInterruptedEndIsFinished(t *testing.T) {
	r := newRig(t)
	a := r.create("a")
	event := streams.Message{Subject: a.In().Subject(), Data: []byte("{}")}
	last := must(a.In().Publish(t.Context(), event))
	// The end is interrupted as soon as it has stored its intent.
	registry := streams.Bind(r.operator.JetStream(), "MILLRACE")
	stored := must(registry.Last(t.Context(), "millrace.a.spec"))
	stored.Data = []byte(strings.Replace(string(stored.Data), `"phase":"open"`, `"phase":"ending"`, 1))
	must(registry.Publish(t.Context(), *stored))

	r.start()
	natstest.Eventually(t, "the end", func() bool { return a.State().Ended() })
	if _, err := a.In().Publish(t.Context(), event); !errors.Is(err, streams.ErrClosed) || a.State().Last < last {
		t.Fatalf("the end is at %d, and a later publish returns %v", a.State().Last, err)
	}
}

func TestAFinishedStageIsNotRunAgain(t *testing.T) {
	r := newRig(t)
	r.check(r.create("a").Report(t.Context(), control.Keyed, control.Progress{Done: true}))
	r.start()
	r.create("b")
	r.awaitTroubles(0)
	r.awaitRunning("b@1")
}

func TestAServiceOutlastsNATS(t *testing.T) {
	r := newRig(t)
	a := r.create("a")
	r.nats.Stop(0)
	presence, connected := r.supervisor.Presence, make(chan *service.Connection, 1)
	says := func(text string) func() bool {
		return func() bool { return strings.Contains(fmt.Sprint(presence.Ready()), text) }
	}
	go func() {
		conn, _ := service.Await(t.Context(), service.NATS{Server: r.nats.URL()}, presence) // it fails only once the test has
		connected <- conn
	}()
	natstest.Eventually(t, "word that NATS is not up yet", says("cannot connect to NATS"))
	r.nats.Restart(0)
	conn := <-connected
	t.Cleanup(conn.Close)
	r.supervisor.Registry = conn.Registry
	r.start()
	r.awaitRunning("a@1")
	r.awaitTroubles(0)

	r.nats.Stop(0)
	natstest.Eventually(t, "word of the outage", says("NATS is unreachable"))
	r.nats.Restart(0)
	natstest.Eventually(t, "readiness", func() bool { return presence.Ready() == nil })
	r.update(a)
	r.awaitRunning("a@2")
	r.awaitTroubles(0) // the lease is back, though the server kept it in memory
}
