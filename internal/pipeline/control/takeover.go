package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/room"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// Position is where a pipeline goes on after it has taken its target over.
type Position struct {
	Origin source.Origin
	// Through is the last source sequence that the files stage does not read.
	Through uint64
	// Settled is the number of the stage's dead letters that the target has as replayed or discarded.
	Settled uint64
	// Seam says that the sequences from here on are not those of the commits before.
	Seam bool
}

// A Succeed takes the target over for a pipeline that no service runs.
type Succeed func(*Pipeline) (Position, error)

// Ahead reports whether files can have been written under s for which other lacks the settings or the columns.
func (s State) Ahead(other State) bool {
	if s.InForce() != other.InForce() {
		return s.InForce() > other.InForce()
	}
	mine, theirs := cmp.Or(s.Schemas, &Schemas{}), cmp.Or(other.Schemas, &Schemas{})
	return mine.Number > theirs.Number || s.Columns != "" && other.Columns == ""
}

// Continue makes a pipeline that has a new ID, and otherwise the state that a target
// has kept. No service sees it before it has taken that target over. An interrupted
// one is not resumed but replaced, since every takeover finishes the one before.
func (r *Registry) Continue(ctx context.Context, kept State, origin source.Origin, succeed Succeed) (*Pipeline, error) {
	if err := r.CheckAlone(ctx); err != nil {
		return nil, err
	}
	if err := r.ensureShared(ctx, kept.Spec.Replicas); err != nil {
		return nil, err
	}
	room.Of(r.js).Lay(ctx)
	fresh := kept
	fresh.ID, fresh.Created, fresh.Phase = newID(), time.Now().UTC(), Creating
	fresh.Last, fresh.Expired, fresh.Replays, fresh.Outputs = 0, 0, Replays{}, Outputs{}
	fresh.Since, fresh.Restored = nil, ""
	fresh.Source = source.Origin{Stream: origin.Stream, Created: origin.Created, First: 1}
	if fresh.liftBarrier(); fresh.Spec.OwnsSource() {
		fresh.Source.Stream = r.handle(fresh).In().Name()
	}
	for {
		state, err := r.change(ctx, fresh.Spec.Name, func(s *State) error {
			if s.Phase == Deleted {
				*s = fresh
			} else if s.Phase == Creating && s.ID != fresh.ID {
				s.Phase = Deleting
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		switch p := r.handle(state); {
		case state.ID == fresh.ID:
			err := p.finishCreate(ctx, func(p *Pipeline) error {
				at, err := succeed(p)
				if err != nil {
					return err
				}
				return p.change(ctx, func(s *State) error { s.moveTo(at); return nil })
			}, false)
			return r.handle(p.State()), err
		case state.Phase != Deleting:
			return nil, spec.Errorf("another pipeline is named %s; choose another name", fresh.Spec.Name)
		default:
			if err := p.Delete(ctx); err != nil {
				return nil, err
			}
		}
	}
}

// CanRejoin reports whether the files stage's position stands apart from the pipeline's state.
func (p *Pipeline) CanRejoin() bool {
	return !p.ofOutputs && !p.Spec.WritesOutputs() && p.Spec.Dedupe == ""
}

// Rejoin has a halted pipeline take over its own target, which is ahead of what NATS
// holds. The pipeline keeps its ID, and so its own stream and its keyed state.
func (p *Pipeline) Rejoin(ctx context.Context, kept State, succeed Succeed) (*Pipeline, error) {
	// A revision of its own keeps out whoever slept through an earlier try.
	var stopped State
	revision := max(p.Revision, kept.Revision) + 1
	err := p.change(ctx, func(s *State) error {
		if s.Halt == nil || s.Revision != p.Revision && s.Revision != revision {
			return errMoved
		}
		if s.Revision == p.Revision {
			s.catchUp(kept)
		}
		s.Revision = revision
		stopped = *s
		return nil
	})
	if err != nil {
		return nil, err
	}
	q := p.registry.handle(stopped)
	if err := q.remakeStreams(ctx); err != nil {
		return nil, err
	}
	at, err := succeed(q)
	if err != nil {
		return nil, err
	}
	err = q.change(ctx, func(s *State) error {
		if s.Revision == revision && s.Halt != nil {
			s.moveTo(at)
			s.Halt, s.Revision = nil, revision+1
		}
		return nil
	})
	return p.registry.handle(q.State()), err
}

var errMoved = errors.New("another command has changed the pipeline meanwhile")

// catchUp takes from a target's copy the revisions and columns that s has lost.
func (s *State) catchUp(kept State) {
	requires := slices.Concat(s.Spec.Requires, kept.Spec.Requires)
	// An update of the restored pipeline counts revisions too, so their numbers do not tell alone.
	if kept.InForce() > s.InForce() || kept.InForce() == s.InForce() && (kept.Revision > s.Revision || kept.Barriers > s.Barriers) {
		kept.Spec.KeyGroups, kept.Spec.Aggregate = s.Spec.KeyGroups, s.Spec.Aggregate // the form of the state that NATS has
		s.Spec, s.Barrier = kept.Spec, kept.Barrier
	}
	if kept.Ahead(*s) || kept.InForce() == s.InForce() && !s.grewFrom(kept) {
		s.Columns, s.Schemas, s.Revisions = kept.Columns, kept.Schemas, kept.Revisions
	}
	for _, r := range requires {
		s.Spec.Require(r)
	}
	s.Barriers, s.Expands = max(s.Barriers, kept.Barriers), s.Expands || kept.Expands
	s.Grows = s.Grows || kept.Grows
	s.liftBarrier()
}

// liftBarrier ends a pause, and raises a pending revision's barrier anew.
func (s *State) liftBarrier() {
	b := s.Barrier
	if s.Barrier, s.Flush = nil, 0; b != nil && b.Next != nil {
		next := b.Next.TunedAs(s.Spec)
		next.Name, next.Source, next.To, next.Replicas = s.Spec.Name, s.Spec.Source, s.Spec.To, s.Spec.Replicas
		s.Barriers++
		s.Barrier = &Barrier{Number: s.Barriers, Through: b.Through, Next: &next, Revision: b.Revision}
	}
}

func (s *State) moveTo(at Position) {
	if s.Source = at.Origin; s.Ended() {
		s.Last = max(s.Last, at.Through)
	}
	if s.Replays.Files = (ReplayHead{Settled: at.Settled}); s.Barrier == nil {
		return
	}
	s.Barrier = new(*s.Barrier)
	if s.Barrier.Replays = s.Replays; at.Seam {
		s.Barrier.Through = at.Through
	}
}

// CopyAfter returns the Copy of the state that the pipeline will have at a position.
func (p *Pipeline) CopyAfter(ctx context.Context, at Position) (json.RawMessage, error) {
	if err := p.ConfirmStopped(ctx); err != nil {
		return nil, err
	}
	state := p.State()
	state.moveTo(at)
	return state.Copy()
}

// ConfirmStopped asks the leader whether the pipeline is still halted, or not yet open, at the handle's revision.
func (p *Pipeline) ConfirmStopped(ctx context.Context) error {
	state, err := p.Refresh(ctx)
	if err == nil && (state.Gone() || state.Revision != p.Revision || state.Phase != Creating && state.Halt == nil) {
		return errMoved
	}
	return err
}

// remakeStreams makes those of the files stage's streams that are missing. One that keyed state rests on stays missing.
func (p *Pipeline) remakeStreams(ctx context.Context) error {
	names := []string{p.In().Name(), p.Cuts().Name(), p.Results().Name(), p.Committed().Name()}
	if !p.Spec.HasKeyed() {
		names = append(names, p.Meta().Name())
	}
	for _, config := range p.StreamConfigs(&p.Spec) {
		_, err := streams.Bind(p.registry.js, config.Name).Info(ctx)
		switch {
		case !errors.Is(err, jetstream.ErrStreamNotFound):
		case slices.Contains(names, config.Name):
			err = p.registry.createStream(ctx, config)
		default:
			err = spec.Errorf("stream %s is gone, and the keyed state rests on it; %s", config.Name, p.LossRemedy(ctx, Keyed))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Rebase stores the files stage's progress after a takeover, which may be behind the
// last report in the source, but never in bundles.
func (r *reports) Rebase(ctx context.Context, next Progress) error {
	next.V, next.Time = version, time.Now().UTC()
	data, err := json.Marshal(next)
	if err != nil {
		return err
	}
	for fence := r.log.Fence(r.log.Subject(string(Files))); ; {
		m, err := fence.Sync(ctx)
		if err != nil {
			return err
		}
		if stored, err := decodeProgress(m); err == nil && stored.Bundles >= next.Bundles {
			return nil
		}
		if _, err := fence.Append(ctx, streams.Message{Data: data}); !errors.Is(err, streams.ErrFenced) {
			return err
		}
	}
}
