package control

import (
	"context"
	"time"
)

// StopsAt returns the last sequence before --stop, once that is stored.
func (c *cell) StopsAt() (last uint64, known bool) {
	if stop := c.State().Source.Stop; stop != nil {
		return *stop, true
	}
	return 0, false
}

// endAtStop ends a pipeline once its stages have come to its --stop. Until then it
// is open, so that a long backfill can be paused and revised. It returns early for
// a barrier.
func (p *Pipeline) endAtStop(ctx context.Context) error {
	for start := time.Now(); ; {
		changed := p.Changed()
		if state := p.State(); state.Phase != Open || state.Barrier != nil {
			return nil
		}
		if there, err := p.atStop(ctx); err != nil {
			return err
		} else if there {
			return p.End(ctx, 0)
		}
		select {
		case <-time.After(nextLook(start)):
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *Pipeline) atStop(ctx context.Context) (bool, error) {
	last, stopped, err := p.Source.Stopped(ctx)
	if !stopped {
		return false, err
	}
	err = p.change(ctx, func(s *State) error {
		if s.Source.Stop == nil {
			s.Source.Stop = &last
		}
		// A batch is cut by size alone, and at its end.
		if last = *s.Source.Stop; !s.Spec.Batch {
			s.Flush = max(s.Flush, last)
		}
		return nil
	})
	if err != nil || p.Spec.Batch || last < p.Source.First {
		return err == nil, err
	}
	through, _, err := p.Reached(ctx)
	return err == nil && through >= last, err
}
