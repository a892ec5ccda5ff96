package run

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/objstore"
)

// Create stores a pipeline for the services to run, or returns the one that has
// the same spec. The target is the open s.To, or nil without a files stage.
func Create(ctx context.Context, registry *control.Registry, s spec.Spec, t *target.Target) (*control.Pipeline, error) {
	return create(ctx, registry, control.Draft{Spec: s, Named: true}, t)
}

// create takes the target after the draft's own Prepare, since a pipeline that has its target counts as prepared.
func create(ctx context.Context, registry *control.Registry, draft control.Draft, t *target.Target) (*control.Pipeline, error) {
	if t != nil {
		if _, err := target.ReadOwner(ctx, t); errors.Is(err, objstore.ErrNotFound) {
			if err := checkOutside(ctx, t); err != nil {
				return nil, err
			}
		}
		before, claim := draft.Prepare, ClaimTarget(ctx, t, "")
		draft.Prepare = func(p *control.Pipeline) error {
			if before != nil {
				if err := before(p); err != nil {
					return err
				}
			}
			return claim(p)
		}
	}
	p, err := registry.Create(ctx, draft)
	if _, exists := errors.AsType[*control.ExistsError](err); exists {
		return nil, fmt.Errorf("%w; choose another name, or update or delete that one", err)
	} else if err != nil {
		return nil, adviseIfOwned(err, draft.Spec.To)
	}
	warn(ctx, p.Spec.Doubts())
	warnOfStream(ctx, p)
	return p, nil
}

// ClaimTarget returns the step of a create that probes the target and takes it.
// Inputs is the fingerprint of run's input files.
func ClaimTarget(ctx context.Context, t *target.Target, inputs string) func(*control.Pipeline) error {
	return func(p *control.Pipeline) error {
		if err := p.Spec.CheckTablePaths(); err != nil {
			return err
		}
		if err := t.Probe(ctx); err != nil {
			return err
		}
		if err := checkTable(ctx, t, p); err != nil {
			return err
		}
		state, err := p.State().Copy()
		if err != nil {
			return err
		}
		err = target.Claim(ctx, t, target.Owner{Pipeline: p.Spec.Name, ID: p.ID, Spec: p.Spec.Fingerprint(), Inputs: inputs, State: state})
		_, owned := errors.AsType[*target.OwnedError](err)
		if _, unreadable := errors.AsType[*commit.FormatError](err); err == nil || owned || unreadable {
			return err
		}
		return fmt.Errorf("taking the target %s: %w; %w", t.Location, err, control.ErrUnsure)
	}
}
