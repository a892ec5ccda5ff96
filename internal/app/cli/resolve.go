package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/files/format"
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
}

// resolve decides whether the run resumes, has finished already, or starts
// afresh. A finished run has no pipeline if only its target is left.
func (r *run) resolve(ctx context.Context) (p *control.Pipeline, finished bool, err error) {
	e, err := r.findEarlier(ctx)
	if err != nil {
		return nil, false, err
	}
	paired := e.pipeline != nil && (r.target == nil || e.owner != nil && e.owner.ID == e.pipeline.ID && !e.owner.Clearing)
	difference := r.difference(e)
	switch {
	case r.lacksInput() && (e.pipeline == nil || e.pipeline.Spec.Batch):
		return nil, false, errNoInput
	case difference != "" && !r.overwrite:
		return nil, false, spec.Errorf("%s; give --overwrite to replace it, or choose another %s", difference, r.identity())
	case difference != "":
	case paired && !e.done && (e.pipeline.State().Halt == nil || !e.pipeline.Spec.Batch), paired && !r.overwrite:
		// With --overwrite too: the command that crashed or halted may have had it.
		r.sayKept(ctx, e.pipeline)
		return e.pipeline, e.done && (e.pipeline.Spec.Batch || r.inputs == nil), nil
	case r.overwrite:
	case e.finished && !r.spec.HasKeyed() && (r.spec.Batch || r.inputs == nil):
		return nil, true, nil
	case e.owner != nil:
		return nil, false, spec.Errorf("%s was written by pipeline %s, which this NATS does not have; give its --data-dir or --server, or --overwrite to start afresh", r.spec.To, e.owner.Pipeline)
	case e.pipeline != nil && (!e.pipeline.Spec.Batch || e.holdsEvents):
		return nil, false, spec.Errorf("pipeline %s has lost its target %s; give --overwrite to start afresh, without the events that it holds", r.spec.Name, r.spec.To)
	}
	if r.lacksInput() {
		return nil, false, errNoInput
	}
	if err := r.remove(ctx, e); err != nil {
		return nil, false, err
	}
	p, err = r.create(ctx)
	return p, false, err
}

var errNoInput = spec.Errorf("nothing to read: give INPUT files, - for standard input, --stream, or --follow")

// lacksInput reports whether the run can only finish a pipeline that exists.
func (r *run) lacksInput() bool { return r.inputs == nil && r.spec.OwnsSource() && !r.reading.Follow }

func (r *run) findEarlier(ctx context.Context) (e earlier, err error) {
	if r.target != nil {
		owner, err := target.ReadOwner(ctx, r.target)
		if err == nil {
			e.owner = &owner
			e.finished, err = target.Finished(ctx, r.target)
		}
		if err != nil && !errors.Is(err, objstore.ErrNotFound) {
			return e, err
		}
	}
	e.pipeline, err = r.registry.Get(ctx, r.spec.Name)
	if err == nil {
		if _, e.done, err = e.pipeline.Reached(ctx); err == nil && !e.done {
			e.holdsEvents, err = e.pipeline.Source.HoldsEvents(ctx)
		}
	} else if errors.Is(err, control.ErrNotFound) {
		err = nil
		if e.owner != nil && !e.finished && r.difference(e) == "" {
			e.pipeline, err = r.registry.FinishCreate(ctx, r.spec.Name, e.owner.ID)
		}
	}
	return e, err
}

