package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"
)

// holdFor is how long a barrier waits for a holder that has fallen silent.
const holdFor = 10 * time.Second

// A Hold keeps the stages at one source sequence while their state is read. It lapses if its
// process dies. The clock decides only when: Confirm finds out whether it has.
type Hold struct {
	// Pipeline is a handle on the revision that is held.
	Pipeline *Pipeline
	id       string
	barrier  int // 0 for a pipeline that has ended
	stop     func()
}

func (b *Barrier) held() bool { return time.Now().Before(b.Until) }

// Hold raises a barrier where the stages are, after any that is on its way. A pipeline that is
// paused or has ended needs none. Place the barrier, and Release the hold.
func (p *Pipeline) Hold(ctx context.Context) (*Hold, error) {
	h := &Hold{id: rand.Text()[:12]}
	for h.Pipeline == nil {
		err := p.change(ctx, func(s *State) error {
			if h.Pipeline, h.barrier = nil, 0; s.Barrier == nil && s.Phase == Open {
				s.raise(0)
				s.Barrier.Holder, s.Barrier.Until = h.id, time.Now().Add(holdFor).UTC()
			}
			if b := s.Barrier; b != nil && (b.Holder == h.id || b.Reached) {
				h.Pipeline, h.barrier = p.registry.handle(*s), b.Number
			} else if s.Ended() {
				h.Pipeline = p.registry.handle(*s)
			}
			return nil
		})
		if err == nil && h.Pipeline == nil {
			err = errors.Join(p.FinishEnd(ctx), p.Cross(ctx))
		}
		if err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	h.stop = func() { cancel(); renewing.Wait() }
	renewing.Go(func() {
		for {
			select {
			case <-time.After(holdFor / 5):
				_ = h.until(ctx, time.Now().Add(holdFor).UTC()) // Confirm finds out if it mattered
			case <-ctx.Done():
				return
			}
		}
	})
	return h, nil
}

func (h *Hold) until(ctx context.Context, t time.Time) error {
	return h.Pipeline.change(ctx, func(s *State) error {
		if s.Barrier != nil && s.Barrier.Holder == h.id {
			s.Barrier.Until = t
		}
		return nil
	})
}

// Await returns the sequence once the keyed stage has committed all up to it.
func (h *Hold) Await(ctx context.Context) (through uint64, err error) {
	p := h.Pipeline
	for start := time.Now(); ; {
		state, err := h.Confirm(ctx)
		if err != nil {
			return 0, err
		}
		progress, err := p.Progress(ctx, Keyed)
		switch b := state.Barrier; {
		case err != nil:
			return 0, err
		case b == nil && progress.Done:
			return state.Last, nil
		case b != nil && b.Placed && p.stoppedAt(b, Keyed, progress):
			return b.Through, nil
		case state.Halt != nil:
			return 0, fmt.Errorf("pipeline %s is halted, with its key groups at different places in the source: %s", p.Spec.Name, state.Halt.Reason)
		}
		select {
		case <-time.After(nextLook(start)):
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// Confirm asks the leader whether no stage can have gone on since the hold began.
func (h *Hold) Confirm(ctx context.Context) (State, error) {
	state, err := h.Pipeline.Refresh(ctx)
	stands := h.barrier == 0 || state.Barrier != nil && state.Barrier.Number == h.barrier
	if err == nil && (state.Gone() || !stands || state.InForce() != h.Pipeline.InForce) {
		err = fmt.Errorf("pipeline %s went on, or was changed, while its state was being read; give the command again", h.Pipeline.Spec.Name)
	}
	return state, err
}

// Release lets the stages go on. If it fails, they do so a little later.
func (h *Hold) Release(ctx context.Context) {
	h.stop()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), holdFor/5)
	defer cancel()
	if err := h.until(ctx, time.Time{}); err == nil {
		if b := h.Pipeline.State().Barrier; b != nil && b.Holder == h.id && b.Placed {
			_ = h.Pipeline.tryCrossing(ctx, b) // as the services do
		}
	}
}
