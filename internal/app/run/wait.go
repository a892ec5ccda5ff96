package run

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
)

// untilDone is a sequence that no stage reaches.
const untilDone = math.MaxUint64

// Wait returns when an ended pipeline is done or, for an open one, when every
// stage has passed what the source holds now, and the replays so far. It fails at once on a halt.
func Wait(ctx context.Context, p *control.Pipeline) error {
	if state := p.State(); state.Barrier != nil && state.Halt == nil {
		if err := p.Cross(ctx); err != nil {
			return err
		}
	}
	if state := p.State(); state.Phase != control.Open || state.Halt != nil || p.Spec.External {
		return await(ctx, p, untilDone)
	}
	last, err := p.Source.Last(ctx)
	if halt := p.Explain(ctx, control.Files, err); halt != nil {
		return fmt.Errorf("pipeline %s halts once a service looks at it: %s", p.Spec.Name, halt.Reason)
	} else if err != nil {
		return err
	}
	if p.Spec.Stop != "" {
		if _, stopped, err := p.Source.Stopped(ctx); err != nil {
			return err
		} else if stopped {
			return await(ctx, p, untilDone)
		}
	}
	if last < p.Source.First {
		last = 0 // it holds nothing to read
	}
	if err := p.Flush(ctx, last); err != nil {
		return err
	}
	if err := await(ctx, p, last); err != nil || !p.Spec.WritesOutputs() {
		return err
	}
	if last, err = p.FlushOutputs(ctx); err != nil {
		return err
	}
	return await(ctx, p.For(control.Files), last)
}

// await returns when every stage has passed seq or is done, and outlasts outages.
func await(ctx context.Context, p *control.Pipeline, seq uint64) error {
	reported := make(chan struct{}, 1)
	replays := p.State().Replays
	stop, err := p.WatchProgress(func() {
		select {
		case reported <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	for wait, told := time.Second, false; ; {
		changed := p.Changed()
		switch state := p.State(); {
		case state.Halt != nil && state.Halt.Kind != "":
			return fmt.Errorf("pipeline %s is halted: %s", p.Spec.Name, state.Halt.Reason)
		case state.Halt != nil:
			return fmt.Errorf("pipeline %[1]s is halted: %[2]s\nonce that is mended, `millrace update %[1]s` clears the halt", p.Spec.Name, state.Halt.Reason)
		case state.Gone():
			return fmt.Errorf("pipeline %s was deleted", p.Spec.Name)
		}
		through, done, err := p.Reached(ctx)
		passed := err == nil && through >= seq
		if passed && !done {
			passed, err = p.Replayed(ctx, replays)
		}
		if _, hopeless := control.HaltReason(err); hopeless || err == nil && (done || passed) {
			return err
		} else if err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("trying again")
		}
		if paused := p.State().Paused(); paused != told {
			if told = paused; paused {
				zerolog.Ctx(ctx).Info().Msgf("pipeline %[1]s is paused; `millrace resume %[1]s` lets it go on", p.Spec.Name)
			}
		}
		select {
		case <-reported:
			wait = 2 * time.Millisecond // the hint can come before the report is stored
		case <-time.After(wait):
			wait = min(2*wait, time.Second)
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
