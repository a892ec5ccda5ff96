package run

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// Application makes pipelines equal to their specs. Plan finds the mistakes in all
// of them before Do changes any.
type Application struct {
	Host     Host
	Registry *control.Registry
	// MakeBuckets makes the missing buckets of new pipelines.
	MakeBuckets bool
}

// Step is what makes one pipeline equal to its spec.
type Step struct {
	Change
	// Creates says that there is no such pipeline yet.
	Creates bool `json:"creates"`

	given    spec.Spec
	pipeline *control.Pipeline
}

// become is the edit that leaves nothing of a stored spec but how it is run.
func (s Step) become(stored *spec.Spec) error {
	batch := stored.Batch
	*stored = s.given
	stored.Batch = batch
	return nil
}

// Plan returns a step for each spec as it was given, in order.
func (a Application) Plan(ctx context.Context, specs []spec.Spec) (steps []Step, err error) {
	for i, s := range specs {
		step, err := a.plan(ctx, s, specs[:i])
		if err != nil {
			return nil, err
		}
		steps = append(steps, step)
	}
	return steps, nil
}

func (a Application) plan(ctx context.Context, s spec.Spec, earlier []spec.Spec) (step Step, err error) {
	if slices.ContainsFunc(earlier, func(e spec.Spec) bool { return e.Name == s.Name }) {
		return step, spec.Errorf("pipeline %s is in the file twice", s.Name)
	} else if i := slices.IndexFunc(earlier, func(e spec.Spec) bool { return e.HasFiles() && e.To == s.To }); i >= 0 {
		return step, spec.Errorf("pipelines %s and %s both write to %s: give each a target of its own", earlier[i].Name, s.Name, s.To)
	}
	step.given = s
	if step.pipeline, err = a.Registry.Get(ctx, s.Name); err == nil {
		step.Change, err = Propose(ctx, step.pipeline, step.become)
		step.Halt = step.Halt && len(step.Settings) > 0
		if err != nil && !strings.HasPrefix(err.Error(), "pipeline "+s.Name) {
			err = fmt.Errorf("pipeline %s: %w", s.Name, err)
		}
		return step, err
	} else if !errors.Is(err, control.ErrNotFound) {
		return step, err
	}
	step.Creates, step.Change = true, Change{Pipeline: s.Name, DryRun: true, Settings: spec.Diff(spec.Spec{Name: s.Name}, s)}
	if err = s.Normalize(); err == nil && !slices.ContainsFunc(earlier, func(e spec.Spec) bool { return e.Name == s.From }) {
		_, err = a.Registry.InspectSource(ctx, s)
	}
	if err != nil {
		return step, fmt.Errorf("pipeline %s: %w", s.Name, err)
	}
	return step, nil
}

// Do takes a step, and returns it as it was taken. One that changes no setting leaves a halt alone.
func (a Application) Do(ctx context.Context, step Step) (_ Step, err error) {
	switch step.DryRun = false; {
	case step.Creates:
		step.Revision, err = 1, a.create(ctx, step.given)
	case len(step.Settings) > 0:
		step.Change, err = Update(ctx, step.pipeline, step.become)
	}
	return step, err
}

func (a Application) create(ctx context.Context, s spec.Spec) (err error) {
	var t *target.Target
	if s.HasFiles() {
		if a.MakeBuckets {
			if err := a.Host.MakeBucket(ctx, s.To); err != nil {
				return err
			}
		}
		if t, err = a.Host.OpenTarget(ctx, s.To); err != nil {
			return err
		}
		defer t.Close()
	}
	_, err = Create(ctx, a.Registry, s, t)
	return err
}
