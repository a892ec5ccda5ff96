package run

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// asMade returns the normalized spec s, or the same with only the last of its repeated list flags
// if something was made with that.
func asMade(ctx context.Context, s spec.Spec, repeats spec.Repeats, made func(spec.Spec) bool) spec.Spec {
	if len(repeats) == 0 || made(s) {
		return s
	}
	last, err := s.Edited(func(s *spec.Spec) error { repeats.KeepLast(s); return nil })
	if err != nil || !made(last) {
		return s
	}
	for name := range repeats {
		zerolog.Ctx(ctx).Warn().Msgf("pipeline %s was made with only the last --%s, and keeps that; in a new pipeline they add up", s.Name, name)
	}
	return last
}

// AsStored returns a normalized spec as its stored pipeline took the repeated list flags.
func AsStored(ctx context.Context, registry *control.Registry, s spec.Spec, repeats spec.Repeats) spec.Spec {
	return asMade(ctx, s, repeats, func(s spec.Spec) bool {
		p, err := registry.Get(ctx, s.Name)
		return err == nil && len(spec.Diff(p.State().Latest(), s)) == 0
	})
}

// readRepeats does the same for a job that goes on with what an earlier one left.
func (j *Job) readRepeats(ctx context.Context, e earlier) {
	if j.Overwrite && (e.done || e.pipeline == nil) {
		return
	}
	j.Spec = asMade(ctx, j.Spec, j.Repeats, func(s spec.Spec) bool {
		trial := *j
		trial.Spec = s
		return trial.difference(e) == ""
	})
}
