package crashtest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/files/finalizer"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/files/writer"
	"github.com/millrace/millrace/internal/ingest"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/dedupe"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/shuffle"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/keyed"
	"github.com/millrace/millrace/objstore"
)

// A process shares nothing with another but NATS and the target, and reaches
// both through an injector of its own.
type process struct {
	*faults.Injector
	world    *world
	name     string
	dialer   *faults.Dialer
	conn     *nats.Conn
	registry *control.Registry

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	dead    atomic.Bool
	awake   atomic.Pointer[chan struct{}] // closed, unless the process sleeps
}

// newProcess connects a process that does nothing yet.
func (w *world) newProcess(name string, answer faults.Answer) *process {
	p := &process{Injector: faults.New(), world: w, name: name}
	p.dialer = p.Dialer(func(subject string) bool { return !strings.HasPrefix(subject, layout.Pulses) }) // a probe changes nothing
	p.dialer.Answer = answer
	js := w.nats.JetStream(p.dialer.Option(), nats.ReconnectBufSize(-1), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	p.conn, p.registry = js.Conn(), w.newRegistry(js)
	log := zerolog.New(&w.log).With().Str("process", name).Logger()
	p.ctx, p.cancel = context.WithCancel(log.WithContext(context.Background()))
	p.Hook(p.fate)
	w.t.Cleanup(func() {
		p.kill()
		p.running.Wait()
		p.dialer.Close()
	})
	return p
}

// fate holds an operation while the process sleeps, and fails it once that is dead.
func (p *process) fate(op faults.Op) faults.Mode {
	if awake := p.awake.Load(); awake != nil {
		<-*awake
	}
	if p.dead.Load() {
		return faults.FailBefore
	}
	if op.Kind != faults.Publish && !reads(op) {
		p.world.look()
	}
	return faults.Pass
}

// kill lets no further operation land. There is no drain, and no lease is released.
func (p *process) kill() {
	p.dead.Store(true)
	p.dialer.Cut()
	p.cancel()
	p.wake()
	p.conn.Close()
}

// sleep holds every operation until wake, and then lets each land, even one whose
// caller has given up. That is all that a pause or a partition can do.
func (p *process) sleep() {
	if p.awake.CompareAndSwap(nil, new(make(chan struct{}))); p.ctx.Err() != nil {
		p.wake() // the test is waiting for it to stop
	}
}

func (p *process) wake() {
	if awake := p.awake.Swap(nil); awake != nil {
		close(*awake)
	}
}

// stop is SIGTERM. It returns once the process has drained, and all that it sent has landed.
func (p *process) stop() {
	p.cancel()
	p.wake()
	p.running.Wait()
	p.Flush()
	_ = p.conn.Flush() // fails if the process is dead, and then nothing is on its way
}

type loop = func(context.Context, *control.Pipeline) error

func (p *process) onTarget(run func(context.Context, *control.Pipeline, objstore.Store) error) loop {
	return func(ctx context.Context, on *control.Pipeline) error {
		t, err := p.open(cmp.Or(p.world.movedTo, on.Spec.To))
		if err != nil {
			return err
		}
		return run(ctx, on, t.Store) // the target itself would hide that its store takes batches
	}
}

func (p *process) open(url string) (*target.Target, error) {
	t, err := target.Open(url, target.Config{NoSync: true})
	if err == nil {
		t.Store = p.Store(t.Store)
	}
	return t, err
}

// serve runs the named roles, or all, under a supervisor.
func (p *process) serve(only ...string) *process {
	metrics := prometheus.NewRegistry()
	write, finalize := writer.New(metrics), finalizer.New(metrics, p.name)
	work := worker.New(metrics, p.name, worker.Config{Handlers: []keyed.Definition{tallyHandler()}})
	loops := map[string]loop{
		control.Writer:      p.onTarget(write.Run),
		control.Finalizer:   p.onTarget(finalize.Run),
		control.KeyedWorker: work.Run,
		control.Dedupe:      func(ctx context.Context, on *control.Pipeline) error { return dedupe.Run(ctx, on, p.name) },
		control.Shuffle:     shuffle.New(metrics, p.name).Run,
	}
	if len(only) == 0 {
		only = []string{control.Writer, control.Finalizer, control.KeyedWorker, control.Shuffle, control.Dedupe}
	}
	supervisor := &service.Supervisor{Registry: p.registry, Presence: service.NewPresence(control.Process{Roles: only})}
	for _, name := range only {
		role := service.Role{Name: name, Stage: control.Keyed, Open: func(ctx context.Context, on *control.Pipeline) (func() error, error) {
			return func() error { return loops[name](ctx, on) }, nil
		}}
		switch name {
		case control.Writer, control.Finalizer:
			role.Stage = control.Files
		case control.Dedupe:
			role.Serves = func(on *control.Pipeline) bool { return on.Spec.Dedupe != "" }
		}
		supervisor.Roles = append(supervisor.Roles, role)
	}
	if slices.Contains(only, control.Writer) {
		p.running.Go(func() { write.WatchPeers(p.ctx, p.registry) })
	}
	p.running.Go(func() {
		if err := supervisor.Run(p.ctx); err != nil {
			p.world.t.Errorf("process %s exits: %v", p.name, err)
		}
	})
	return p
}

// feed creates the pipelines, publishes the inputs and ends them. After an error
// it starts over, as a user does who gives the same commands again.
func (p *process) feed() *process {
	p.running.Go(func() {
		for wait := 10 * time.Millisecond; ; wait = min(2*wait, time.Second) {
			err := p.commands(p.ctx)
			if err == nil || p.ctx.Err() != nil {
				return
			}
			zerolog.Ctx(p.ctx).Warn().Err(err).Msg("a command failed")
			time.Sleep(wait)
		}
	})
	return p
}

func (p *process) commands(ctx context.Context) error {
	var chain []*control.Pipeline
	for _, s := range p.world.shape.specs {
		made, err := p.create(ctx, s)
		if err != nil {
			return err
		}
		chain = append(chain, made)
	}
	from := 0
	for i, events := range p.world.shape.inputs {
		if err := p.world.publish(ctx, chain[0], from, from+events); err != nil {
			return err
		}
		if between := p.world.shape.between; between != nil && i < len(p.world.shape.inputs)-1 {
			if err := between(ctx, chain[0], i); err != nil {
				return err
			}
		}
		if onDisk := p.world.shape.onDisk; onDisk != nil && i < len(p.world.shape.inputs)-1 {
			if err := onDisk(ctx, chain[0], p.world.spool); err != nil {
				return err
			}
		}
		if from += events; !chain[0].Spec.Batch {
			if err := p.world.catchUp(ctx, chain[0]); err != nil {
				return err
			}
		}
	}
	for _, pipeline := range chain {
		if pipeline.Spec.Stop == "" {
			if err := pipeline.End(ctx, 0); err != nil {
				return err
			}
		}
		if err := p.world.reach(ctx, pipeline.Spec.Name, untilDone); err != nil {
			return err
		}
	}
	return nil
}

func (p *process) create(ctx context.Context, s spec.Spec) (*control.Pipeline, error) {
	draft := control.Draft{Spec: s}
	if s.HasFiles() {
		t, err := p.open(p.world.to)
		if err != nil {
			return nil, err
		}
		if draft.Prepare = run.ClaimTarget(ctx, t, ""); s.To == toTarget {
			draft.Spec.To = p.world.to
		}
	}
	made, err := p.registry.Create(ctx, draft)
	if _, revised := errors.AsType[*control.ExistsError](err); revised && p.world.shape.between != nil {
		return p.registry.Get(ctx, s.Name)
	}
	return made, err
}

// publish adds events as `millrace publish` does, and enters them in the ledger.
func (w *world) publish(ctx context.Context, to *control.Pipeline, first, end int) error {
	inputs, err := ingest.Open(ctx, []string{"-"}, bytes.NewReader(w.ledger.Lines(first, end)), ingest.Options{SpoolDir: w.spool})
	if err != nil {
		return err
	}
	defer inputs.Close()
	if _, err = inputs.Publish(ctx, to, nil); err == nil {
		w.ledger.Ack(first, end)
	}
	return err
}

func (w *world) newRegistry(js jetstream.JetStream) *control.Registry {
	registry, err := control.NewRegistry(js)
	w.must(err)
	w.t.Cleanup(registry.Close)
	return registry
}
