package run

import (
	"context"
	"errors"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/objstore"
)

// earlier is what an earlier command left under the run's name and in its target.
type earlier struct {
	pipeline *control.Pipeline
	done     bool // the pipeline is
	// holdsEvents says that clients have published to it, and no stage has passed that.
	holdsEvents bool
	owner       *target.Owner
	finished    bool // the target is
	// writer is the pipeline that owns the target, under any name, if this NATS has it.
	writer *control.Pipeline
}

// Resolve decides whether the run resumes, has finished already, or starts
// afresh. A finished run has no pipeline if only its target is left.
func (j *Job) Resolve(ctx context.Context) (p *control.Pipeline, finished bool, err error) {
	defer func() { j.idle = finished }()
	e, err := j.findEarlier(ctx)
	if err != nil {
		return nil, false, err
	}
	j.readRepeats(ctx, e)
	paired := e.pipeline != nil && (j.Target == nil || e.owner != nil && e.owner.ID == e.pipeline.ID && !e.owner.Clearing)
	difference := j.difference(e)
	if paired && !e.done && j.Overwrite && difference == "" {
		if stranded, err := j.stranded(ctx, e.pipeline); err != nil {
			return nil, false, err
		} else if stranded {
			difference = "its input is not where it was"
		}
	}
	switch {
	case j.LacksInput() && (e.pipeline == nil || e.pipeline.Spec.Batch):
		return nil, false, ErrNoInput
	case difference != "" && !j.Overwrite:
		return nil, false, j.refuse(ctx, e, difference)
	case difference != "":
	case paired && !e.done && (e.pipeline.State().Halt == nil || !e.pipeline.Spec.Batch), paired && !j.Overwrite:
		// With --overwrite too: the command that crashed or halted may have had it.
		if err := j.checkMeant(ctx, e.pipeline); err != nil {
			return nil, false, err
		}
		j.sayKept(ctx, e.pipeline)
		return e.pipeline, e.done && (e.pipeline.Spec.Batch || j.Inputs == nil), nil
	case j.Overwrite:
	case e.finished && !j.Spec.HasKeyed() && (j.Spec.Batch || j.Inputs == nil):
		return nil, true, nil
	case e.owner != nil:
		return nil, false, j.refuse(ctx, e, j.Spec.To+" holds the output of pipeline "+e.owner.Pipeline)
	case e.pipeline != nil && (!e.pipeline.Spec.Batch || e.holdsEvents):
		return nil, false, spec.Errorf("pipeline %s has lost its target %s; %s", j.Spec.Name, j.Spec.To, e.pipeline.LostTargetRemedy())
	}
	if j.LacksInput() {
		return nil, false, ErrNoInput
	}
	if j.Target != nil && e.owner == nil {
		if err := checkOutside(ctx, j.Target); err != nil {
			return nil, false, err
		}
	}
	if err := j.remove(ctx, e); err != nil {
		return nil, false, err
	}
	p, err = j.create(ctx)
	return p, false, err
}

// ErrNoInput says that a job has nothing to read, and no pipeline to finish.
var ErrNoInput = spec.Errorf("nothing to read: give INPUT files, - for standard input, --stream, or --follow")

// LacksInput reports whether the run can only finish a pipeline that exists.
func (j *Job) LacksInput() bool { return j.Inputs == nil && j.Spec.OwnsSource() && !j.Follow }

func (j *Job) findEarlier(ctx context.Context) (e earlier, err error) {
	if j.Target != nil {
		owner, err := target.ReadOwner(ctx, j.Target)
		if err == nil {
			e.owner = &owner
			e.finished, err = target.Finished(ctx, j.Target)
		}
		if err != nil && !errors.Is(err, objstore.ErrNotFound) {
			return e, err
		}
	}
	e.pipeline, err = j.Registry.Get(ctx, j.Spec.Name)
	if err == nil {
		if _, e.done, err = e.pipeline.Reached(ctx); err == nil && !e.done {
			e.holdsEvents, err = e.pipeline.Source.HoldsEvents(ctx)
		}
	} else if errors.Is(err, control.ErrNotFound) {
		err = nil
		if e.owner != nil && !e.finished && j.difference(e) == "" {
			e.pipeline, err = j.Registry.FinishCreate(ctx, j.Spec.Name, e.owner.ID)
		}
	}
	if err == nil && e.owner != nil {
		e.writer, err = writerOf(ctx, j.Registry, *e.owner)
	}
	return e, err
}

// difference says how this command is not the one that left e, or is empty.
func (j *Job) difference(e earlier) string {
	if p := e.pipeline; p != nil {
		if removed := p.Spec.Batch && j.Target != nil && p.Spec.To == j.Spec.To && e.owner == nil; removed {
			return "" // whoever removed the target is done with that run
		}
		for _, d := range spec.Diff(p.State().Latest(), j.Spec) {
			// A run without --follow may finish a pipeline that was made with it.
			if !spec.Tunable(d.Name) && (d.Name != "follow" || p.Spec.Batch) || d.Name == "file-size" && e.done {
				return fmt.Sprintf("pipeline %s was made with other settings: %s", p.Spec.Name, d)
			}
		}
		if p.Spec.Batch && p.State().Inputs != j.fingerprint() {
			return fmt.Sprintf("pipeline %s was made from other input", p.Spec.Name)
		}
		if e.owner == nil || e.owner.ID == p.ID && !e.owner.Clearing {
			return ""
		}
	}
	switch {
	case e.owner == nil:
	case e.owner.Clearing:
		return j.Spec.To + " was being overwritten"
	case !j.Spec.HasFingerprint(e.owner.Spec):
		return fmt.Sprintf("%s holds the output of pipeline %s, which has other settings", j.Spec.To, e.owner.Pipeline)
	case e.owner.Inputs != j.fingerprint():
		return fmt.Sprintf("%s holds the output of pipeline %s, which had other input", j.Spec.To, e.owner.Pipeline)
	}
	return ""
}

// fingerprint stands for the input of a batch. A pipeline that goes on takes any.
func (j *Job) fingerprint() string {
	if j.Inputs == nil || !j.Spec.Batch {
		return ""
	}
	return j.Inputs.Fingerprint()
}

func (j *Job) sayKept(ctx context.Context, p *control.Pipeline) {
	for _, d := range spec.Diff(p.State().Latest(), j.Spec) {
		if spec.Tunable(d.Name) {
			zerolog.Ctx(ctx).Info().Msgf("pipeline %s keeps its stored --%s %s; `millrace update` changes it", p.Spec.Name, d.Name, d.Was)
		}
	}
}

func (j *Job) create(ctx context.Context) (*control.Pipeline, error) {
	draft := control.Draft{Spec: j.Spec, Inputs: j.fingerprint(), Named: j.named}
	if j.readsInPlace() {
		draft.Spec.Require(spec.InPlace)
	}
	if j.Target != nil {
		draft.Prepare = ClaimTarget(ctx, j.Target, draft.Inputs)
	}
	if j.Inputs != nil {
		var err error
		if draft.Columns, err = j.Inputs.Columns(ctx, j.Spec); err != nil {
			return nil, err
		}
	}
	p, err := j.Registry.Create(ctx, draft)
	if err == nil {
		warnOfStream(ctx, p)
	}
	return p, adviseIfOwned(err, j.Spec.To)
}
