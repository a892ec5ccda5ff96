package control

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// ConfirmCreating asks the leader whether no service can have seen the pipeline yet. Call it between
// claiming a log and writing its first state: a worker's claim then comes later, and fences that write.
func (p *Pipeline) ConfirmCreating(ctx context.Context) error {
	state, err := p.Refresh(ctx)
	if err == nil && state.Phase != Creating {
		err = fmt.Errorf("another command has made or deleted pipeline %s: %w", p.Spec.Name, streams.ErrFenced)
	}
	return err
}

// Restore notes, in a pipeline that is being made, what came with its state: the number of dead
// letters that stayed behind, and so are not pending here; State.Since; and whether states have versions.
func (p *Pipeline) Restore(ctx context.Context, deadLetters uint64, since map[string]uint64, versioned bool) error {
	return p.change(ctx, func(s *State) error {
		if s.Phase != Creating {
			return nil
		}
		if s.Replays.Keyed, s.Since = (ReplayHead{Settled: deadLetters}), since; deadLetters > 0 {
			s.Spec.Require(spec.Replay)
		}
		if versioned {
			s.Spec.Require(spec.StateVersions)
		}
		return nil
	})
}
