package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/pipeline/control"
)

func (a *app) pauseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause NAME",
		Short: "Commit what the source holds, and stop there",
		Long: `Pause returns when every stage has committed all that the source holds now, and has stopped at one
sequence, which it prints. Publishers go on. An unwindowed write stops with its records in temp objects.
The services do the work, so they must be running.`,
		Example: "  millrace pause orders --timeout 5m",
		Args:    arguments(1, 1),
	}
	timeout := cmd.Flags().Duration("timeout", 0, "stop waiting after this long (default: never)")
	a.addJSONFlag(cmd)
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, _ []string) error {
		waiting := ctx
		if *timeout > 0 {
			var cancel context.CancelFunc
			waiting, cancel = context.WithTimeout(ctx, *timeout)
			defer cancel()
		}
		through, err := run.Pause(waiting, p)
		if err != nil && errors.Is(waiting.Err(), context.DeadlineExceeded) {
			outcome := "it is still making a revision, and has not been asked to pause"
			if b := p.State().Barrier; b != nil && b.Pause {
				outcome = fmt.Sprintf("it will still pause, unless `millrace resume %s%s` calls that off", p.Spec.Name, a.where())
			}
			return fmt.Errorf("timed out after %s; %s:\n%s", *timeout, outcome, whatHoldsUp(ctx, p))
		} else if err != nil {
			return err
		}
		result := struct {
			Pipeline string `json:"pipeline"`
			Through  uint64 `json:"through"`
		}{p.Spec.Name, through}
		return printResult(a, result, func(w io.Writer) {
			fmt.Fprintf(w, "Pipeline %s is paused at source sequence %d.\n", p.Spec.Name, through)
		})
	})
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "resume NAME",
		Short:   "Let a paused pipeline go on",
		Long:    "Resume lets a paused pipeline go on after the sequence at which it stopped, or calls off a pause that is under way.",
		Example: "  millrace resume orders",
		Args:    arguments(1, 1),
	}
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, _ []string) error {
		before := p.State()
		if err := p.Resume(ctx); err != nil {
			return err
		}
		text := "is not paused."
		if b := before.Barrier; before.Paused() {
			text = fmt.Sprintf("goes on from source sequence %d.", b.Through+1)
		} else if b != nil && b.Pause {
			text = "will not pause."
		}
		if before.Halt != nil {
			text += " It is halted: `millrace status " + p.Spec.Name + a.where() + "` says why."
		}
		_, err := fmt.Fprintln(a.stdout, "Pipeline", p.Spec.Name, text)
		return err
	})
	return cmd
}
