package control

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// Lend lets this process's stages read the pipeline's inputs in place.
func (p *Pipeline) Lend(files source.Files) {
	p.registry.mu.Lock()
	defer p.registry.mu.Unlock()
	p.registry.lent[p.ID] = files
}

// InPlace returns the files that were lent to the pipeline, or nil.
func (p *Pipeline) InPlace() source.Files {
	p.registry.mu.Lock()
	defer p.registry.mu.Unlock()
	return p.registry.lent[p.ID]
}

// CheckInPlace refuses a run that reads its inputs in place, if this process does not have them.
func (p *Pipeline) CheckInPlace() error {
	if s := p.State(); s.Spec.Has(spec.InPlace) && s.Inputs != "" && p.InPlace() == nil {
		return source.NotInPlace(p.Source.Stream)
	}
	return nil
}

// DropInput empties the streams that a finished run's input went through. No message then refers to
// a file, so the builds that cannot read one in place may have the pipeline.
func (p *Pipeline) DropInput(ctx context.Context) error {
	if _, done, err := p.Reached(ctx); err != nil || !done {
		return err
	}
	if err := p.Source.DropInput(ctx); err != nil {
		return err
	}
	return p.change(ctx, func(s *State) error {
		s.dropInPlace()
		return nil
	})
}

// dropInPlace changes nothing that s shares with other states.
func (s *State) dropInPlace() {
	without := func(of spec.Spec) spec.Spec {
		of.Requires = slices.DeleteFunc(slices.Clone(of.Requires), func(r spec.Requirement) bool { return r == spec.InPlace })
		return of
	}
	if s.Spec = without(s.Spec); s.Barrier != nil && s.Barrier.Next != nil {
		s.Barrier = new(*s.Barrier)
		s.Barrier.Next = new(without(*s.Barrier.Next))
	}
}
