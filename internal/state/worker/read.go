package worker

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/engine"
)

// State yields every key's committed state, sorted by key. Like the other
// functions of this file it needs no worker and no handler, and disturbs none.
func State(ctx context.Context, p *control.Pipeline) iter.Seq2[engine.Entry, error] {
	return StateFrom(ctx, p, "")
}

// StateOf returns one key's committed state, and whether it has any. It reads
// only that key's group.
func StateOf(ctx context.Context, p *control.Pipeline, key string) (engine.Entry, bool, error) {
	p = p.At(p.State())
	e, err := newReader(p)
	if err != nil {
		return engine.Entry{}, false, err
	}
	parsed, index, err := parseKey(key, p.Spec.Scheme())
	if err != nil {
		return engine.Entry{}, false, err
	}
	groups, err := load(ctx, p, e, []int{index})
	if err != nil {
		return engine.Entry{}, false, err
	}
	return groups[0].Get(parsed)
}

// Top returns the n keys whose first aggregate is greatest, the greatest first.
// A handler's states have no order, so of those it returns the first n by key.
func Top(ctx context.Context, p *control.Pipeline, n int) ([]engine.Entry, error) {
	groups, err := loadAll(ctx, p.At(p.State()))
	if err != nil {
		return nil, err
	}
	return engine.Top(groups, n)
}

func newReader(p *control.Pipeline) (*engine.Engine, error) {
	if !p.Spec.HasKeyed() {
		return nil, spec.Errorf("pipeline %s keeps no state: it has neither --aggregate nor --handler", p.Spec.Name)
	}
	return engine.NewReader(engine.ConfigOf(&p.Spec))
}

func load(ctx context.Context, p *control.Pipeline, e *engine.Engine, indexes []int) ([]*engine.Group, error) {
	replayed, err := replay(ctx, p, e, indexes, stateLogs(p, indexes))
	if errors.Is(checkGeneration(ctx, p), control.ErrSuperseded) {
		return nil, fmt.Errorf("the state was rewritten while it was being read; give the command again: %w", control.ErrSuperseded)
	} else if err != nil {
		return nil, fmt.Errorf("reading the keyed state: %w", err)
	}
	groups := make([]*engine.Group, len(replayed))
	for i, r := range replayed {
		groups[i] = r.state
	}
	return groups, nil
}

func loadAll(ctx context.Context, p *control.Pipeline) ([]*engine.Group, error) {
	e, err := newReader(p)
	if err != nil {
		return nil, err
	}
	indexes := make([]int, p.Spec.KeyGroups)
	for i := range indexes {
		indexes[i] = i
	}
	return load(ctx, p, e, indexes)
}
