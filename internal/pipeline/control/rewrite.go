package control

import (
	"context"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

// A revision of the key groups or the aggregates needs the keyed state in another form. When the
// stages have stopped for one, the barrier gets the number of a new generation, under whose subjects
// a worker writes all state afresh. One change of the pipeline's state then puts the revision and the
// generation in force. Until then the old generation is whole, and nothing reads the new one.

// beginRewrite reports whether the barrier needs a generation, and then takes one that has never been used.
func (s *State) beginRewrite() bool {
	b := s.Barrier
	if b.Rewrite = 0; b.Next == nil || !s.Spec.Rewrites(*b.Next) {
		return false
	}
	s.Spec.Require(spec.Generations)
	s.Generations++
	b.Rewrite, b.Reached = s.Generations, false
	return true
}

// Rewriting returns the barrier that waits for the keyed state to be rewritten, and a handle on the
// pipeline as it will be then. It is for the rewrite of [Pipeline.BetweenOr].
func (p *Pipeline) Rewriting() (*Barrier, *Pipeline, error) {
	state := p.State()
	if state.Gone() || p.Check(state) != nil {
		return nil, nil, ErrSuperseded
	}
	state.Spec, state.Generation = state.Latest(), state.Barrier.Rewrite
	return state.Barrier, p.registry.handle(state), nil
}

// Rewritten puts in force the generation that a barrier waits for, if it still does.
func (p *Pipeline) Rewritten(ctx context.Context, generation int) error {
	return p.change(ctx, func(s *State) (err error) {
		b := s.Barrier
		if b == nil || b.Rewrite != generation {
			return nil
		}
		if s.Since, err = Since(s.Since, &s.Spec, b.Next, b.Through+1); err != nil {
			return err
		}
		s.Generation, b.Rewrite = generation, 0
		return s.cross()
	})
}

// At returns a handle on the revision that is in force in a state of this pipeline.
func (p *Pipeline) At(s State) *Pipeline {
	if s.Gone() || s.Unmet() != nil || s.InForce() == p.InForce {
		return p
	}
	return p.registry.handle(s)
}

// Mended tells the workers that a command is about to commit, or has committed, in one of their groups.
func (c *cell) Mended(ctx context.Context) error {
	return c.change(ctx, func(s *State) error {
		s.Mends++
		return nil
	})
}

// Since returns State.Since for the spec next, which takes over at a sequence the state that was kept under old.
func Since(had map[string]uint64, old, next *spec.Spec, first uint64) (since map[string]uint64, err error) {
	if next.Aggregate == "" {
		return nil, nil
	}
	was, err := old.Aggregates()
	if err != nil {
		return nil, err
	}
	now, err := next.Aggregates()
	if err != nil {
		return nil, err
	}
	since = map[string]uint64{}
	oldLabels, labels := was.Labels(), now.Labels()
	for i, origin := range now.Origins(was) {
		if origin < 0 {
			since[labels[i]] = first
		} else if seq, later := had[oldLabels[origin]]; later {
			since[labels[i]] = seq
		}
	}
	return since, nil
}
