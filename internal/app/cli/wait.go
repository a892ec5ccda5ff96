package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/pipeline/control"
)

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
		err := run.Wait(waiting, p)
		if err != nil && errors.Is(waiting.Err(), context.DeadlineExceeded) {
			return fmt.Errorf("timed out after %s:\n%s", *timeout, whatHoldsUp(ctx, p))
		}
		return err
	})
	return cmd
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
