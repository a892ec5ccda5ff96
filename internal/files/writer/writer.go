// Package writer cuts a pipeline's source into bundles and writes each bundle
// to temp objects, which it announces to the finalizer.
//
// Its invariants:
//   - Bundles are contiguous and cut once, through a fence. Unless the pipeline
//     is continuous or asked to flush, the source's content alone decides where.
//   - Every record of a bundle is in exactly one temp object of an attempt, as a
//     row or a dead letter, and every attempt makes the same bytes.
//   - An attempt is announced only once it is stored whole, and its bundle leaves
//     the queue only after that.
//   - An attempt that may have been announced is never deleted while it could win.
//   - A writer keeps no state, and its rows fit one memory budget for the process.
package writer

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/share"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/objstore"
)

const (
	// bundleBuffer is the memory for one bundle's rows. Beyond it the largest
	// files are written early. It is fixed, so that the bytes written do not
	// depend on the machine.
	bundleBuffer = 48 << 20
	// bundlesAtOnce caps how many full buffers one process holds, however many
	// cores it has.
	bundlesAtOnce = 8
)

const (
	// drainTime is how long the bundles in hand may go on after a stop.
	drainTime = 3 * time.Second
	// cleanTime bounds a clean-up, which outlives the work that it follows.
	cleanTime = 5 * time.Second
	// doneCheck backs up the hints that the files stage has reported.
	doneCheck = 2 * time.Second
)

// errFinished stops a Run whose pipeline has no more use for a writer.
var errFinished = errors.New("the files stage is done or deleted")

// Service is the writer of one process, shared by all its pipelines.
type Service struct {
	metrics *metrics
	chunks  chunkPool
	memory  *share.Budget       // bytes of rows and of encoded files
	cores   *semaphore.Weighted // files being encoded, each with a compressor
	buffer  int64               // the part of memory that a bundle takes to start
	lanes   int                 // bundles that one pipeline has in hand
	deaths  deaths
}

// New returns a Service that registers its metrics with reg, unless that is nil.
func New(reg prometheus.Registerer) *Service {
	cores := runtime.GOMAXPROCS(0)
	bundles := min(max(cores, 2), bundlesAtOnce)
	return &Service{
		metrics: newMetrics(reg),
		memory:  share.NewBudget(int64(bundles) * bundleBuffer),
		cores:   semaphore.NewWeighted(int64(cores)),
		buffer:  bundleBuffer,
		lanes:   bundles + 1, // one can be uploading, which takes little memory and no core
		deaths:  deaths{next: make(chan struct{})},
	}
}

// run is the writer's work on one pipeline.
type run struct {
	*Service
	p     *control.Pipeline
	store *share.Share
	wrote atomic.Bool // something has been sent to the store

	inferring sync.Mutex
}

// Run cuts and writes p's bundles until its files stage is done or ctx ends.
func (s *Service) Run(ctx context.Context, p *control.Pipeline, store objstore.Store) error {
	if p = p.For(control.Files); !p.Spec.HasFiles() || p.Spec.External {
		return nil
	}
	r := &run{Service: s, p: p, store: s.memory.Share(commit.TempPrefix(p.Spec.Name, p.ID), share.Watched(store))}
	g, running := errgroup.WithContext(ctx)
	g.Go(func() error { return r.cut(running) })
	g.Go(func() error { return r.serve(running, g) })
	g.Go(func() error { return r.awaitFinish(running) })
	err := g.Wait()
	if finished := r.leave(ctx, err); !finished && ctx.Err() == nil {
		return err
	}
	return nil
}

// serve takes bundles off the queue and writes each in a goroutine of g.
func (r *run) serve(ctx context.Context, g *errgroup.Group) error {
	queue, err := r.p.Cuts().Queue(ctx, layout.WritersQueue)
	if err != nil {
		return err
	}
	queue.Pulse = r.p.Registry().Pulse()
	g.Go(func() error { r.rescue(ctx, queue); return nil })
	// A bundle is taken only when a lane is free, which leaves the rest to other writers.
	lanes := semaphore.NewWeighted(int64(r.lanes))
	taking, stopTaking := context.WithCancelCause(ctx)
	defer stopTaking(nil)
	for {
		if lanes.Acquire(taking, 1) != nil {
			return context.Cause(taking)
		}
		job, err := queue.Take(taking)
		if taking.Err() != nil {
			if job != nil {
				job.Release()
			}
			return context.Cause(taking)
		} else if err != nil {
			return err
		}
		g.Go(func() error {
			draining, cancel := outlive(ctx, drainTime)
			defer cancel()
			if err := r.write(draining, job); err != nil {
				stopTaking(err) // first, or another lane would take the same bundle again
				job.Release()
				return err
			}
			job.Done()
			lanes.Release(1)
			return nil
		})
	}
}

// outlive returns a context that ends some time after ctx does.
func outlive(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(by, cancel) })
	return later, func() { stop(); cancel() }
}

// awaitFinish returns errFinished once the files stage is done or deleted.
func (r *run) awaitFinish(ctx context.Context) error {
	reported := make(chan struct{}, 1)
	stop, err := r.p.WatchProgress(func() {
		select {
		case reported <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	for {
		var again <-chan time.Time
		changed := r.p.Changed()
		if state := r.p.State(); state.Gone() {
			return errFinished
		} else if state.Ended() {
			progress, err := r.p.Progress(ctx, control.Files)
			if err != nil {
				return err
			}
			if progress.Done {
				return errFinished
			}
			again = time.After(doneCheck)
		}
		select {
		case <-changed:
		case <-reported:
		case <-again:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// standing asks the leaders whether the pipeline has finished and, if it has
// not, how far its bundles have winners.
func (r *run) standing(ctx context.Context) (progress control.Progress, finished bool, err error) {
	state, err := r.p.Refresh(ctx)
	if errors.Is(err, control.ErrNotFound) || err == nil && state.Gone() {
		return progress, true, nil
	} else if err != nil {
		return progress, false, err
	}
	progress, err = r.p.Progress(ctx, control.Files)
	return progress, progress.Done, err
}

// leave reports whether the pipeline has finished, given why the run stopped.
// If so it sweeps the temp folder: the finalizer's own sweep may have come
// before this writer's last put.
func (r *run) leave(ctx context.Context, cause error) bool {
	stopped := ctx.Err() != nil
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanTime)
	defer cancel()
	finished := errors.Is(cause, errFinished)
	if !finished && (!stopped || r.p.State().Phase != control.Open && r.wrote.Load()) {
		_, finished, _ = r.standing(ctx) // if it cannot be told, cause is the error to report
	}
	// A deleted pipeline's waiting windows are for the one that continues its target.
	handsOver := r.p.State().Gone() && r.p.Spec.Windowed() && !r.p.Spec.Batch
	if finished && r.wrote.Load() && !handsOver {
		r.warn(ctx, "sweeping the temp folder", r.store.Sweep(ctx, commit.TempPrefix(r.p.Spec.Name, r.p.ID)))
	}
	if r.p.State().Gone() {
		r.metrics.forget(r.p.Spec.Name)
		r.memory.Forget(commit.TempPrefix(r.p.Spec.Name, r.p.ID))
	}
	return finished
}

// warn logs a failed clean-up, which costs space but no record.
func (r *run) warn(ctx context.Context, doing string, err error) {
	if err != nil {
		zerolog.Ctx(ctx).Warn().Err(fmt.Errorf("%s: %w", doing, err)).Msg("temp objects may be left in the target")
	}
}
