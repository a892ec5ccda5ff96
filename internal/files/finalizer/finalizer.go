// Package finalizer commits the temp objects that writers announce. It reads
// FileResults, lets package commit decide, and carries the decisions out: plan,
// rename, manifest, event, checkpoint, clean-up.
//
// The lease only decides who tries. The checkpoint log is the fence, and these
// invariants make a finalizer that has been replaced harmless:
//
//   - The log says that a round has begun before its plan is stored, and the
//     plan is stored before the first rename.
//   - A plan is created only if absent, and so claims its round's commit numbers
//     against a finalizer on another NATS, and against a takeover.
//   - Every write to the target has one possible content.
//   - A winner's temp object goes only after the checkpoint that follows its
//     manifest.
//   - Only the log's owner halts the pipeline.
package finalizer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/files/share"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/objstore"
)

const (
	// sweepInterval is the least time between two searches for losing attempts'
	// temp objects.
	sweepInterval = 10 * time.Second
	// joinMemory is what the joins of one process may hold between them.
	joinMemory = 128 << 20
	// joinInMemory is the size up to which a join holds a part, or its result, whole.
	joinInMemory = 8 << 20
)

const (
	checkpointSubject = "checkpoint"
	// partingTime bounds what a finalizer still does once its lease has gone.
	partingTime = 5 * time.Second
)

// Service is the finalizer of one process, shared by all its pipelines.
type Service struct {
	// Catalogs is how the catalogs of tables are reached.
	Catalogs table.Access

	process    string
	metrics    *metrics
	memory     *share.Budget // bytes that joins may hold
	compacting *share.Budget // and compactions

	sweepEvery time.Duration
	upkeepGap  time.Duration
	inMemory   int64 // the largest part, and the largest joined file, that is held whole
	serverPart int64 // the smallest part that a store joins on its own side
}

// New returns the Service of the named process. It registers its metrics with
// reg, unless that is nil.
func New(reg prometheus.Registerer, process string) *Service {
	return &Service{
		process:    process,
		metrics:    newMetrics(reg),
		memory:     share.NewBudget(joinMemory),
		compacting: share.NewBudget(compactionMemory),
		sweepEvery: sweepInterval,
		upkeepGap:  upkeepGap,
		inMemory:   joinInMemory,
		serverPart: 5 << 20, // S3's least part size
	}
}

// Run commits p's files whenever it holds the lease, until the files stage is
// done or ctx ends. It may stop at any point, so there is nothing to drain.
func (s *Service) Run(ctx context.Context, p *control.Pipeline, store objstore.Store) error {
	if p = p.For(control.Files); !p.Spec.HasFiles() {
		return nil
	}
	config, err := configOf(p)
	if err != nil {
		return control.Haltf(control.NewerBuild, "the stored spec cannot name files in this build: %v", err)
	}
	for {
		t := &term{Service: s, p: p, store: share.Watched(store), config: config, log: p.Meta().Log(p.Meta().Subject(checkpointSubject))}
		err := t.serve(ctx)
		switch {
		case p.State().Gone():
			s.metrics.forget(p.Spec.Name)
			s.memory.Forget(commit.TempPrefix(p.Spec.Name, p.ID))
			s.compacting.Forget(commit.TempPrefix(p.Spec.Name, p.ID))
			return nil
		case ctx.Err() != nil:
			return nil //nolint:nilerr // the error is the stop that was asked for
		case !errors.Is(err, streams.ErrFenced):
			return err
		}
		zerolog.Ctx(ctx).Info().Msg("another finalizer has taken over")
	}
}

func configOf(p *control.Pipeline) (c commit.Config, err error) {
	s := &p.Spec
	c = commit.Config{
		Pipeline: s.Name, PipelineID: p.ID, Revision: p.InForce, External: s.External, Batch: s.Batch,
		Shards: s.Shards, FileSize: int64(s.FileSize), SkipIfEmpty: s.SkipIfEmpty, MaxFiles: s.MaxFiles,
		Window: s.Window, Lateness: s.Lateness, Patience: s.Patience(),
	}
	if c.Destination, err = s.Folders(); err != nil {
		return c, err
	}
	c.FileName, err = naming.ParseFileName(s.Prefix, s.ShardTemplate, s.Suffix, s.Windowed())
	return c, err
}

// term is one spell of being a pipeline's finalizer. After any error, all that
// it holds is dropped.
type term struct {
	*Service
	p      *control.Pipeline
	store  objstore.Store
	config commit.Config
	// log holds checkpoints. Its position is the sequence of the last FileResult
	// read, and the number of commits that have begun.
	log *streams.Log

	gatherer  *commit.Gatherer
	read      uint64 // the last FileResult given to the gatherer
	commits   int64  // that are finished
	committed commit.Committed
	table     *table.Table // nil for plain files
	upkeep    upkeep

	unsaved, saved int // bytes of FileResults since the checkpoint, and of the checkpoint
	reported       control.Progress
	reportedAt     time.Time
	mostBundles    int64    // in any report
	history        *history // until it is checked
	silent         bool     // it is a takeover's, and reports only when that is done
}

// serve waits for the lease and works until it is lost, which is ErrFenced.
func (t *term) serve(ctx context.Context) error {
	lease, err := t.p.Leases().Acquire(ctx, t.p.Leases().Subject(control.Finalizer), []byte(t.process))
	if err != nil {
		return fmt.Errorf("acquiring the finalizer's lease: %w", err)
	}
	defer lease.Release()
	held, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(lease.Context(), cancel)()

	if err = t.work(held); err == nil || ctx.Err() != nil {
		return err
	}
	if lease.Context().Err() != nil {
		return streams.ErrFenced
	}
	// What looks like a loss may be the clean-up of a successor.
	looking, stop := context.WithTimeout(ctx, partingTime)
	defer stop()
	switch lookErr := t.checkFence(looking); {
	case errors.Is(lookErr, streams.ErrFenced):
		return lookErr
	case lookErr != nil:
		return fmt.Errorf("%s; then %w", err.Error(), lookErr) // unconfirmed, so not a halt
	}
	return t.unlessTakenOver(looking, err)
}

func (t *term) work(ctx context.Context) (err error) {
	if t.reported, err = t.p.Progress(ctx, control.Files); err != nil || t.reported.Done {
		return err
	}
	t.mostBundles = t.reported.Bundles
	if err := t.recover(ctx); err != nil {
		return err
	}
	if err := t.gather(ctx); err != nil {
		return err
	}
	return t.finish(ctx)
}

// checkFence returns ErrFenced if someone has claimed the log since this term did.
func (t *term) checkFence(ctx context.Context) error {
	last, err := t.p.Meta().Last(ctx, t.p.Meta().Subject(checkpointSubject))
	if err != nil {
		return fmt.Errorf("reading the checkpoint log: %w", err)
	}
	if last != nil && t.log.Seq() != 0 && last.Seq > t.log.Seq() {
		return streams.ErrFenced
	}
	return nil
}
