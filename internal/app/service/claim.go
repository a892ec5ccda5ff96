package service

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
)

// ClaimTarget returns the step of a create that probes the target and takes it.
// Inputs is the fingerprint of run's input files.
func ClaimTarget(ctx context.Context, t *target.Target, inputs string) func(*control.Pipeline) error {
	return func(p *control.Pipeline) error {
		if err := t.Probe(ctx); err != nil {
			return err
		}
		err := target.Claim(ctx, t, target.Owner{Pipeline: p.Spec.Name, ID: p.ID, Spec: p.Spec.Fingerprint(), Inputs: inputs})
		_, owned := errors.AsType[*target.OwnedError](err)
		if _, unreadable := errors.AsType[*commit.FormatError](err); err == nil || owned || unreadable {
			return err
		}
		return fmt.Errorf("taking the target %s: %w; %w", t.Location, err, control.ErrUnsure)
	}
}
