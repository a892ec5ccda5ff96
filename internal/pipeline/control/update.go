package control

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

// revisionsKept bounds the history in a state, which is one message.
const revisionsKept = 256

// Revision is a change of settings that holds from a source sequence on.
type Revision struct {
	Number int       `json:"number"`
	First  uint64    `json:"first"`
	Time   time.Time `json:"time"`
	// Changed names the settings. It is empty for the spec that was created.
	Changed []string `json:"changed,omitempty"`
	// Pending says that a stage has yet to commit all that comes before First.
	Pending bool `json:"pending,omitempty"`
}

// InForce returns the number of the revision under which records are read now,
// or 0 if the pipeline has never been revised.
func (s State) InForce() int {
	if len(s.Revisions) == 0 {
		return 0
	}
	return s.Revisions[len(s.Revisions)-1].Number
}

// Latest returns the spec as the last update left it, whether or not that holds yet.
func (s State) Latest() spec.Spec {
	if s.Barrier == nil || s.Barrier.Next == nil {
		return s.Spec
	}
	latest := *s.Barrier.Next
	for _, r := range s.Spec.Requires {
		latest.Require(r)
	}
	return latest
}

// History lists the revisions in order, with the spec that was created and one that is pending.
func (s State) History() []Revision {
	history := slices.Clone(s.Revisions)
	if len(history) == 0 {
		history = []Revision{{Number: 1, First: s.Source.First, Time: s.Created}}
	}
	if b := s.Barrier; b != nil && b.Next != nil {
		next := Revision{Number: b.Revision, First: b.Through + 1, Pending: true}
		for _, d := range spec.Diff(s.Spec, s.Latest()) {
			if spec.Revisable(d.Name) {
				next.Changed = append(next.Changed, d.Name)
			}
		}
		history = append(history, next)
	}
	return history
}

// Propose returns the spec that an edit would give, or why the pipeline cannot have it.
func (s State) Propose(edit func(*spec.Spec) error) (spec.Spec, error) {
	latest := s.Latest()
	next, err := latest.Edited(edit)
	if err != nil {
		return next, err
	}
	if err := latest.CheckChange(next); err != nil {
		return next, err
	}
	if s.Phase != Open && latest.Revises(next) {
		return next, spec.Errorf("pipeline %s has ended, and no records are left for other settings; create a new pipeline for them", s.Spec.Name)
	}
	return next, s.checkTable(next)
}

// Update applies edit to the spec, and clears any halt. Tuning holds at once. A
// revision raises a barrier, or joins the one that stands, and holds once that has
// been reached. It returns the pipeline as it is then.
func (p *Pipeline) Update(ctx context.Context, edit func(*spec.Spec) error) (updated *Pipeline, err error) {
	err = p.change(ctx, func(s *State) error {
		next, err := s.Propose(edit)
		if err == nil {
			err = s.update(next)
			updated = p.registry.handle(*s)
		}
		return err
	})
	return updated, err
}

func (s *State) update(next spec.Spec) error {
	revises, number := s.Latest().Revises(next), s.Revision+1
	if s.Barrier != nil {
		number = max(number, s.Barrier.Revision+1)
	} else if revises {
		s.raise(0)
	}
	if s.Barrier != nil {
		next.Require(spec.Barriers)
	}
	// A revision alone restarts no loop before its barrier is reached.
	pending := s.Spec.Revises(next)
	if !revises || !pending || s.Halt != nil {
		s.Spec, s.Revision, s.Halt = s.Spec.TunedAs(next), number, nil
	}
	if !pending {
		s.Spec = next
	}
	b := s.Barrier
	if b == nil {
		return nil
	}
	if b.Next = nil; pending {
		b.Next = &next
	}
	if revises {
		b.Revision = number
	}
	if b.Reached || b.Rewrite != 0 && revises {
		return s.reach()
	}
	return nil
}

// revise puts the barrier's spec in force.
func (s *State) revise() error {
	history, next := s.History(), s.Latest()
	latest := &history[len(history)-1]
	latest.Pending, latest.Time = false, time.Now().UTC()
	s.Revisions = history[max(0, len(history)-revisionsKept):]
	if err := s.reviseColumns(next); err != nil {
		return err
	}
	s.Spec, s.Revision, s.Barrier.Next = next, max(s.Revision+1, latest.Number), nil
	return nil
}
