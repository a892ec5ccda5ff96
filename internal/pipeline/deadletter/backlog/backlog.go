// Package backlog lists, replays and discards the dead letters of both stages. The files
// stage has its letters in the target, and the keyed stage in NATS. Those that are pending
// are the letters less the stage's log of replays, and less what the target has as settled.
//
// Nothing here needs a running service, and all of it can be stopped, repeated, or run
// beside itself.
package backlog

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/deadletter/replay"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/objstore"
)

// ErrUnknown means that no letter has an ID that was asked for.
var ErrUnknown = errors.New("no dead letter has the ID")

// A Backlog is the letters that a filter takes. It serves one call.
type Backlog struct {
	p      *control.Pipeline // nil for a target alone
	filter deadletter.Filter
	stages []*stage
	store  objstore.Store
	room   int // for mends
}

type stage struct {
	name   control.Stage
	log    *replay.Log // nil for a target alone
	keeper deadletter.Keeper
}

// Stages returns those of a pipeline's stages whose letters a filter can take.
func Stages(p *control.Pipeline, f deadletter.Filter) ([]control.Stage, error) {
	switch only := control.Stage(f.Stage); {
	case only == "":
		return p.Stages(), nil
	case slices.Contains(p.Stages(), only):
		return []control.Stage{only}, nil
	}
	return nil, spec.Errorf("--stage %q: pipeline %s has %v", f.Stage, p.Spec.Name, p.Stages())
}

// Open returns a pipeline's letters. The store is its target, if Stages has the files stage.
func Open(ctx context.Context, p *control.Pipeline, store objstore.Store, f deadletter.Filter) (*Backlog, error) {
	names, err := Stages(p, f)
	if err != nil {
		return nil, err
	}
	b := &Backlog{p: p, filter: f, store: store, room: mendBytes}
	for _, name := range names {
		log, err := replay.Open(ctx, p, name)
		if err != nil {
			return nil, err
		}
		b.stages = append(b.stages, &stage{name, log, p.Spec.Letters(string(name))})
	}
	return b, nil
}

// OfTarget returns the letters in a target, only to be listed.
func OfTarget(ctx context.Context, store objstore.Store, f deadletter.Filter) (*Backlog, error) {
	if f.Stage != "" && f.Stage != deadletter.Files {
		return nil, spec.Errorf("--stage %q: a target has only the files stage's letters; give the pipeline's name for the others", f.Stage)
	}
	if _, err := target.ReadOwner(ctx, store); errors.Is(err, objstore.ErrNotFound) {
		if sum, err := target.Summarize(ctx, store); err == nil && sum.Commits == 0 {
			return nil, target.ErrNoOutput
		}
	}
	return &Backlog{filter: f, store: store, stages: []*stage{{name: control.Files}}}, nil
}

// errStopped ends a walk that its caller has had enough of.
var errStopped = errors.New("stopped")

// Letters yields the letters, those of the files stage first. An error is its last element.
func (b *Backlog) Letters(ctx context.Context) iter.Seq2[*deadletter.Letter, error] {
	return func(yield func(*deadletter.Letter, error) bool) {
		err := b.each(ctx, false, func(_ *stage, l *deadletter.Letter) error {
			if !yield(l, nil) {
				return errStopped
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStopped) {
			yield(nil, err)
		}
	}
}

// each visits the letters that the filter takes, and then fails if it names an ID that none has.
func (b *Backlog) each(ctx context.Context, settling bool, visit func(*stage, *deadletter.Letter) error) error {
	unknown := slices.DeleteFunc(slices.Clone(b.filter.IDs), b.settled)
	err := b.walk(ctx, settling, func(s *stage, l *deadletter.Letter) error {
		if unknown = slices.DeleteFunc(unknown, func(id string) bool { return id == l.ID }); b.filter.Matches(l) {
			return visit(s, l)
		}
		return nil
	})
	if err == nil && len(unknown) > 0 {
		return fmt.Errorf("%w %s", ErrUnknown, strings.Join(unknown, ", "))
	}
	return err
}

// settled reports whether a log has the ID, whose letter may have been freed.
func (b *Backlog) settled(id string) bool {
	return slices.ContainsFunc(b.stages, func(s *stage) bool { return s.log != nil && s.log.Of(id) != "" })
}

// walk visits every letter that each stage has when its turn comes, and flushes what was settled.
func (b *Backlog) walk(ctx context.Context, settling bool, visit func(*stage, *deadletter.Letter) error) error {
	for _, s := range b.stages {
		var letters iter.Seq2[deadletter.Letter, error]
		switch {
		case s.name == control.Keyed:
			letters = wire.DeadLetters(ctx, b.p)
		case settling:
			letters = target.CheckedDeadLetters(ctx, b.store)
		default:
			letters = target.DeadLetters(ctx, b.store)
		}
		for letter, err := range letters {
			if err != nil {
				return err
			}
			if letter.Settled == "" && s.log != nil {
				letter.Settled = s.log.Of(letter.ID)
			}
			if err := visit(s, &letter); err != nil {
				return err
			}
		}
		if settling {
			if err := s.log.Flush(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
