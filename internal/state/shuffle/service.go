// Package shuffle leads a pipeline's keyed stage. The holder of the stage's lease
// copies the source into a fenced log for each key group, unless the pipeline
// skips that; reports the stage's progress; and trims the shuffle stream.
//
// Its invariants:
//   - A log whose position is N holds each of its records up to source sequence
//     N once, in order.
//   - Every log holds all its records up to the checkpoint, whatever its position.
//   - Reported progress rests only on commits whose outboxes have been relayed.
//   - Trimming leaves the last message of every log, and all that is not committed.
package shuffle

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
)

// Service leads the keyed stages of any number of pipelines.
type Service struct {
	name                        string
	records, deadLetters, bytes *prometheus.CounterVec
}

// New returns a service whose metrics are registered with reg. The name is the
// process's, for status.
func New(reg prometheus.Registerer, name string) *Service {
	counter := func(name, help string) *prometheus.CounterVec {
		return promauto.With(reg).NewCounterVec(prometheus.CounterOpts{Name: "millrace_shuffle_" + name, Help: help}, []string{"pipeline"})
	}
	return &Service{
		name:        name,
		records:     counter("records_total", "Source records that the shuffle has passed."),
		deadLetters: counter("dead_letters_total", "Records that the shuffle could not route."),
		bytes:       counter("bytes_total", "Bytes written to the shuffle's logs."),
	}
}

// Run leads the pipeline's keyed stage whenever it holds the lease. It returns
// nil when the stage is done or ctx ends.
func (s *Service) Run(ctx context.Context, p *control.Pipeline) error {
	for p.Spec.HasKeyed() {
		err := p.Between(ctx, Freeze, s.term)
		if ctx.Err() != nil {
			break
		}
		if !errors.Is(err, streams.ErrFenced) {
			return err
		}
		zerolog.Ctx(ctx).Info().Msg("another process has taken over the keyed stage")
	}
	return nil //nolint:nilerr // an error that a stop causes is no failure
}

// term waits for the lease, and leads until the stage is done or the lease is lost.
func (s *Service) term(ctx context.Context, p *control.Pipeline) error {
	lease, err := p.Leases().Acquire(ctx, p.Leases().Subject("keyed"), []byte(s.name))
	if err != nil {
		return err
	}
	defer lease.Release()
	stored, err := p.CheckedProgress(ctx, control.Keyed)
	if err != nil || stored.Done {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(lease.Context(), cancel)()
	tasks, ctx := errgroup.WithContext(ctx)
	groups := newTracker(p.Spec.KeyGroups, p.Spec.SkipShuffle, stored)
	if !p.Spec.SkipShuffle {
		tasks.Go(func() error { return s.shuffle(ctx, p, groups) })
	}
	tasks.Go(func() error { return s.lead(ctx, p, groups) })
	err = tasks.Wait()
	if lost := context.Cause(lease.Context()); lost != nil {
		return lost
	}
	return err
}
