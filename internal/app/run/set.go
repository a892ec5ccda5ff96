package run

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/worker"
)

// hintAfter is how long a command waits for the keyed stage before it says so.
const hintAfter = 3 * time.Second

// Set mends a key's state or, with nil, erases it. Unless it is to do so now, it comes after all
// that the source holds at the call. It returns the key's entry, and whether it has, or had, any state.
func (h Host) Set(ctx context.Context, p *control.Pipeline, key string, state []byte, now bool) (engine.Entry, bool, error) {
	mend, err := worker.NewMend(ctx, p, key, state, h.Handlers)
	if err == nil && !now {
		err = awaitKeyed(ctx, p)
	}
	if err != nil {
		return engine.Entry{}, false, err
	}
	return mend.Commit(ctx, p)
}

// awaitKeyed returns when the keyed stage has committed all that the source holds now, and the replays so far.
func awaitKeyed(ctx context.Context, p *control.Pipeline) error {
	last, err := p.Source.Last(ctx)
	if err != nil {
		return err
	}
	hint := time.AfterFunc(hintAfter, func() {
		zerolog.Ctx(ctx).Info().Msgf("waiting for the keyed stage to pass sequence %d; if `millrace status %s` shows that it cannot, --now goes ahead of the events that wait",
			last, p.Spec.Name)
	})
	defer hint.Stop()
	for start, replays := time.Now(), p.State().Replays.Keyed.Settled; ; {
		progress, err := p.Progress(ctx, control.Keyed)
		if err != nil || progress.Done || p.State().Gone() || (progress.Through >= last || last < p.Source.First) && progress.Settled >= replays {
			return err
		}
		select {
		case <-time.After(min(10*time.Millisecond+time.Since(start)/8, time.Second)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
