package writer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/share"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

const attemptLength = 12 // of base32: 60 random bits

// attempt is one try at writing a bundle.
type attempt struct {
	*run
	bundle commit.Bundle
	id     string
	format *format.Format
	passed gap.Record
	tally  record.Tally
	temps  []string // every name that a put may have used
	spills []spill
}

// write does a job. It returns nil once the bundle needs no further attempt.
func (r *run) write(ctx context.Context, job *streams.Job) error {
	bundle, err := r.decodeCut(&job.Message)
	if err != nil {
		return err
	}
	if bundle.Revision > r.p.InForce {
		return control.ErrSuperseded
	} else if bundle.Revision < r.p.InForce {
		return nil // a revision holds only once every bundle before it has a winner
	}
	a := &attempt{run: r, bundle: bundle, id: strings.ToLower(rand.Text()[:attemptLength])}
	start := time.Now()
	written, late, err := a.prepare(ctx, job.Deliveries > 1)
	switch {
	case errors.Is(err, share.ErrGaveWay): // the store would not answer a delete; the finalizer sweeps
	case late || err != nil:
		a.discard(ctx)
	default:
		err = a.announce(ctx, commit.Announce(bundle, job.Seq, a.id, commit.Fit(written, r.p.Results().MaxData())))
	}
	switch name := r.p.Spec.Name; {
	case err != nil:
		r.metrics.attempts.WithLabelValues(name, "failed").Inc()
		return fmt.Errorf("writing bundle %d (%s): %w", bundle.Number, bundle.Source, err)
	case late:
		r.metrics.attempts.WithLabelValues(name, "late").Inc()
	default:
		r.metrics.announced(name, written, time.Since(start))
	}
	zerolog.Ctx(ctx).Debug().Int64("bundle", bundle.Number).Str("attempt", a.id).Int("files", len(a.temps)).
		Bool("late", late).Dur("took", time.Since(start)).Msg("wrote a bundle")
	return nil
}

// prepare stores the bundle's temp objects. It is late if another attempt has
// won by then, which is also the innocent reason for a trimmed range.
func (a *attempt) prepare(ctx context.Context, repeated bool) (written []commit.FileResult, late bool, err error) {
	if a.bundle.Source.Empty() && a.bundle.Replay == 0 {
		return nil, false, nil
	}
	if repeated {
		if late, err = a.late(ctx); late || err != nil {
			return nil, late, err
		}
	}
	written, err = a.fill(ctx)
	if late, lookErr := a.late(ctx); late || lookErr != nil {
		return nil, late, lookErr
	}
	return written, false, err
}

func (a *attempt) late(ctx context.Context) (bool, error) {
	progress, finished, err := a.standing(ctx)
	return err == nil && (finished || progress.Through >= a.bundle.Source.Last && progress.Settled >= a.bundle.Settled), err
}

// fill reads the bundle into files and stores them: large ones whenever the
// buffer is full, and the rest at the end.
func (a *attempt) fill(ctx context.Context) (_ []commit.FileResult, err error) {
	if a.format, err = a.formatFor(ctx, a.bundle); err != nil {
		return nil, err
	}
	s, err := newSorter(&a.p.Spec, a.format, &a.chunks, a.bundle.Number)
	if err != nil {
		return nil, control.Haltf(control.NewerBuild, "this build cannot write the pipeline's files: %w", err)
	}
	if err := a.store.Hold(ctx, a.buffer, func(ctx context.Context, keep func(int64)) error { return a.sort(ctx, s, keep) }); err != nil {
		return nil, err
	}
	a.tally = s.tally
	return s.results(), a.p.NoteFilled(ctx, s.encoder.Filled())
}

// sort has a buffer's worth of memory. It keeps only what the last files need, so the
// next bundle is read while this one is uploaded.
func (a *attempt) sort(ctx context.Context, s *sorter, keep func(int64)) error {
	a.store.Working(1)
	var missed missed
	most, unsorted := cmp.Or(a.p.Spec.MaxFiles, commit.MaxBundleFiles), 0
	err := a.read(ctx, a.bundle, s.program, &missed, func(r *record.Record) error {
		if s.files > most {
			unsorted++ // to name a limit that is sure to be enough
			return nil
		}
		switch err := s.add(r); {
		case err != nil:
			return err
		case s.memory > a.buffer:
			a.store.Working(-1)
			defer a.store.Working(1)
			return a.relieve(ctx, s)
		}
		return nil
	})
	if a.store.Working(-1); err != nil {
		return err
	}
	if s.files > most {
		return control.Haltf(control.TooManyFiles, "bundle %d (%s) needs more than %d files, one for each destination, window and shard, and each takes memory; "+
			"a coarser --destination or a smaller --bundle-size spares later bundles that; `millrace update %s --max-files %d` lets this one through",
			a.bundle.Number, a.bundle.Source, most, a.p.Spec.Name, s.files+unsorted)
	}
	if err := a.noteSettled(ctx, s); err != nil {
		return err
	}
	var needed atomic.Int64
	need := func(more int64) { keep(needed.Add(more)) }
	if len(a.spills) == 0 {
		need(s.memory)
	}
	if a.passed, err = a.pass(ctx, missed); err != nil {
		return err
	}
	return a.storeRest(ctx, s, need)
}

// announce publishes the attempt's FileResults. After an error any of them may
// have landed, so the temp objects are the finalizer's to delete.
func (a *attempt) announce(ctx context.Context, parts []commit.FileResult) error {
	results := a.p.Results()
	parts[0].Passed, parts[0].Tally = a.passed, a.tally
	source.Warn(ctx, a.passed)
	return results.PublishAll(ctx, func(yield func(streams.Message) bool) {
		for _, part := range parts {
			if !yield(streams.Message{Subject: results.Subject(commit.Token(part.Destination)), Data: part.Encode()}) {
				return
			}
		}
	})
}

// discard deletes an attempt that was never announced.
func (a *attempt) discard(ctx context.Context) {
	if len(a.temps) == 0 {
		return
	}
	ctx, cancel := outlive(ctx, cleanTime)
	defer cancel()
	a.warn(ctx, "deleting attempt "+a.id, a.store.Delete(ctx, a.temps))
}
