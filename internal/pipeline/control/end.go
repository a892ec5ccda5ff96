package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// End says that there is no more input. Bundles is the number that an external
// pipeline has, and 0 for any other. Ending again changes nothing.
func (p *Pipeline) End(ctx context.Context, bundles int64) error {
	err := p.change(ctx, func(s *State) error {
		if s.Phase == Open {
			s.Phase, s.Bundles = Ending, bundles
		} else if s.Bundles != bundles {
			return spec.Errorf("pipeline %s has ended with %d bundles, not %d", p.Spec.Name, s.Bundles, bundles)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return p.FinishEnd(ctx)
}

// FinishEnd completes an end that has begun, and otherwise does nothing.
func (p *Pipeline) FinishEnd(ctx context.Context) (err error) {
	if p.State().Phase != Ending {
		return nil
	}
	if p.Spec.OwnsSource() {
		if err := p.closeSource(ctx); err != nil {
			return err
		}
	}
	last, err := p.SourceLast(ctx)
	if err != nil {
		return err
	}
	return p.change(ctx, func(s *State) error {
		if s.Phase == Ending {
			s.Phase, s.Last = Ended, last
		}
		return nil
	})
}

// closeSource makes sure that each event is either refused or before the end.
// Taking the subjects off is not enough, since the server may have queued some:
// the size limit refuses those that it has not begun to store, and an empty
// marker goes through the same queue behind the others.
func (p *Pipeline) closeSource(ctx context.Context) error {
	info, err := p.In().Info(ctx)
	if err != nil {
		return err
	}
	info.Config.Subjects, info.Config.MaxMsgSize = []string{p.endSubject()}, 1
	if err := p.registry.updateStream(ctx, info.Config); err != nil {
		return err
	}
	return streams.Retry(ctx, "marking the end of stream "+info.Config.Name, func(ctx context.Context) error {
		_, err := p.registry.js.PublishMsg(ctx, &nats.Msg{Subject: p.endSubject()})
		return err
	})
}

// SourceLast returns the source's last sequence: final once the pipeline has
// ended, and until then what the stream holds now.
func (p *Pipeline) SourceLast(ctx context.Context) (uint64, error) {
	if state := p.State(); state.Ended() || p.Spec.External {
		return state.Last, nil
	}
	info, err := p.source().Info(ctx)
	if err != nil {
		return 0, err
	}
	if !p.Source.Created.IsZero() && !info.Created.Equal(p.Source.Created) {
		return 0, &streams.LostError{Stream: p.Source.Stream, Detail: "it was deleted and made again"}
	}
	if slices.Contains(info.Config.Subjects, p.endSubject()) {
		// An interrupted end leaves several markers. The first is the end.
		marker, err := p.In().Next(ctx, p.endSubject(), 1)
		if err != nil {
			return 0, err
		} else if marker != nil {
			return marker.Seq, nil
		}
	}
	return info.State.LastSeq, nil
}

// Delete removes the pipeline and its streams, and leaves its files alone.
func (p *Pipeline) Delete(ctx context.Context) error {
	setPhase := func(next State) error {
		_, err := p.registry.change(ctx, p.Spec.Name, func(s *State) error {
			if s.ID == p.ID {
				*s = next
			}
			return nil
		})
		return err
	}
	// A full server stores no intent, and deleting is what makes room.
	if err := setPhase(State{ID: p.ID, Spec: p.Spec, Phase: Deleting}); err != nil && !streams.Full(err) {
		return err
	}
	for _, config := range p.streamConfigs() {
		err := streams.Retry(ctx, "deleting stream "+config.Name, func(ctx context.Context) error {
			return p.registry.js.DeleteStream(ctx, config.Name)
		})
		if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
	}
	if err := p.progress().PurgeAll(ctx, p.progress().Subject("*")); err != nil {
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
