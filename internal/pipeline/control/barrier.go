package control

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// nextLook is the pause between two looks at the stages' progress: a small part of
// the wait so far. Not every service may subscribe to their reports.
func nextLook(since time.Time) time.Duration {
	return min(max(time.Since(since)/16, 10*time.Millisecond), time.Second)
}

// Barrier stops every stage at one source sequence, so that something can change
// between that sequence and the next. Each step is stored before the next begins,
// and any service goes on from the last:
//
//  1. The barrier is raised. A loop that takes a log from now on finds it.
//  2. Each stage's logs are taken from their owners, and Frozen says how far they reach.
//  3. It is Placed where no stage is past it, and the stages commit up to there.
//  4. It is Reached: Next becomes the spec and, unless it is a pause, it is lifted.
type Barrier struct {
	// Number counts a pipeline's barriers from 1.
	Number int              `json:"number"`
	Frozen map[Stage]uint64 `json:"frozen,omitempty"`
	Placed bool             `json:"placed,omitempty"`
	// Through is the last sequence before the barrier. Until that is Placed, it can rise.
	Through uint64 `json:"through"`
	Reached bool   `json:"reached,omitempty"`
	// Outputs is Through for a files stage that reads the outputs. It is set when the keyed stage has stopped.
	Outputs *uint64 `json:"outputs,omitempty"`

	// Replays is how far the stages take their logs of replays before it. The rest wait.
	Replays Replays `json:"replays,omitzero"`

	// Pause keeps the barrier standing until a resume.
	Pause bool `json:"pause,omitempty"`
	// Next is the spec that holds after the barrier, and Revision its number.
	Next     *spec.Spec `json:"next,omitempty"`
	Revision int        `json:"revision,omitempty"`
	// Rewrite is the generation in which the keyed state is being written for Next, once the stages have stopped.
	Rewrite int `json:"rewrite,omitempty"`
	// Holder keeps the barrier from being reached Until a time: see Hold.
	Holder string    `json:"holder,omitempty"`
	Until  time.Time `json:"until,omitzero"`
	// End is the source's last sequence, if the pipeline was ended while the barrier stood.
	End *uint64 `json:"end,omitempty"`
}

// Paused reports whether every stage has stopped at a barrier, until a resume.
func (s State) Paused() bool { return s.Barrier != nil && s.Barrier.Reached }

// End returns the source's last sequence once that is fixed, even if a barrier
// still keeps it from the stages.
func (s State) End() (last uint64, known bool) {
	if s.Barrier != nil && s.Barrier.End != nil {
		return *s.Barrier.End, true
	}
	return s.Last, s.Ended()
}

// raise begins a barrier at or after a sequence.
func (s *State) raise(through uint64) {
	s.Spec.Require(spec.Barriers)
	s.Barriers++
	s.Barrier = &Barrier{Number: s.Barriers, Through: max(through, s.Source.First-1), Replays: s.Replays}
}

// reach makes the change for which every stage has stopped.
func (s *State) reach() error {
	if s.beginRewrite() {
		return nil
	}
	return s.cross()
}

func (s *State) cross() error {
	b := s.Barrier
	if b.Reached = true; b.Next != nil {
		if err := s.revise(); err != nil {
			return err
		}
	}
	if b.Pause {
		return nil
	}
	if s.Barrier = nil; b.End != nil {
		s.Phase, s.Last = Ended, *b.End
	}
	return nil
}

// Freeze takes a stage's logs from their owners, and returns the furthest source
// sequence that any of them covers. It may be repeated, or come late.
type Freeze func(ctx context.Context, p *Pipeline, barrier int) (uint64, error)

