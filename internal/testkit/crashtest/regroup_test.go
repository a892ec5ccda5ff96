package crashtest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/keyed"
)

// regrouped goes from 2 key groups to 3 and then to 1, each somewhere in or around an input.
func regrouped() shape {
	return shape{name: "regrouped", specs: []spec.Spec{keyedSpec()}, inputs: []int{12, 12, 6}, between: func(ctx context.Context, p *control.Pipeline, input int) error {
		state, err := p.Refresh(ctx)
		if err != nil || len(state.History()) > input+1 {
			return err // the services finish what an earlier command began
		}
		if err := p.Cross(ctx); err != nil {
			return err
		}
		_, err = run.Update(ctx, p, func(s *spec.Spec) error { s.KeyGroups = []int{3, 1}[input]; return nil })
		return err
	}, check: func(w *world, p *control.Pipeline) error {
		if p.Spec.KeyGroups != 1 || p.Generation < 2 {
			return fmt.Errorf("generation %d has %d key groups", p.Generation, p.Spec.KeyGroups)
		}
		return w.checkKeyed(p)
	}}
}

// setKeys sets one key of its own and erases another, while the workers commit in their groups.
func setKeys() shape {
	host := run.Host{Handlers: []keyed.Definition{tallyHandler()}}
	return shape{name: "set", specs: []spec.Spec{keyedSpec()}, inputs: []int{10, 6}, between: func(ctx context.Context, p *control.Pipeline, _ int) error {
		_, _, kept := host.Set(ctx, p, "kept", []byte("{}"), true)
		_, _, set := host.Set(ctx, p, "erased", []byte("{}"), true)
		_, _, erased := host.Set(ctx, p, "erased", nil, true)
		return errors.Join(kept, set, erased)
	}, check: func(w *world, p *control.Pipeline) error {
		var keys []string
		for _, key := range []string{"kept", "erased"} {
			if _, found, err := worker.StateOf(w.t.Context(), p, key); err != nil {
				return err
			} else if found {
				keys = append(keys, key)
			}
		}
		// A process that slept may have made its own sets last, and have been stopped between them.
		if !slices.Contains(keys, "kept") {
			return fmt.Errorf("of the mended keys, there are %q", keys)
		}
		for _, key := range keys {
			if _, _, err := host.Set(w.t.Context(), p, key, nil, true); err != nil {
				return err
			}
		}
		return w.checkKeyed(p)
	}}
}
