package control

import (
	"context"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

// Update applies edit to the spec, of which only tunable settings may change,
// and clears any halt. It returns the pipeline at its new revision.
func (p *Pipeline) Update(ctx context.Context, edit func(*spec.Spec) error) (updated *Pipeline, err error) {
	err = p.change(ctx, func(s *State) error {
		next, err := s.Spec.Edited(edit)
		if err != nil {
			return err
		}
		for _, d := range spec.Diff(s.Spec, next) {
			if !spec.Tunable(d.Name) {
				return spec.Errorf("pipeline %s: %s, and that is fixed for good; create a new pipeline for it", p.Spec.Name, d)
			}
		}
		s.Spec, s.Halt = next, nil
		s.Revision++
		updated = p.registry.handle(*s)
		return nil
	})
	return updated, err
}
