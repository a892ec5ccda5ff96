package run

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/files/writer"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/shuffle"
)

// placePatience is how long the services get to place a barrier that a command could not.
const placePatience = 10 * time.Second

// place gives a barrier that has been raised its sequence. It needs no service, but
// also returns once they have done it: this user may not be allowed to write to their logs.
func place(ctx context.Context, p *control.Pipeline) error {
	freezes := map[control.Stage]control.Freeze{control.Files: writer.Freeze, control.Keyed: shuffle.Freeze}
	ctx, cancel := context.WithCancel(ctx)
	var stages sync.WaitGroup
	defer stages.Wait()
	defer cancel()
	results := make(chan error, len(freezes))
	for _, stage := range p.Stages() {
		stages.Go(func() { results <- p.Place(ctx, stage, freezes[stage]) })
	}
	var failure error
	var giveUp <-chan time.Time
	for {
		changed := p.Changed()
		if b := p.State().Barrier; b == nil || b.Placed {
			return nil
		}
		select {
		case err := <-results:
			if err != nil && failure == nil {
				failure, giveUp = err, time.After(placePatience)
			}
		case <-giveUp:
			return failure
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// AskPause stores the request that Pause waits on. It reports false while a revision is being made.
func AskPause(ctx context.Context, p *control.Pipeline) (pausing bool, err error) {
	if halt := p.State().Halt; halt != nil && !p.State().Paused() {
		return false, fmt.Errorf("pipeline %s is halted, and so cannot commit what its source holds: %s", p.Spec.Name, halt.Reason)
	}
	return p.Pause(ctx)
}

// Pause returns when every stage has committed all that the source holds now, and
// has stopped at one sequence. Until Resume, no loop of the pipeline runs.
func Pause(ctx context.Context, p *control.Pipeline) (through uint64, err error) {
	for {
		pausing, err := AskPause(ctx, p)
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
