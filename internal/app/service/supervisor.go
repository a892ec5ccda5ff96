package service

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/room"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

const (
	longestBackoff = 3 * time.Second
	// recovered is how long a loop must run after an error for its trouble to be over.
	recovered = 3 * time.Second
	// slowestFailure caps how far that grows for a loop whose tries fail slowly.
	slowestFailure = 30 * time.Second
	expireEvery    = time.Minute
)

// Role is one kind of loop.
type Role struct {
	Name  string
	Stage control.Stage
	// Serves, if set, says whether this process can run the loop for a pipeline.
	Serves func(*control.Pipeline) bool
	// Open reaches what the loop needs, and returns the loop. A *spec.Error from
	// either means that this process must not serve the pipeline.
	Open func(context.Context, *control.Pipeline) (run func() error, err error)
	// Expires makes the role remove the stage's outputs once their retention is over.
	Expires bool
	// WhilePaused, if set, is done in place of the loop, once for each revision of a paused pipeline.
	WhilePaused func(context.Context, *control.Pipeline) error
}

func (r Role) serves(p *control.Pipeline) bool {
	return slices.Contains(p.Stages(), r.Stage) && (r.Serves == nil || r.Serves(p))
}

// Supervisor keeps one loop of each role running for each pipeline.
type Supervisor struct {
	Registry *control.Registry
	Presence *Presence
	Roles    []Role
	// Only names the pipelines to serve. None means all.
	Only []string
}

// served is the loops of one revision of one pipeline.
type served struct {
	*control.Pipeline
	stop  context.CancelFunc
	ended chan struct{}
}

// Run serves until ctx ends and the loops have drained. It fails only if its roles
// refuse every pipeline that had work for them at the start, or that Only names.
func (s *Supervisor) Run(ctx context.Context) error {
	ctx, refuse := context.WithCancelCause(ctx)
	var loops sync.WaitGroup
	defer loops.Wait()
	defer refuse(nil)
	loops.Go(func() {
		if err := s.Registry.MoveLeases(ctx); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Msg(err.Error())
		}
		s.Presence.announce(ctx, s.Registry)
	})
	loops.Go(func() { room.Of(s.Registry.JetStream()).Keep(ctx) })

	running, trial := map[string]*served{}, newTrial(s.Only, refuse)
	retry, atStart := newBackoff(), true
	for ctx.Err() == nil {
		changed, again := s.Registry.Changed(), (<-chan time.Time)(nil)
		pipelines, err := s.Registry.List(ctx)
		if s.Presence.setListed(err); err != nil {
			again = time.After(retry.NextBackOff())
		} else {
			pipelines = slices.DeleteFunc(pipelines, func(p *control.Pipeline) bool {
				return len(s.Only) > 0 && !slices.Contains(s.Only, p.Spec.Name)
			})
			if atStart && len(s.Only) == 0 {
				for _, p := range pipelines {
					if p.State().Halt == nil && slices.ContainsFunc(s.Roles, func(role Role) bool { return role.serves(p) }) {
						trial.open[p.Spec.Name] = true
					}
				}
			}
			s.reconcile(ctx, pipelines, running, &loops, trial)
			atStart = false
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
	if refusal, ok := errors.AsType[*spec.Error](context.Cause(ctx)); ok {
		return refusal
	}
	return nil
}

// reconcile stops the loops that are out of date, and starts those that are missing.
func (s *Supervisor) reconcile(ctx context.Context, pipelines []*control.Pipeline, running map[string]*served, loops *sync.WaitGroup, trial *trial) {
	wanted := map[string]bool{}
	for _, p := range pipelines {
		name, state := p.Spec.Name, p.State()
		if wanted[name] = true; state.Phase == control.Ending && state.Unmet() == nil {
			loops.Go(func() { finishEnd(ctx, p) })
		}
		old, idle := running[name], state.Halt != nil || state.Paused()
		current := old != nil && old.ID == p.ID && old.Revision == p.Revision && old.stop != nil
		if old != nil && old.stop != nil && (!current || idle) {
			old.stop()
			old.stop = nil
		}
		if state.Paused() && (old == nil || old.ID != p.ID || old.Revision != p.Revision) {
			running[name] = &served{Pipeline: p}
			if old != nil {
				running[name].ended = old.ended
			}
			loops.Go(func() { s.whilePaused(ctx, p) })
		}
		if current || idle {
			continue
		}
		pipelineCtx, stop := context.WithCancel(ctx)
		ended := make(chan struct{})
		running[name] = &served{p, stop, ended}
		loops.Go(func() {
			defer close(ended)
			if old != nil && old.ended != nil {
				<-old.ended
			}
			s.serve(pipelineCtx, p, trial)
		})
	}
	for name, old := range running {
		if !wanted[name] {
			if delete(running, name); old.stop != nil {
				old.stop()
			}
		}
	}
}

func (s *Supervisor) whilePaused(ctx context.Context, p *control.Pipeline) {
	for _, role := range s.Roles {
		if role.WhilePaused == nil || !role.serves(p) {
			continue
		}
		for retry := newBackoff(); p.State().Paused() && p.State().Revision == p.Revision; {
			if role.WhilePaused(ctx, p) == nil || !pause(ctx, retry.NextBackOff()) {
				break // the loop reports the same trouble once it runs again
			}
		}
	}
}

// finishEnd completes an end whose own process may have died.
func finishEnd(ctx context.Context, p *control.Pipeline) {
	for pause(ctx, time.Second) && p.State().Phase == control.Ending {
		if err := p.FinishEnd(ctx); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Str("pipeline", p.Spec.Name).Msg("cannot finish the pipeline's end")
		}
	}
}

