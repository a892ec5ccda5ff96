// Package worker applies a pipeline's records to the key groups that it owns,
// commits their state and relays their outboxes.
//
// Its invariants:
//   - A commit holds a group's position, its changes and its outbox, or none of them.
//   - A group's outbox is relayed before its next commit, so only the last
//     commit in a log can have one that is still to be sent.
//   - A group sees its records in order. One that cannot go on holds up no other.
//   - The assignment says who should own a group; the claim on its log says who does.
package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/assignment"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/keyed"
	"github.com/millrace/millrace/partition"
)

// Config is a worker's own settings. The zero Config shares the groups out by
// itself, and serves the pipelines that have aggregates.
type Config struct {
	// Index and Parallelism fix the worker's range, if Parallelism is not 0.
	Index, Parallelism int
	// KeyGroups, if not 0, is the number that the pipelines must have.
	KeyGroups int
	Handlers  []keyed.Definition
}

// MismatchError says that a worker's settings disagree with a pipeline or with
// its live workers. It is bad usage: no retry will mend it.
type MismatchError struct {
	Pipeline string
	Err      error
}

func (e *MismatchError) Error() string { return fmt.Sprintf("pipeline %s: %v", e.Pipeline, e.Err) }
func (e *MismatchError) Unwrap() error { return e.Err }

// Service is a keyed worker for any number of pipelines.
type Service struct {
	config  Config
	name    string
	metrics *metrics
	owners  sync.Map // the latest assignment.Assignment, by the pipeline's ID
	shelf   shelf

	mostWaiting int
}

// New returns a service whose metrics are registered with reg. The name is the
// process's, for status.
func New(reg prometheus.Registerer, name string, config Config) *Service {
	return &Service{config: config, name: name, metrics: newMetrics(reg), mostWaiting: maxWaitingBytes}
}

// Serves reports whether the pipeline has a keyed stage that this worker can run.
func (s *Service) Serves(sp *spec.Spec) bool {
	return sp.Aggregate != "" || sp.Handler != "" && s.handler(sp.Handler).Name() != ""
}

func (s *Service) handler(name string) keyed.Definition {
	if i := slices.IndexFunc(s.config.Handlers, func(h keyed.Definition) bool { return h.Name() == name }); i >= 0 {
		return s.config.Handlers[i]
	}
	return keyed.Definition{}
}

// Check returns a *MismatchError if the worker's settings do not fit a spec that it serves.
func (s *Service) Check(sp *spec.Spec) error {
	var err error
	switch c := s.config; {
	case !s.Serves(sp):
	case c.KeyGroups != 0 && c.KeyGroups != sp.KeyGroups:
		err = fmt.Errorf("it has %d key groups, but this worker was given --key-groups %d; leave the flag out", sp.KeyGroups, c.KeyGroups)
	case c.Parallelism != 0:
		if err = partition.CheckWorker(c.Index, c.Parallelism, sp.KeyGroups); err != nil {
			err = fmt.Errorf("%w; serve it with `millrace keyed-worker --pipeline %s`", err, sp.Name)
		}
	}
	if err != nil {
		return &MismatchError{sp.Name, err}
	}
	return nil
}

// errDone ends a run because the whole stage is done.
var errDone = errors.New("the keyed stage is done")

// Run works on the pipeline until its keyed stage is done or ctx ends, and then
// commits what it has. It returns nil at once for a pipeline that it does not serve.
func (s *Service) Run(ctx context.Context, p *control.Pipeline) error {
	if !s.Serves(&p.Spec) {
		if p.Spec.HasKeyed() {
			zerolog.Ctx(ctx).Warn().Str("handler", p.Spec.Handler).Msg("this worker does not have the pipeline's handler, and leaves it to others")
		}
		return nil
	}
	if err := s.Check(&p.Spec); err != nil {
		return err
	}
	err := p.BetweenOr(ctx, nil, s.run, s.rewrite)
	if _, halts := control.HaltReason(err); !halts && (ctx.Err() != nil || errors.Is(err, errDone)) {
		return nil //nolint:nilerr // an error that a stop causes is no failure
	}
	return err
}

func (s *Service) newEngine(sp *spec.Spec) (*engine.Engine, error) {
	config := engine.ConfigOf(sp)
	config.Handler = handler.Ref(s.handler(sp.Handler))
	return engine.New(config)
}

func (s *Service) run(ctx context.Context, p *control.Pipeline) error {
	e, err := s.newEngine(&p.Spec)
	if err != nil {
		return &MismatchError{p.Spec.Name, err}
	}
	if err := checkDone(ctx, p); err != nil {
		return err
	}
	if h := handler.Ref(s.handler(p.Spec.Handler)).Handler(); h != nil && h.Version > 0 {
		if err := p.Require(ctx, spec.StateVersions); err != nil {
			return err
		}
	}
	m, err := join(ctx, p, assignment.Member{Name: s.name, Index: s.config.Index, Parallelism: s.config.Parallelism})
	if err != nil {
		return err
	}
	defer m.lease.Release() // after the last commit, so that the next owner repeats nothing
	defer s.metrics.forget(p.Spec.Name)

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return m.run(ctx, func(a assignment.Assignment) { s.owners.Store(p.ID, a) }) })
	tasks.Go(func() error { return m.keepPages(ctx) })
	tasks.Go(func() error { tidyGenerations(ctx, p); return nil })
	tasks.Go(func() error { return awaitDone(ctx, p) })
	tasks.Go(func() error { return s.newWorker(p, e, m).run(ctx) })
	return tasks.Wait()
}

func checkDone(ctx context.Context, p *control.Pipeline) error {
	progress, err := p.Progress(ctx, control.Keyed)
	if err == nil && progress.Done {
		return errDone
	}
	return err
}
