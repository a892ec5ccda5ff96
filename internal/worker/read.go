package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/control"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/exchange"
	"github.com/millrace/millrace/internal/keying"
	"github.com/millrace/millrace/internal/limit"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/keyed"
)

// State yields every key's committed state, sorted by key. Like the other
// functions of this file it needs no worker and no handler, and disturbs none.
func State(ctx context.Context, p *control.Pipeline) iter.Seq2[engine.Entry, error] {
	return func(yield func(engine.Entry, error) bool) {
		groups, err := loadAll(ctx, p)
		if err != nil {
			yield(engine.Entry{}, err)
			return
		}
		engine.List(groups)(yield)
	}
}

// StateOf returns one key's committed state, and whether it has any. It reads
// only that key's group.
func StateOf(ctx context.Context, p *control.Pipeline, key string) (engine.Entry, bool, error) {
	e, err := newReader(p)
	if err != nil {
		return engine.Entry{}, false, err
	}
	scheme := engine.ConfigOf(&p.Spec, keyed.Definition{}).Scheme
	parsed, index, err := keying.Parse(key, scheme)
	if err != nil {
		return engine.Entry{}, false, &spec.Error{Err: err}
	}
	g, err := load(ctx, p, e, index)
	if err != nil {
		return engine.Entry{}, false, err
	}
	return g.Get(parsed)
}

// DeadLetters yields the keyed stage's dead letters in the order in which they were stored.
func DeadLetters(ctx context.Context, p *control.Pipeline) iter.Seq2[record.DeadLetter, error] {
	return func(yield func(record.DeadLetter, error) bool) {
		if !p.Spec.HasKeyed() {
			return
		}
		err := exchange.NewDeadLetterReader(p).Read(ctx, func(letters []record.DeadLetter) bool {
			return !slices.ContainsFunc(letters, func(letter record.DeadLetter) bool { return !yield(letter, nil) })
		})
		if err != nil {
			yield(record.DeadLetter{}, err)
		}
	}
}

// Top returns the n keys whose first aggregate is greatest, the greatest first.
// A handler's states have no order, so of those it returns the first n by key.
func Top(ctx context.Context, p *control.Pipeline, n int) ([]engine.Entry, error) {
	type ranked struct {
		engine.Entry
		rank float64
	}
	var top []ranked
	for entry, err := range State(ctx, p) {
		if err != nil {
			return nil, err
		}
		r := ranked{Entry: entry}
		if p.Spec.Aggregate != "" {
			r.rank = firstNumber(entry.State)
		} else if len(top) == n {
			break
		}
		at := len(top)
		for at > 0 && cmp.Less(top[at-1].rank, r.rank) {
			at--
		}
		if at < n {
			top = slices.Insert(top[:min(len(top), n-1)], at, r)
		}
	}
	entries := make([]engine.Entry, len(top))
	for i, r := range top {
		entries[i] = r.Entry
	}
	return entries, nil
}

// firstNumber returns the value of an object's first member, or NaN, which
// cmp.Less puts before all numbers, if that is none.
func firstNumber(object []byte) float64 {
	for _, value := range record.Members(object) {
		if n, err := strconv.ParseFloat(string(value.Raw), 64); !errors.Is(err, strconv.ErrSyntax) {
			return n
		}
		break
	}
	return math.NaN()
}

func newReader(p *control.Pipeline) (*engine.Engine, error) {
	if !p.Spec.HasKeyed() {
		return nil, spec.Errorf("pipeline %s keeps no state: it has neither --aggregate nor --handler", p.Spec.Name)
	}
	return engine.NewReader(engine.ConfigOf(&p.Spec, keyed.Definition{}))
}

func load(ctx context.Context, p *control.Pipeline, e *engine.Engine, index int) (*engine.Group, error) {
	g := e.NewGroup(index)
	if _, _, err := newLedger(p, index, "").replay(ctx, g); err != nil {
		return nil, fmt.Errorf("reading the state of key group %d: %w", index, err)
	}
	return g, nil
}

func loadAll(ctx context.Context, p *control.Pipeline) ([]*engine.Group, error) {
	e, err := newReader(p)
	if err != nil {
		return nil, err
	}
	groups := make([]*engine.Group, p.Spec.KeyGroups)
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(limit.RecoveriesAtOnce)
	for index := range groups {
		loads.Go(func() (err error) {
			groups[index], err = load(ctx, p, e, index)
			return err
		})
	}
	return groups, loads.Wait()
}
