package run

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/worker"
)

const topKeys = 5

// Summary is what a job has done, in all its tries together.
type Summary struct {
	Pipeline string `json:"pipeline"`
	// Unchanged says that an earlier run had finished the work.
	Unchanged bool          `json:"unchanged"`
	Seconds   float64       `json:"seconds"`
	Files     *FilesSummary `json:"files,omitempty"`
	Keyed     *KeyedSummary `json:"keyed,omitempty"`
	// UnreadFrom is the first message that the source got after the pipeline's end.
	UnreadFrom uint64 `json:"unread_from,omitempty"`

	unread error
}

// StageSummary is what either stage has made of its records.
type StageSummary struct {
	Records     int64            `json:"records"`
	DeadLetters int64            `json:"dead_letters"`
	Causes      map[string]int64 `json:"causes,omitempty"`
	record.Tally
	// Record is what the stage lacks of the source.
	gap.Record
}

// FilesSummary is what the target's manifests add up to.
type FilesSummary struct {
	StageSummary
	To           string `json:"to"`
	Files        int64  `json:"files"`
	Bytes        int64  `json:"bytes"`
	Destinations int    `json:"destinations"`
	// Outputs says that they hold the keyed stage's outputs, and not the source's records.
	Outputs bool `json:"outputs,omitempty"`

	through uint64 // the last source sequence of the commits
}

// KeyedSummary is the keyed state, with its largest keys.
type KeyedSummary struct {
	StageSummary
	Keys    int64          `json:"keys"`
	Dropped int64          `json:"dropped"`
	Outputs int64          `json:"outputs"`
	Top     []engine.Entry `json:"top"`
	Late    int64          `json:"late,omitempty"`
	// Aggregates says that the state is not a handler's, and Windowed that it left as outputs.
	Aggregates bool `json:"-"`
	Windowed   bool `json:"-"`
}

// Finish drops the input of a batch that is done, and sums the job up. The
// pipeline is the one that Resolve returned, which may be nil.
func (j *Job) Finish(ctx context.Context, p *control.Pipeline) (s Summary, err error) {
	if p != nil && p.Spec.Batch {
		if err := p.DropInput(ctx); err != nil {
			return s, err
		}
	}
	s.Pipeline = j.Spec.Name
	if j.Spec.HasFiles() {
		if s.Files, err = summarizeFiles(ctx, p, j.Target); err != nil {
			return s, err
		}
		s.Files.Outputs = j.Spec.WritesOutputs()
	}
	if j.Spec.HasKeyed() {
		if s.Keyed, err = summarizeKeyed(ctx, p); err != nil {
			return s, err
		}
	}
	if j.Spec.Stop == "" {
		j.findUnread(ctx, p, &s)
	}
	return s, nil
}

// Err is the job's failure, if a stage could use no record, or if it had
// nothing to do while new messages wait.
func (s Summary) Err() error {
	if s.unread != nil {
		return s.unread
	}
	if f := s.Files; f != nil && f.Records == 0 && f.DeadLetters > 0 {
		return fmt.Errorf("no record reached the files: all %s are dead letters%s", humanize.Comma(f.DeadLetters), f.mainCause())
	}
	if k := s.Keyed; k != nil && k.Records == 0 && k.DeadLetters+k.Dropped > 0 {
		return fmt.Errorf("no record reached the keyed state: all %s are dead letters or dropped%s", humanize.Comma(k.DeadLetters+k.Dropped), k.mainCause())
	}
	return nil
}

func summarizeFiles(ctx context.Context, p *control.Pipeline, t *target.Target) (*FilesSummary, error) {
	written, err := target.Summarize(ctx, t)
	var progress control.Progress
	if err == nil && p != nil {
		progress, err = p.Progress(ctx, control.Files)
	}
	return &FilesSummary{
		StageSummary{written.Records, max(written.DeadLetters, progress.DeadLetters), progress.Causes, written.Tally, gap.Record(written.Passed)},
		t.Location.String(), written.Files, written.Bytes, written.Destinations, false, cmp.Or(written.Source, &commit.Range{}).Last,
	}, err
}

func summarizeKeyed(ctx context.Context, p *control.Pipeline) (*KeyedSummary, error) {
	progress, err := p.Progress(ctx, control.Keyed)
	if err != nil {
		return nil, err
	}
	passed, err := p.Source.KeyedGaps(ctx)
	if err != nil {
		return nil, err
	}
	top, err := worker.Top(ctx, p, topKeys)
	return &KeyedSummary{
		StageSummary{progress.Records, progress.DeadLetters, progress.Causes, progress.Tally, passed}, progress.Keys, progress.Dropped, progress.Outputs, top,
		progress.Late, p.Spec.Aggregate != "", p.Spec.KeyedWindows(),
	}, err
}

// Commonest returns the n causes that most dead letters have.
func (s StageSummary) Commonest(n int) []string {
	causes := slices.SortedFunc(maps.Keys(s.Causes), func(a, b string) int {
		return cmp.Or(cmp.Compare(s.Causes[b], s.Causes[a]), cmp.Compare(a, b))
	})
	return causes[:min(len(causes), n)]
}

func (s StageSummary) mainCause() string {
	if len(s.Causes) == 0 {
		return ""
	}
	return " (" + s.Commonest(1)[0] + ")"
}