func (s *Supervisor) serve(ctx context.Context, p *control.Pipeline, trial *trial) {
	if err := p.State().Unmet(); err != nil {
		zerolog.Ctx(ctx).Warn().Msg(err.Error())
		return
	}
	var roles sync.WaitGroup
	defer roles.Wait()
	roles.Go(func() { p.Tend(ctx) })
	for _, role := range s.Roles {
		if !role.serves(p) {
			continue
		}
		ctx := zerolog.Ctx(ctx).With().Str("pipeline", p.Spec.Name).Str("role", role.Name).Logger().WithContext(ctx)
		roles.Go(func() { s.keep(ctx, p, role, trial) })
		if role.Expires {
			roles.Go(func() { expire(ctx, p, role.Stage) })
		}
	}
}

// keep runs a role's loop again and again, until its stage is done or ctx ends.
func (s *Supervisor) keep(ctx context.Context, p *control.Pipeline, role Role, trial *trial) {
	log, retry := zerolog.Ctx(ctx), newBackoff()
	defer s.Presence.setTrouble(p, role.Name, nil)
	proof, troubled := recovered, false
	for missing, first := 0, true; ctx.Err() == nil; pause(ctx, retry.NextBackOff()) {
		started := time.Now()
		done, err := s.runOnce(ctx, p, role, proof)
		if done && first {
			trial.settle(p.Spec.Name, nil)
		}
		if first = false; done || ctx.Err() != nil {
			return
		}
		lasted := time.Since(started)
		if lasted > 2*longestBackoff {
			retry.Reset()
		}
		// A store that takes seconds to fail must not look well between its errors.
		if proof = recovered; troubled && lasted < slowestFailure {
			proof += lasted
		}
		troubled = false
		if err == nil || errors.Is(err, streams.ErrFenced) {
			continue
		}
		if state, err := p.Refresh(ctx); err == nil && (state.Gone() || state.Revision != p.Revision) {
			continue // the loop is about to be stopped
		}

		// A cluster that is starting can deny a stream for a moment.
		if missing++; !errors.Is(err, jetstream.ErrStreamNotFound) {
			missing = 0
		} else if missing > 6 {
			err = control.Lostf("%v: it was deleted", err)
		}
		if halt := p.Explain(ctx, role.Stage, err); halt != nil {
			log.Error().Msg("halting the pipeline: " + halt.Reason)
			if err = p.Halt(ctx, role.Name, halt); err == nil {
				continue
			}
		}
		if _, refused := errors.AsType[*spec.Error](err); refused {
			trial.settle(p.Spec.Name, err)
		}
		if troubled = true; ctx.Err() == nil && s.Presence.setTrouble(p, role.Name, err) {
			log.Warn().Err(err).Msg("trying again")
		}
	}
}

// runOnce ends the role's trouble once its loop has run for as long as proof.
func (s *Supervisor) runOnce(ctx context.Context, p *control.Pipeline, role Role, proof time.Duration) (done bool, err error) {
	progress, err := p.Progress(ctx, role.Stage)
	if err != nil {
		return false, err
	}
	if progress.Done {
		return true, p.Source.Trim(ctx)
	}
	if err := p.CheckInPlace(); err != nil {
		return false, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	run, err := role.Open(ctx, p)
	if err != nil {
		return false, err
	}
	healthy := time.AfterFunc(proof, func() { s.Presence.setTrouble(p, role.Name, nil) })
	defer healthy.Stop()
	return false, run()
}

func expire(ctx context.Context, p *control.Pipeline, stage control.Stage) {
	for pause(ctx, min(expireEvery, max(p.Spec.OutputRetention/2, time.Second))) {
		if err := p.Expire(ctx, stage); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot remove expired outputs")
		}
	}
}

func newBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, RandomizationFactor: 0.4, Multiplier: 2, MaxInterval: longestBackoff}
}

// pause reports whether d passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Await connects to NATS, however long it is away.
func Await(ctx context.Context, n NATS, presence *Presence) (*Connection, error) {
	for retry := newBackoff(); ; {
		c, err := Connect(ctx, n, "millrace "+presence.ID())
		if err == nil && !n.Embedded() {
			if err = c.CheckAlone(ctx); err != nil {
				c.Close()
			}
		}
		if _, mistake := errors.AsType[*spec.Error](err); err == nil || mistake || n.Embedded() {
			return c, err
		}
		if presence.setListed(err) {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("trying again")
		}
		if !pause(ctx, retry.NextBackOff()) {
			return nil, ctx.Err()
		}
	}
}
