package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// lifecycle halts, ends and deletes a pipeline. Each step stores its intent
// first, so any process can finish an interrupted one.
type lifecycle struct {
	state    *cell
	spec     *spec.Spec
	revision int
	layout   layout.Layout
	source   *source.Source
}

// End says that there is no more input. Bundles is the number that an external
// pipeline has, and 0 for any other. Ending again changes nothing.
func (l *lifecycle) End(ctx context.Context, bundles int64) error {
	err := l.state.change(ctx, func(s *State) error {
		if s.Phase == Open {
			s.Phase, s.Bundles = Ending, bundles
		} else if s.Bundles != bundles {
			return spec.Errorf("pipeline %s has ended with %d bundles, not %d", l.spec.Name, s.Bundles, bundles)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return l.FinishEnd(ctx)
}

// FinishEnd completes an end that has begun, and otherwise does nothing.
func (l *lifecycle) FinishEnd(ctx context.Context) (err error) {
	state := l.state.State()
	if state.Phase != Ending || state.Barrier != nil && (!state.Barrier.Placed || state.Barrier.End != nil) {
		return nil
	}
	if l.spec.OwnsSource() {
		if err := l.source.Close(ctx); err != nil {
			return err
		}
	}
	last, err := l.source.Last(ctx)
	if err != nil {
		return err
	}
	return l.state.change(ctx, func(s *State) error {
		switch b := s.Barrier; {
		case s.Phase != Ending:
		case b == nil:
			s.Phase, s.Last = Ended, last
		case b.End == nil:
			b.End = &last // the stages hear of it after the barrier
		}
		return nil
	})
}

// Delete removes the pipeline and its streams, and leaves its files alone.
func (l *lifecycle) Delete(ctx context.Context) error {
	setPhase := func(next State) error {
		_, err := l.state.registry.change(ctx, l.spec.Name, func(s *State) error {
			if s.ID == l.state.id {
				*s = next
			}
			return nil
		})
		return err
	}
	// A full server stores no intent, and deleting is what makes room.
	if err := setPhase(State{ID: l.state.id, Spec: *l.spec, Phase: Deleting}); err != nil && !streams.Full(err) {
		return err
	}
	for _, config := range l.layout.StreamConfigs(l.spec) {
		err := streams.Retry(ctx, "deleting stream "+config.Name, func(ctx context.Context) error {
			return l.state.registry.js.DeleteStream(ctx, config.Name)
		})
		if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
	}
	if err := l.layout.ProgressLog().PurgeAll(ctx, l.layout.ProgressLog().Subject("*")); err != nil {
		return err
	}
	// The subject keeps a last message, or a paused create could land again.
	return setPhase(State{Phase: Deleted})
}

// Delete removes the named pipeline, or what is left of an interrupted create or delete.
func (r *Registry) Delete(ctx context.Context, name string) error {
	if err := spec.CheckName(name); err != nil {
		return err
	}
	state, err := r.change(ctx, name, func(*State) error { return nil })
	if err != nil {
		return err
	}
	if state.Phase == Deleted {
		return fmt.Errorf("%w: %s", ErrNotFound, name)
	}
	return r.handle(state).Delete(ctx)
}
