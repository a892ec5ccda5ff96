package run

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/files/writer"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/shuffle"
)

// place gives a barrier that has been raised its sequence. It needs no service.
func place(ctx context.Context, p *control.Pipeline) error {
	freezes := map[control.Stage]control.Freeze{control.Files: writer.Freeze, control.Keyed: shuffle.Freeze}
	var stages errgroup.Group
	for _, stage := range p.Stages() {
		stages.Go(func() error { return p.Place(ctx, stage, freezes[stage]) })
	}
	return stages.Wait()
}

// Pause returns when every stage has committed all that the source holds now, and
// has stopped at one sequence. Until Resume, no loop of the pipeline runs.
func Pause(ctx context.Context, p *control.Pipeline) (through uint64, err error) {
	for {
		if halt := p.State().Halt; halt != nil && !p.State().Paused() {
			return 0, fmt.Errorf("pipeline %s is halted, and so cannot commit what its source holds: %s", p.Spec.Name, halt.Reason)
		}
		pausing, err := p.Pause(ctx)
		if err == nil {
			err = place(ctx, p)
		}
		if err == nil {
			err = p.Cross(ctx)
		}
		if err != nil {
			return 0, err
		}
		if state := p.State(); state.Paused() {
			return state.Barrier.Through, nil
		} else if pausing {
			return 0, fmt.Errorf("pipeline %s was resumed before it had stopped", p.Spec.Name)
		}
	}
}
