package run

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// Change is what an update did, or would do.
type Change struct {
	Pipeline string            `json:"pipeline"`
	DryRun   bool              `json:"dry_run,omitempty"`
	Settings []spec.Difference `json:"settings"`
	// Revises says that the change holds from a source sequence, which is First.
	Revises  bool   `json:"revises"`
	Revision int    `json:"revision,omitempty"`
	First    uint64 `json:"first,omitempty"`
	Halt     bool   `json:"clears_halt,omitempty"`
	// Note is a consequence that may come as a surprise.
	Note string `json:"note,omitempty"`
}

// Propose returns what Update would do, or why it would refuse.
func Propose(ctx context.Context, p *control.Pipeline, edit func(*spec.Spec) error) (Change, error) {
	state := p.State()
	next, err := state.Propose(edit)
	if err != nil {
		return Change{}, err
	}
	if err := checkReaders(ctx, p, state.Latest(), next); err != nil {
		return Change{}, err
	}
	return Change{
		Pipeline: p.Spec.Name, DryRun: true, Settings: append([]spec.Difference{}, spec.Diff(state.Latest(), next)...),
		Revises: state.Latest().Revises(next), Halt: state.Halt != nil, Note: noteOn(state, next),
	}, nil
}

// checkReaders refuses other key groups while a pipeline takes this one's outputs as partitioned by them.
func checkReaders(ctx context.Context, p *control.Pipeline, was, next spec.Spec) error {
	if was.KeyGroups == next.KeyGroups {
		return nil
	}
	all, err := p.Registry().List(ctx)
	for _, other := range all {
		if other.Spec.SkipShuffle && other.Source.Stream == p.Out().Name() && other.State().Phase == control.Open {
			return spec.Errorf("pipeline %[1]s reads the outputs of %[2]s with --skip-shuffle, and would find them misaligned; first put a shuffled one in its place, with "+
				"`millrace export %[1]s FILE` and `millrace create NEW --restore FILE --skip-shuffle=false`, and end %[1]s", other.Spec.Name, was.Name)
		}
	}
	return err
}

func noteOn(state control.State, next spec.Spec) string {
	was := state.Latest()
	inferred := state.Columns != "" && next.Columns == "" && was.Columns == "" && next.Format == was.Format
	if inferred && next.Windowed() && !next.Evolve && slices.ContainsFunc(spec.Diff(was, next), func(d spec.Difference) bool {
		return slices.Contains([]string{"payload", "unwrap", "explode", "set", "select", "drop"}, d.Name)
	}) {
		return "The columns stay as they were inferred, so a new field goes into _extra. --columns or --evolve gives it a column."
	}
	return ""
}

// Update changes a pipeline's settings and clears its halt. It returns once a
// revision's first sequence is known, without waiting for the stages.
func Update(ctx context.Context, p *control.Pipeline, edit func(*spec.Spec) error) (Change, error) {
	change, err := Propose(ctx, p, edit)
	if err != nil {
		return change, err
	}
	if _, err := p.Update(ctx, edit); err != nil {
		return change, err
	}
	if err := place(ctx, p); err != nil {
		return change, fmt.Errorf("the change is stored, and the services will finish it: %w", err)
	}
	state := p.State()
	if updated := state.Latest(); len(change.Settings) > 0 {
		warn(ctx, updated.Doubts())
	}
	history := state.History()
	latest := history[len(history)-1]
	if change.DryRun, change.Revision = false, max(state.Revision, latest.Number); change.Revises && (latest.Pending || state.Barrier == nil || state.Paused()) {
		change.Revision, change.First = latest.Number, latest.First
	}
	return change, nil
}

// updateFor returns the command that gives a pipeline the job's settings, if there is one.
func (j *Job) updateFor(p *control.Pipeline) string {
	state := p.State()
	stored := state.Latest()
	wanted := j.Spec.Like(stored)
	wanted.Batch = stored.Batch
	args := stored.Args(wanted)
	if state.Phase != control.Open || stored.CheckChange(wanted) != nil || args == "" {
		return ""
	}
	return "millrace update " + p.Spec.Name + args
}
