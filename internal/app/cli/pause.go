package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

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
		through, err := a.pauseWithin(ctx, p, *timeout)
		if err != nil {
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

// askPatience is the least time that NATS gets to store a pause, so that a short --timeout does not leave it in doubt.
const askPatience = 10 * time.Second

// pauseWithin waits for ever if timeout is 0.
func (a *app) pauseWithin(ctx context.Context, p *control.Pipeline, timeout time.Duration) (through uint64, err error) {
	if timeout <= 0 {
		return run.Pause(ctx, p)
	}
	waiting, stopWaiting := context.WithTimeout(ctx, timeout)
	defer stopWaiting()
	asking, stopAsking := context.WithTimeout(ctx, max(timeout, askPatience))
	defer stopAsking()
	if _, err = run.AskPause(asking, p); err == nil {
		through, err = run.Pause(waiting, p)
	} else if asking.Err() == nil {
		return 0, err
	}
	if err == nil || !errors.Is(waiting.Err(), context.DeadlineExceeded) {
		return through, err
	}
	outcome := fmt.Sprintf("NATS has not confirmed the request, so it may or may not pause; give the command again, or `millrace resume %s%s`", p.Spec.Name, a.where())
	if b := p.State().Barrier; b != nil && b.Pause {
		outcome = fmt.Sprintf("it will still pause, unless `millrace resume %s%s` calls that off", p.Spec.Name, a.where())
	} else if b != nil {
		outcome = "it is still making a revision, and has not been asked to pause"
	}
	return 0, fmt.Errorf("timed out after %s; %s:\n%s", timeout, outcome, whatHoldsUp(ctx, p))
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
