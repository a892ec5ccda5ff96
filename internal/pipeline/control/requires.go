package control

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

// UnmetError says that a pipeline requires what this build lacks. The build
// neither serves nor changes that pipeline, and does not halt it.
type UnmetError struct {
	Name  string
	Lacks []spec.Requirement
}

func (e *UnmetError) Error() string {
	return fmt.Sprintf("pipeline %s requires %v, which this build lacks, so it is left to newer builds; upgrade Millrace", e.Name, e.Lacks)
}

// Unmet returns an *UnmetError if this build must leave the pipeline alone. The
// state then holds only its name, ID and phase.
func (s State) Unmet() error {
	if lacks := s.Spec.Beyond(spec.Supported()); len(lacks) > 0 {
		return &UnmetError{s.Spec.Name, lacks}
	}
	return nil
}

// decodeUnmet reads no more than the requirements of a state, since the rest may
// have a form that only the builds which meet them know.
func decodeUnmet(name string, data []byte) (s State, unmet bool) {
	type requiring struct {
		Requires []spec.Requirement `json:"requires"`
	}
	var head struct {
		ID      string    `json:"id"`
		Phase   Phase     `json:"phase"`
		Spec    requiring `json:"spec"`
		Barrier struct {
			Next requiring `json:"next"`
		} `json:"barrier"`
	}
	if json.Unmarshal(data, &head) != nil {
		return s, false
	}
	s = State{ID: head.ID, Phase: head.Phase, Spec: spec.Spec{Name: name, Requires: head.Spec.Requires}}
	for _, r := range head.Barrier.Next.Requires {
		s.Spec.Require(r)
	}
	s.unreadable = s.Unmet()
	return s, s.unreadable != nil
}

// encode gives the state the least version that holds it, so that builds which
// know no requirements serve it for as long as it has none.
func (s *State) encode() ([]byte, error) {
	if s.V = version; len(s.Spec.Requires) > 0 {
		s.V = requiringVersion
	}
	return json.Marshal(s)
}

// Require keeps a stored pipeline from builds that lack r, from now on. Call it
// before storing anything that they would misread. It restarts no loop.
func (c *cell) Require(ctx context.Context, r spec.Requirement) error {
	return c.change(ctx, func(s *State) error {
		s.Spec.Require(r)
		return nil
	})
}
