package control

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

// Pipeline is a handle on one pipeline at one revision of its spec. It is safe
// for concurrent use.
type Pipeline struct {
	ID       string
	Spec     spec.Spec
	Revision int
	Source   Source

	registry *Registry
	trimmed  atomic.Uint64
}

func (r *Registry) handle(s State) *Pipeline {
	return &Pipeline{ID: s.ID, Spec: s.Spec, Revision: s.Revision, Source: s.Source, registry: r}
}

// Registry returns the registry that the handle came from.
func (p *Pipeline) Registry() *Registry { return p.registry }

// Conn returns the NATS connection, for messages that are not stored.
func (p *Pipeline) Conn() *nats.Conn { return p.registry.js.Conn() }

// Stages lists the stages that the pipeline has.
func (p *Pipeline) Stages() []Stage {
	var stages []Stage
	if p.Spec.HasFiles() {
		stages = append(stages, Files)
	}
	if p.Spec.HasKeyed() {
		stages = append(stages, Keyed)
	}
	return stages
}

// State returns the latest state that this process knows, at no cost.
func (p *Pipeline) State() State {
	p.registry.mu.Lock()
	defer p.registry.mu.Unlock()
	if state := p.registry.known[p.Spec.Name].state; state.ID == p.ID || state.unreadable != nil {
		return state
	}
	return State{Phase: Deleted}
}

// Changed returns a channel that is closed when State next changes. Take it
// before reading State, or a change between the two is missed.
func (p *Pipeline) Changed() <-chan struct{} {
	p.registry.mu.Lock()
	defer p.registry.mu.Unlock()
	return p.registry.known[p.Spec.Name].changed
}

// Refresh reads the state from the leader. A deleted pipeline's is Gone.
func (p *Pipeline) Refresh(ctx context.Context) (State, error) {
	state, err := p.registry.change(ctx, p.Spec.Name, func(*State) error { return nil })
	if state.ID != p.ID {
		state = State{Phase: Deleted}
	}
	return state, err
}

// change edits this pipeline's state, and never a namesake's.
func (p *Pipeline) change(ctx context.Context, edit func(*State) error) error {
	_, err := p.registry.change(ctx, p.Spec.Name, func(s *State) error {
		if s.ID != p.ID || s.Gone() {
			return fmt.Errorf("%w: %s was deleted", ErrNotFound, p.Spec.Name)
		}
		return edit(s)
	})
	return err
}

// SetColumns stores inferred columns unless some are stored, and returns those that stand.
func (p *Pipeline) SetColumns(ctx context.Context, inferred string) (columns string, err error) {
	err = p.change(ctx, func(s *State) error {
		s.Columns = cmp.Or(s.Columns, inferred)
		columns = s.Columns
		return nil
	})
	return columns, err
}

// Flush asks the writers to cut the source up to seq without waiting for more.
func (p *Pipeline) Flush(ctx context.Context, seq uint64) error {
	return p.change(ctx, func(s *State) error {
		if s.Phase == Open {
			s.Flush = max(s.Flush, seq)
		}
		return nil
	})
}

// Update applies edit to the spec, of which only tunable settings may change,
// and clears any halt. It returns the pipeline at its new revision.
func (p *Pipeline) Update(ctx context.Context, edit func(*spec.Spec) error) (updated *Pipeline, err error) {
	err = p.change(ctx, func(s *State) error {
		next := s.Spec
		if err := edit(&next); err != nil {
			return err
		}
		if err := next.Normalize(); err != nil {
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
