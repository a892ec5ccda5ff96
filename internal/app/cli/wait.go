package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/pipeline/control"
)

// untilDone is a sequence that no stage reaches.
const untilDone = math.MaxUint64

func (a *app) waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait NAME",
		Short: "Wait until a pipeline is done, or has caught up",
		Long: `Wait returns when an ended pipeline is done. For one that has not been ended, it returns when
what the source holds now is in committed state and in temp objects. It fails at once on a halt.`,
		Example: "  millrace wait orders --timeout 5m",
		Args:    arguments(1, 1),
	}
	timeout := cmd.Flags().Duration("timeout", 0, "fail after this long (default: never)")
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, _ []string) error {
		waiting := ctx
		if *timeout > 0 {
			var cancel context.CancelFunc
			waiting, cancel = context.WithTimeout(ctx, *timeout)
			defer cancel()
		}
		err := catchUp(waiting, p)
		if err != nil && errors.Is(waiting.Err(), context.DeadlineExceeded) {
			return fmt.Errorf("timed out after %s:\n%s", *timeout, whatHoldsUp(ctx, p))
		}
		return err
	})
	return cmd
}

func catchUp(ctx context.Context, p *control.Pipeline) error {
	if p.State().Phase != control.Open || p.Spec.External {
		return await(ctx, p, untilDone)
	}
	last, err := p.Source.Last(ctx)
	if err != nil {
		return err
	}
	if last < p.Source.First {
		last = 0 // it holds nothing to read
	}
	if err := p.Flush(ctx, last); err != nil {
		return err
	}
	return await(ctx, p, last)
}

// await returns when every stage has passed seq or is done, and outlasts outages.
func await(ctx context.Context, p *control.Pipeline, seq uint64) error {
	reported := make(chan struct{}, 1)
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
	for wait := time.Second; ; {
		changed := p.Changed()
		switch state := p.State(); {
		case state.Halt != nil:
			return fmt.Errorf("pipeline %[1]s is halted: %[2]s\nonce that is mended, `millrace update %[1]s` clears the halt", p.Spec.Name, state.Halt.Reason)
		case state.Gone():
			return fmt.Errorf("pipeline %s was deleted", p.Spec.Name)
		}
		through, done, err := p.Reached(ctx)
		if _, hopeless := control.HaltReason(err); hopeless || err == nil && (done || through >= seq) {
			return err
		} else if err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("trying again")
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

// whatHoldsUp is the pipeline's status, as the cause of a time-out.
func whatHoldsUp(ctx context.Context, p *control.Pipeline) string {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	report, err := status.Read(ctx, p.Registry(), p.Spec.Name)
	if err != nil {
		return err.Error()
	}
	var text strings.Builder
	_ = report.WriteText(&text)
	return strings.TrimSpace(text.String())
}
