package control

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spans"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

// Progress is what a stage's leader reports, after it has made it durable.
// Counts are totals since the pipeline was created.
type Progress struct {
	V    int       `json:"v"`
	Time time.Time `json:"time"`
	// Leader names the process that reported.
	Leader string `json:"leader,omitempty"`
	// Through is the source sequence up to which every record is in a winner's
	// temp object or in committed state. The stage never reads it again.
	Through uint64 `json:"through"`
	// Stamp is filled in by Report, for a source that is not the pipeline's own.
	Stamp source.Stamp `json:"stamp,omitzero"`
	// Done says that the pipeline has ended and the stage has nothing left to do.
	Done bool `json:"done,omitempty"`

	Records     int64            `json:"records"` // written or applied
	DeadLetters int64            `json:"dead_letters,omitempty"`
	Causes      map[string]int64 `json:"causes,omitempty"` // of the dead letters
	record.Tally
	// Rejected counts the dead letters and drops since Records last rose. Report fills it in.
	Rejected int64 `json:"rejected,omitempty"`
	// Settled is the stage's position in its log of replays: see ReplayHead.
	Settled uint64 `json:"settled,omitempty"`
	// Waiting says in a sentence what the stage is waiting for, if anything.
	Waiting   string         `json:"waiting,omitempty"`
	Watermark time.Time      `json:"watermark,omitzero"`
	Table     *TableProgress `json:"table,omitempty"`
	// Upkeep is why compaction, expiry or the removal of old data last failed, while it does.
	Upkeep string `json:"upkeep,omitempty"`
	// Throughput is filled in by Report.
	Throughput Throughput `json:"pace,omitzero"`

	// The files stage.
	Barrier int        `json:"barrier,omitempty"` // that its latest bundle has reached
	Bundles int64      `json:"bundles,omitempty"` // that have a winner
	Commits int64      `json:"commits,omitempty"`
	Files   int64      `json:"files,omitempty"` // committed
	Bytes   int64      `json:"bytes,omitempty"` // committed
	Passed  gap.Record `json:"passed,omitzero"`
	// Uncommitted is the number of records in temp objects that wait for a commit.
	Uncommitted int64 `json:"uncommitted,omitempty"`

	// The keyed stage.
	Keys       int64    `json:"keys,omitempty"`
	Misaligned int64    `json:"misaligned,omitempty"`
	Dropped    int64    `json:"dropped,omitempty"`
	Late       int64    `json:"late,omitempty"` // of the dead letters
	Outputs    int64    `json:"outputs,omitempty"`
	Workers    []Worker `json:"workers,omitempty"`
	Load       []int64  `json:"load,omitempty"` // records applied, by key group
}

// Worker is a live keyed worker.
type Worker struct {
	ID     string `json:"id"`
	Groups []int  `json:"groups"`
	// Spans stand for Groups in a stored report that those would not fit.
	Spans []spans.Span `json:"spans,omitempty"`
	// Retrying names the groups that a handler's error holds up, a line each.
	Retrying string `json:"retrying,omitempty"`
}

// reports stores and reads the progress of a pipeline's stages.
type reports struct {
	state  *cell
	log    layout.Channel
	stages []Stage
	source *source.Source
	layout layout.Layout

	trimmedFiles, trimmedKeyed atomic.Uint64 // the heads of the replays that were last trimmed
	// chained says that the files stage counts the outputs' sequences, and not the source's.
	chained bool
}

// Progress returns the stage's last report, which is zero before the first.
func (r *reports) Progress(ctx context.Context, stage Stage) (Progress, error) {
	m, err := r.log.Last(ctx, r.log.Subject(string(stage)))
	if err != nil {
		return Progress{}, err
	}
	return decodeProgress(m)
}

// CheckedProgress is Progress for a leader that begins, and whose reports will trim the source. It
// returns a *streams.LostError if a restore has given the reported sequence to a new message.
func (r *reports) CheckedProgress(ctx context.Context, stage Stage) (Progress, error) {
	m, err := r.log.Last(ctx, r.log.Subject(string(stage)))
	if m == nil || err != nil {
		return Progress{}, err
	}
	progress, err := decodeProgress(m)
	if err != nil || progress.Done {
		return progress, err
	}
	return progress, r.source.CheckReadings(ctx, source.Reading{Seq: progress.Through, By: m.Time})
}

func decodeProgress(m *streams.Message) (progress Progress, err error) {
	if m != nil {
		err = decode(m, &progress, &progress.V, version)
	}
	for i := range progress.Workers {
		w := &progress.Workers[i]
		w.Groups, w.Spans = spans.Append(w.Groups, w.Spans, spec.MaxKeyGroups), nil
	}
	return progress, err
}

// Report stores the stage's progress, and trims the pipeline's own source
// behind the slower stage. A report that is behind the stored one, as that of a
// leader who slept would be, changes nothing. Each call is a synced write: make
// it when something has changed, a few times a second at most.
func (r *reports) Report(ctx context.Context, stage Stage, next Progress) error {
	next.V, next.Time = version, time.Now().UTC()
	var err error
	fence := r.log.Fence(r.log.Subject(string(stage)))
	for err = streams.ErrFenced; errors.Is(err, streams.ErrFenced); {
		var m *streams.Message
		var stored Progress
		if m, err = fence.Sync(ctx); err != nil {
			return err
		}
		if stored, err = decodeProgress(m); err != nil {
			return err
		}
		behind := next.Through < stored.Through || next.Commits < stored.Commits || next.Bundles < stored.Bundles || next.Settled < stored.Settled
		if !stored.Done && !behind && !r.state.State().Gone() {
			next.Throughput = stored.Throughput.after(next.Records-stored.Records, r.state.State().Created, next.Time)
			if next.Rejected = 0; next.Records <= stored.Records {
				next.Rejected = max(0, stored.Rejected+next.DeadLetters+next.Dropped-stored.DeadLetters-stored.Dropped)
			}
			next.Stamp = r.source.Stamp(ctx, stored.Stamp, next.Through)
			var data []byte
			if data, err = next.encode(r.log.MaxData()); err == nil {
				_, err = fence.Append(ctx, streams.Message{Data: data})
			}
		}
	}
	if err == nil {
		err = r.trimReplays(ctx, stage, next.Settled)
	}
	if err != nil {
		return err
	}
	return r.source.Trim(ctx)
}

// Reached returns the source sequence that every stage has passed, and whether
// all are done.
func (r *reports) Reached(ctx context.Context) (through uint64, done bool, err error) {
	for i, stage := range r.stages {
		progress, err := r.Progress(ctx, stage)
		if err != nil {
			return 0, false, err
		}
		if r.chained && stage == Files {
			progress.Through = math.MaxUint64
		}
		if i == 0 {
			through, done = progress.Through, progress.Done
		}
		through, done = min(through, progress.Through), done && progress.Done
	}
	return through, done, nil
}

// Traces returns where each stage has been, and whether the registry was restored from a backup.
func (r *reports) Traces(ctx context.Context) (traces []source.Trace, restored bool, err error) {
	for _, stage := range r.stages {
		progress, err := r.Progress(ctx, stage)
		if err != nil {
			return nil, false, err
		}
		traces = append(traces, source.Trace{Through: progress.Through, Stamp: progress.Stamp})
	}
	info, err := r.log.Info(ctx)
	return traces, err == nil && source.Restored(info), err
}

// WatchProgress calls hint, until stop, when a stage may have reported.
func (r *reports) WatchProgress(hint func()) (stop func(), err error) {
	return r.log.Watch(r.log.Subject("*"), func(string, []byte) { hint() })
}
