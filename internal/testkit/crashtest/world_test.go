package crashtest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

const (
	// patience is how long a pipeline may take to get anywhere. A passing test never waits it out.
	patience  = 2 * natstest.Deadline
	untilDone = math.MaxUint64
	// afterWaking is how long a sleeper gets to do harm. No test fails if that is too short.
	afterWaking = 400 * time.Millisecond
)

// A world is a NATS server, a target, and an observer to whom nothing happens.
type world struct {
	t         *testing.T
	shape     shape
	nats      *natstest.NATS
	to, spool string
	movedTo   string // where the target is, if not where its spec says
	voids     bool   // a takeover may drop dead-letter files
	registry  *control.Registry
	ledger    *oracle.Ledger
	witness   oracle.Witness
	log       journal
}

func newWorld(t *testing.T, s shape, configure ...func(*server.Options)) *world {
	dir := t.TempDir()
	w := &world{t: t, shape: s, to: filepath.Join(dir, "out"), spool: dir, ledger: oracle.NewLedger(workload())}
	w.nats = natstest.Start(t, configure...)
	w.registry = w.newRegistry(w.nats.JetStream())
	t.Cleanup(func() {
		if tail := w.log.tail(); t.Failed() && tail != "" {
			t.Logf("the processes' log ends:\n%s", tail)
		}
	})
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) look() {
	if err := w.witness.Look(witnessed{oracle.Dir(w.to), w.voids}); err != nil {
		w.t.Errorf("looking at the target: %v", err)
	}
}

// create makes the shape's pipelines with no fault, and returns the first.
func (w *world) create() *control.Pipeline {
	w.t.Helper()
	p := w.newProcess("create", faults.Silence)
	defer p.kill()
	for _, s := range w.shape.specs {
		_, err := p.create(w.t.Context(), s)
		w.must(err)
	}
	return w.pipeline(w.shape.specs[0].Name)
}

func (w *world) pipeline(name string) *control.Pipeline {
	w.t.Helper()
	p, err := w.registry.Get(w.t.Context(), name)
	w.must(err)
	return p
}

// catchUp is `millrace wait` on a pipeline that may not have ended.
func (w *world) catchUp(ctx context.Context, p *control.Pipeline) error {
	last, err := p.Source.Last(ctx)
	if err == nil {
		err = p.Flush(ctx, last)
	}
	if err != nil {
		return err
	}
	return w.reach(ctx, p.Spec.Name, last)
}

// reach returns once the pipeline has passed a sequence or is done, or with its halt.
func (w *world) reach(ctx context.Context, name string, seq uint64) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for start := time.Now(); ; time.Sleep(min(20*time.Millisecond+time.Since(start)/8, time.Second)) {
		p, err := w.registry.Get(ctx, name)
		if errors.Is(err, control.ErrNotFound) {
			continue
		} else if err != nil {
			return fmt.Errorf("waiting for pipeline %s: %w", name, err)
		}
		if err := w.anyHalt(ctx); err != nil {
			return err
		}
		if through, done, err := p.Reached(ctx); err != nil || done || through >= seq {
			return err
		}
	}
}

func (w *world) anyHalt(ctx context.Context) error {
	all, err := w.registry.List(ctx)
	for _, p := range all {
		if halt := p.State().Halt; halt != nil {
			return fmt.Errorf("pipeline %s is halted by its %s: %w", p.Spec.Name, halt.Role, halt)
		}
	}
	return err
}

// awaitDone fails the test unless every pipeline finishes.
func (w *world) awaitDone() {
	w.t.Helper()
	w.must(w.reach(w.t.Context(), w.shape.specs[len(w.shape.specs)-1].Name, untilDone))
}

// awaitHalt fails the test unless the first pipeline halts, and says all these words.
func (w *world) awaitHalt(words ...string) {
	w.t.Helper()
	err := w.reach(w.t.Context(), w.shape.specs[0].Name, untilDone)
	if _, halted := errors.AsType[*control.Halt](err); !halted {
		w.t.Fatalf("want a halt, got %v", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			w.t.Errorf("the halt does not say %q: %v", word, err)
		}
	}
}

// finish waits for the pipelines, lets the processes do the worst that they still
// can, and checks the results.
func (w *world) finish(processes ...*process) {
	w.t.Helper()
	w.awaitDone()
	w.look()
	for _, p := range processes {
		if p.awake.Load() != nil {
			p.wake()
			time.Sleep(afterWaking)
		}
		p.stop()
	}
	w.check()
}

// check holds all results against the oracle. Stop the processes first.
func (w *world) check() {
	w.t.Helper()
	w.look()
	err := errors.Join(w.witness.Err(), w.anyHalt(w.t.Context()))
	for _, s := range w.shape.specs {
		p := w.pipeline(s.Name)
		if w.shape.check != nil {
			err = errors.Join(err, w.shape.check(w, p))
			continue
		}
		if s.HasFiles() {
			err = errors.Join(err, w.checkFiles(p))
		}
		if s.HasKeyed() {
			err = errors.Join(err, w.checkKeyed(p))
		}
	}
	if err != nil {
		w.t.Error(err)
	}
}

func (w *world) checkFiles(p *control.Pipeline) error {
	bucket := oracle.Dir(w.to)
	announced := oracle.CheckAnnounced(bucket, w.messages(p.Committed().Name()))
	if p.Spec.WritesOutputs() {
		return announced // the rows are checked with the keyed stage's dead letters
	} else if p.Spec.From != "" {
		return errors.Join(announced, w.ledger.CheckChained(bucket))
	}
	return errors.Join(announced, w.ledger.CheckFiles(bucket, p.Spec.Window), w.checkRevisions(p))
}

func (w *world) checkKeyed(p *control.Pipeline) error {
	var state, deadLetters []byte
	for entry, err := range worker.State(w.t.Context(), p) {
		w.must(err)
		state = append(entry.AppendJSON(state), '\n')
	}
	for letter, err := range wire.DeadLetters(w.t.Context(), p) {
		w.must(err)
		line, err := letter.MarshalJSON()
		w.must(err)
		deadLetters = append(append(deadLetters, line...), '\n')
	}
	if p.Spec.KeyedWindows() {
		return w.checkWindowRows(p, deadLetters)
	} else if p.Spec.Handler == "" {
		return w.ledger.CheckAggregates(state, deadLetters)
	}
	return w.ledger.CheckKeyed(state, deadLetters, slices.Values(w.messages(p.Out().Name())))
}

// messages reads a stream with the client library alone, as a subscriber would.
func (w *world) messages(name string) (all [][]byte) {
	stream, err := w.registry.JetStream().Stream(w.t.Context(), name)
	w.must(err)
	for seq := range stream.CachedInfo().State.LastSeq {
		m, err := stream.GetMsg(w.t.Context(), seq+1)
		w.must(err)
		all = append(all, m.Data)
	}
	return all
}