// Place does a stage's part in placing the barrier, if that is still to be done.
func (p *Pipeline) Place(ctx context.Context, stage Stage, freeze Freeze) error {
	state, err := p.Refresh(ctx)
	if err != nil || !state.Barrier.Awaits(stage) {
		return err
	}
	number := state.Barrier.Number
	if stage == Keyed {
		p = p.At(state) // an older handle may name the logs of another generation
	}
	reach, err := freeze(ctx, p, number)
	if err == nil && p.For(stage).Spec.Dedupe != "" {
		// Its verdicts are ahead of the stages, and depend on the shaping.
		var judged streams.Position
		judged, err = p.Dedupe().Log(p.Seen()).Claim(ctx, "barrier")
		reach = max(reach, judged.Seq)
	}
	if err != nil {
		return fmt.Errorf("stopping the %s stage: %w", stage, err)
	}
	return p.change(ctx, func(s *State) error {
		b := s.Barrier
		if !b.Awaits(stage) || b.Number != number {
			return nil
		}
		if b.Frozen == nil {
			b.Frozen = map[Stage]uint64{}
		}
		if b.Frozen[stage] = reach; stage != Files || !s.Spec.WritesOutputs() {
			b.Through = max(b.Through, reach)
		}
		if b.Placed = len(b.Frozen) == len(stagesOf(&s.Spec)); b.Placed {
			s.Flush = max(s.Flush, b.Through)
		}
		return nil
	})
}

// Awaits reports whether b is a barrier for which the stage has yet to be frozen.
func (b *Barrier) Awaits(stage Stage) bool {
	if b == nil {
		return false
	}
	_, frozen := b.Frozen[stage]
	return !frozen
}

// Cross returns once no stage is on its way to a barrier, and takes the last step
// when all are there. It fails at once on a halt.
func (p *Pipeline) Cross(ctx context.Context) error {
	for start := time.Now(); ; {
		changed := p.Changed()
		switch state := p.State(); {
		case state.Gone():
			return fmt.Errorf("%w: %s was deleted", ErrNotFound, p.Spec.Name)
		case state.Barrier == nil || state.Barrier.Reached:
			return nil
		case state.Halt != nil:
			return fmt.Errorf("pipeline %s is halted: %s", p.Spec.Name, state.Halt.Reason)
		case state.Barrier.Placed && state.Barrier.Rewrite == 0:
			if err := p.tryCrossing(ctx, state.Barrier); err != nil {
				return err
			}
		}
		select {
		case <-time.After(nextLook(start)):
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *Pipeline) tryCrossing(ctx context.Context, b *Barrier) error {
	if b.held() {
		return nil
	}
	if p.Spec.WritesOutputs() && b.Outputs == nil {
		return p.placeOutputs(ctx, b)
	}
	for _, stage := range p.Stages() {
		progress, err := p.Progress(ctx, stage)
		if err != nil || !p.stoppedAt(b, stage, progress) {
			return err
		}
	}
	return p.change(ctx, func(s *State) error {
		if s.Barrier == nil || s.Barrier.Number != b.Number || s.Barrier.Rewrite != 0 || s.Barrier.held() || s.Barrier.Reached {
			return nil
		}
		return s.reach()
	})
}

// stoppedAt reports whether a stage has committed all that comes before a barrier.
func (p *Pipeline) stoppedAt(b *Barrier, stage Stage, progress Progress) bool {
	if stage == Files {
		return progress.Barrier == b.Number
	}
	return (progress.Through >= b.Through || b.Through < p.Source.First) && progress.Settled >= b.Replays.Keyed.Settled
}

// Pause raises a barrier that stands until Resume, after all that the source holds
// now. It reports false, and does nothing, while a barrier that is no pause stands.
func (p *Pipeline) Pause(ctx context.Context) (pausing bool, err error) {
	if p.Spec.External {
		return false, spec.Errorf("pipeline %s is --external, and has no source to pause; stop its writers instead", p.Spec.Name)
	}
	last, err := p.Source.Last(ctx)
	if err != nil {
		return false, err
	}
	err = p.change(ctx, func(s *State) error {
		if s.Barrier == nil && s.Phase != Open {
			return spec.Errorf("pipeline %[1]s has ended, and stops by itself; `millrace wait %[1]s` returns when it has", p.Spec.Name)
		} else if s.Barrier == nil {
			s.raise(last)
			s.Barrier.Pause = true
		}
		pausing = s.Barrier.Pause
		return nil
	})
	return pausing, err
}

// Resume lifts a pause, or calls off one that is under way.
func (p *Pipeline) Resume(ctx context.Context) error {
	return p.change(ctx, func(s *State) error {
		if s.Barrier == nil {
			return nil
		}
		if s.Barrier.Pause = false; s.Barrier.Reached {
			return s.reach()
		}
		return nil
	})
}
