package crashtest

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

// restored exports between its inputs, and restores that as a pipeline that gets no input.
func restored() shape {
	s := keyedSpec()
	s.Handler, s.Aggregate = "", oracle.Aggregate
	const first = 12
	return shape{name: "restored", specs: []spec.Spec{s}, inputs: []int{first, 4}, onDisk: func(ctx context.Context, p *control.Pipeline, dir string) error {
		if _, err := p.Registry().Get(ctx, "copy"); !errors.Is(err, control.ErrNotFound) {
			return err
		}
		if err := run.Wait(ctx, p); err != nil {
			return err
		}
		file, err := run.Host{}.OpenFile(ctx, filepath.Join(dir, "events.state"))
		if err != nil {
			return err
		}
		if _, err := run.Export(ctx, p, file); err != nil {
			return err
		}
		from, err := run.ReadExport(ctx, file)
		if err != nil {
			return err
		}
		s, err := from.Edited(func(s *spec.Spec) error { s.Name, s.KeyGroups = "copy", 3; return nil })
		if err == nil {
			_, err = from.Create(ctx, p.Registry(), s, nil, false)
		}
		return err
	}, check: func(w *world, p *control.Pipeline) error {
		// What the copy must have is what a pipeline has that got the first input alone.
		clean := newWorld(w.t, shape{specs: []spec.Spec{s}, inputs: []int{first}})
		process := clean.newProcess("clean", faults.Silence).serve().feed()
		clean.awaitDone()
		process.stop()
		if got, want := w.stateOf("copy"), clean.stateOf("events"); len(want) == 0 || !slices.Equal(got, want) {
			return fmt.Errorf("the restored state is %q, want %q", got, want)
		}
		return w.checkKeyed(p)
	}}
}

func (w *world) stateOf(name string) (lines []string) {
	for entry, err := range worker.State(w.t.Context(), w.pipeline(name)) {
		w.must(err)
		lines = append(lines, string(entry.AppendJSON(nil)))
	}
	return lines
}