// difference says how this command is not the one that left e, or is empty.
func (r *run) difference(e earlier) string {
	if p := e.pipeline; p != nil {
		if removed := p.Spec.Batch && r.target != nil && p.Spec.To == r.spec.To && e.owner == nil; removed {
			return "" // whoever removed the target is done with that run
		}
		for _, d := range spec.Diff(p.Spec, r.spec) {
			// A run without --follow may finish a pipeline that was made with it.
			if !spec.Tunable(d.Name) && (d.Name != "follow" || p.Spec.Batch) || d.Name == "file-size" && e.done {
				return fmt.Sprintf("pipeline %s was made with other settings: %s", p.Spec.Name, d)
			}
		}
		if p.Spec.Batch && p.State().Inputs != r.fingerprint() {
			return fmt.Sprintf("pipeline %s was made from other input", p.Spec.Name)
		}
		if e.owner == nil || e.owner.ID == p.ID && !e.owner.Clearing {
			return ""
		}
	}
	switch {
	case e.owner == nil:
	case e.owner.Clearing:
		return r.spec.To + " was being overwritten"
	case e.owner.Spec != r.spec.Fingerprint():
		return fmt.Sprintf("%s holds the output of pipeline %s, which has other settings", r.spec.To, e.owner.Pipeline)
	case e.owner.Inputs != r.fingerprint():
		return fmt.Sprintf("%s holds the output of pipeline %s, which had other input", r.spec.To, e.owner.Pipeline)
	}
	return ""
}

// fingerprint stands for the input of a batch. A pipeline that goes on takes any.
func (r *run) fingerprint() string {
	if r.inputs == nil || !r.spec.Batch {
		return ""
	}
	return r.inputs.Fingerprint()
}

func (r *run) identity() string {
	if r.target != nil {
		return "--to and --name"
	}
	return "--name"
}

func (r *run) sayKept(ctx context.Context, p *control.Pipeline) {
	for _, d := range spec.Diff(p.Spec, r.spec) {
		if spec.Tunable(d.Name) {
			zerolog.Ctx(ctx).Info().Msgf("pipeline %s keeps its stored --%s %s; `millrace update` changes it", p.Spec.Name, d.Name, d.Was)
		}
	}
}

// remove deletes what the run replaces. A pipeline that goes on, and that the
// command does not name together with its target, may hold someone's only copy.
func (r *run) remove(ctx context.Context, e earlier) error {
	var doomed []*control.Pipeline
	if e.pipeline != nil {
		doomed = append(doomed, e.pipeline)
	}
	if e.owner != nil && e.owner.Pipeline != r.spec.Name {
		p, err := r.registry.Get(ctx, e.owner.Pipeline)
		if err == nil && p.ID == e.owner.ID {
			doomed = append(doomed, p)
		} else if err != nil && !errors.Is(err, control.ErrNotFound) {
			return err
		}
	}
	byChance := !r.named && r.target == nil && r.spec.Batch // the name is only that of the input
	for _, p := range doomed {
		if !p.Spec.Batch && (p.Spec.Name != r.spec.Name || p.Spec.To != r.spec.To || byChance) {
			return spec.Errorf("--overwrite does not replace pipeline %[1]s, which is not this command's; run `millrace delete %[1]s` first", p.Spec.Name)
		}
	}
	if e.owner != nil && r.inputs != nil {
		if path, err := r.target.WouldClear(ctx, r.inputs.Paths()); err != nil {
			return err
		} else if path != "" {
			return spec.Errorf("the input %s is in the target, and --overwrite would delete it before it is read; choose another --to", path)
		}
	}
	for _, p := range doomed {
		if err := p.Delete(ctx); err != nil {
			return err
		}
	}
	if e.owner == nil {
		return nil
	}
	return target.Clear(ctx, r.target)
}

func (r *run) create(ctx context.Context) (*control.Pipeline, error) {
	draft := control.Draft{Spec: r.spec, Inputs: r.fingerprint()}
	if r.target != nil {
		draft.Prepare = service.ClaimTarget(ctx, r.target, draft.Inputs)
	}
	if r.inputs != nil && format.HasColumns(r.spec.Format) {
		var columns []string
		for _, name := range r.inputs.Columns() {
			columns = append(columns, format.Column{Name: name, Type: format.String}.String())
		}
		draft.Columns = strings.Join(columns, ",")
	}
	return r.registry.Create(ctx, draft)
}
