package worker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/keyed"
)

// A Mend is a change of one key that has been checked, as far as it can be without the key's state.
type Mend struct {
	key   string
	value []byte // nil erases
}

// fitSubject takes requests whose body is a state, and answers with that as the handler would store it.
func fitSubject(p *control.Pipeline) string { return "millrace." + p.Spec.Name + ".fit" }

// NewMend checks a key and its new state as JSON, or nil to erase it. A handler's type is asked of
// the given handlers, or else of a running worker.
func NewMend(ctx context.Context, p *control.Pipeline, key string, state []byte, handlers []keyed.Definition) (m Mend, err error) {
	if _, err := newReader(p); err != nil {
		return m, err
	}
	if m.key, _, err = parseKey(key, p.Spec.Scheme()); err != nil || state == nil {
		return m, err
	}
	if !json.Valid(state) || string(bytes.TrimSpace(state)) == "null" {
		return m, spec.Errorf("the state must be one JSON value other than null; --delete erases a key")
	}
	local := &Service{config: Config{Handlers: handlers}}
	var answer wire.Answer
	switch {
	case p.Spec.Handler == "":
		m.value = state
		return m, nil
	case local.Serves(&p.Spec):
		answer, err = local.fit(&p.Spec, state)
	default:
		answer, err = wire.Ask(ctx, p.Conn(), fitSubject(p), state)
	}
	if errors.Is(err, nats.ErrNoResponders) {
		return m, fmt.Errorf("the state must be checked against handler %s: start a worker that has it, or give this command to its binary", p.Spec.Handler)
	} else if errors.Is(err, nats.ErrMaxPayload) {
		return m, spec.Errorf("the state has %d bytes, too many to send to a worker to be checked; give this command to the binary that has handler %s", len(state), p.Spec.Handler)
	} else if err != nil {
		return m, fmt.Errorf("checking the state against handler %s: %w", p.Spec.Handler, err)
	}
	if m.value = handler.Stamp(answer.Version, answer.State); answer.Version > 0 {
		err = p.Require(ctx, spec.StateVersions)
	}
	return m, err
}

func (s *Service) fit(sp *spec.Spec, state []byte) (a wire.Answer, err error) {
	e, err := s.newEngine(sp)
	if err != nil {
		return a, err
	}
	stored, err := e.Fit(state)
	if err != nil {
		return a, &spec.Error{Err: err}
	}
	a.Version, a.State = handler.Unstamp(stored)
	return a, nil
}

func (d *desk) answerFit(_ context.Context, state []byte) ([]byte, error) {
	a, err := d.fit(&d.p.Spec, state)
	return engine.Entry{Key: []byte("null"), State: a.State, Version: a.Version}.AppendJSON(nil), err
}

// Commit makes the change after all that the key's group has committed, and before all else. It
// takes the group as a worker would, and its owner takes it back. It returns the key's entry, and
// whether it has, or had, any state.
func (m Mend) Commit(ctx context.Context, p *control.Pipeline) (entry engine.Entry, found bool, err error) {
	if err := p.Mended(ctx); err != nil { // from now on the workers look for a set that has died
		return entry, false, err
	}
	for {
		state, err := p.Refresh(ctx)
		if err == nil && state.Barrier != nil && state.Barrier.Rewrite != 0 {
			err = p.Cross(ctx)
		}
		if err != nil {
			return entry, false, err
		}
		p = p.At(p.State())
		if entry, found, err = m.commit(ctx, p); errors.Is(err, control.ErrSuperseded) {
			continue
		} else if err != nil {
			return entry, false, err
		}
		_ = p.Mended(ctx) // without this the owner finds out a little later
		if m.value == nil {
			if err := dropOldGenerations(ctx, p); err != nil {
				return entry, found, fmt.Errorf("the key is erased, but the state from before a revision may still hold it; give the command again: %w", err)
			}
		}
		return entry, found, nil
	}
}

func (m Mend) commit(ctx context.Context, p *control.Pipeline) (entry engine.Entry, found bool, err error) {
	e, err := newReader(p)
	if err != nil {
		return entry, false, err
	}
	_, index, _ := parseKey(m.key, p.Spec.Scheme())
	for {
		// The group is read before it is claimed, or a busy owner would have it back first every time.
		var v view
		if err := v.refresh(ctx, p, e, index); err != nil {
			return entry, false, err
		}
		g, err := takeGroup(ctx, p, e, index, &v)
		if errors.Is(err, streams.ErrFenced) {
			continue
		} else if err != nil {
			return entry, false, err
		}
		if g.whole = m.value == nil; g.whole {
			entry, found = engine.Entry{Key: e.KeyJSON(m.key), State: []byte("null")}, g.state.Erase(m.key)
		} else if err := g.state.Set(m.key, m.value); err != nil {
			return entry, false, spec.Errorf("key %q: %w", m.key, err)
		} else if entry, found, err = g.state.Get(m.key); err != nil {
			return entry, false, err
		}
		if landed, err := storeMend(ctx, p, g, v.log); landed || err != nil {
			return entry, found, err
		}
	}
}

// takeGroup claims a group of which a view is loaded.
func takeGroup(ctx context.Context, p *control.Pipeline, e *engine.Engine, index int, v *view) (*group, error) {
	const owner = "set"
	log := stateLogs(p, []int{index})[0]
	if _, err := log.Claim(ctx, owner); err != nil {
		return nil, err
	}
	switch state, err := p.Refresh(ctx); {
	case err != nil:
		return nil, err
	case p.Check(state) != nil || state.Barrier != nil && state.Barrier.Rewrite != 0:
		return nil, control.ErrSuperseded
	}
	if err := v.refresh(ctx, p, e, index); err != nil {
		return nil, err
	}
	return resumeGroup(ctx, newChangelog(p, index, owner, log), v.replayed)
}

// storeMend reports whether the group's change has landed. An append that was fenced may have, with
// its reply lost, and must not be made again after later events: the follower of the log finds out.
func storeMend(ctx context.Context, p *control.Pipeline, g *group, follower *streams.Log) (landed bool, err error) {
	c, err := g.takeChange()
	if err != nil {
		return false, err
	}
	sent, claim := c.entry.Data, g.changelog.log.Seq()
	if store(ctx, p, []*change{c}); c.err == nil {
		return true, nil
	} else if errors.Is(c.err, streams.ErrFenced) {
		done, _ := follower.CatchUp(ctx, func(e streams.Entry) error {
			landed = landed || bytes.Equal(e.Data, sent)
			return nil
		})
		if landed = landed || c.report.Commit != 0; landed && c.entry.Snapshot {
			return true, p.States().Purge(ctx, p.States().Group(g.index), claim) // which the fence has kept it from
		} else if landed || done {
			return landed, nil
		}
	}
	return false, fmt.Errorf("the change may or may not be stored, which `millrace state` shows: %w", c.err)
}
