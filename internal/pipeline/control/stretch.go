package control

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"
)

// helpAfter is how long a service leaves a barrier's next step to the command that raised it.
const helpAfter = time.Second

// ErrSuperseded stops a loop that a barrier has made out of date. Its successor starts by itself.
var ErrSuperseded = errors.New("the pipeline has been revised or paused")

// A stretch is the time between two steps of barriers.
type stretch struct {
	barriers         int
	standing, placed bool
	rewrite          int
}

func (s State) stretch() stretch {
	if b := s.Barrier; b != nil {
		return stretch{s.Barriers, true, b.Placed, b.Rewrite}
	}
	return stretch{barriers: s.Barriers}
}

// Check returns ErrSuperseded if the handle may not work on a pipeline in this state.
func (p *Pipeline) Check(s State) error {
	if !s.Gone() && (s.InForce() != p.InForce || p.within != nil && *p.within != s.stretch()) {
		return ErrSuperseded
	}
	return nil
}

// Confirm is Check on the leader's state. A loop calls it after it has claimed its
// logs: then a barrier either is seen here, or takes those logs from it.
func (p *Pipeline) Confirm(ctx context.Context) error {
	state, err := p.Refresh(ctx)
	if err != nil {
		return err
	}
	return p.Check(state)
}

// Between runs a loop of the keyed stage, afresh for each stretch between barriers'
// steps, on a handle whose source goes no further than a barrier that stands. With
// a freeze, it also places a barrier that its command has left unplaced.
func (p *Pipeline) Between(ctx context.Context, freeze Freeze, loop func(context.Context, *Pipeline) error) error {
	return p.BetweenOr(ctx, freeze, loop, nil)
}

// BetweenOr is Between for a loop that can also rewrite the keyed state, while a barrier waits for that.
func (p *Pipeline) BetweenOr(ctx context.Context, freeze Freeze, loop, rewrite func(context.Context, *Pipeline) error) error {
	for ctx.Err() == nil {
		changed := p.Changed()
		state := p.State()
		if err := p.Check(state); err != nil {
			return err
		}
		due := loop
		if state.stretch().rewrite != 0 {
			due = rewrite
		}
		if b := state.Barrier; due != nil && (b == nil || b.Placed && !b.Reached) {
			if over, err := p.runWithin(ctx, state, due); !over {
				return err
			}
			continue
		}
		var help <-chan time.Time
		if freeze != nil && state.Barrier.Awaits(Keyed) {
			help = time.After(helpAfter)
		}
		select {
		case <-help:
			if err := p.Place(ctx, Keyed, freeze); err != nil {
				return err
			}
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// runWithin runs a loop until the state's stretch is over, or it returns by itself.
func (p *Pipeline) runWithin(ctx context.Context, state State, loop func(context.Context, *Pipeline) error) (over bool, err error) {
	q := new(*p)
	if q.within = new(state.stretch()); state.Barrier != nil {
		q.Source = p.Source.Until(state.Barrier.Through)
	}
	running, cancel := context.WithCancel(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		defer cancel()
		for changed := q.Changed(); q.Check(q.State()) == nil; changed = q.Changed() {
			select {
			case <-changed:
			case <-running.Done():
				return
			}
		}
	}()
	err = loop(running, q)
	cancel()
	<-watched
	if errors.Is(err, ErrSuperseded) {
		_, _ = p.Refresh(ctx) // the loop may have heard of it first
	}
	return q.Check(q.State()) != nil, err
}

// Tend does, until ctx ends, what a pipeline needs of any one service: it takes
// the last step of each barrier, and ends the pipeline at its --stop.
func (p *Pipeline) Tend(ctx context.Context) {
	for ctx.Err() == nil {
		changed, again := p.Changed(), (<-chan time.Time)(nil)
		var err error
		if state := p.State(); state.Barrier != nil && !state.Paused() {
			err = p.Cross(ctx)
		} else if p.Spec.Stop != "" {
			err = p.endAtStop(ctx)
		}
		if err != nil && ctx.Err() == nil && p.State().Halt == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Str("pipeline", p.Spec.Name).Msg("trying again")
			again = time.After(helpAfter)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}
