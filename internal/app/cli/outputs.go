package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/pipeline/control"
)

func (a *app) outputsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "outputs NAME",
		Short: "Print what the keyed stage has emitted",
		Long:  "Outputs prints the rows of closed windows, changes, or a handler's outputs as JSON Lines, each key's in order. It needs no running worker.",
		Example: `  millrace outputs revenue
  millrace outputs revenue --follow`,
		Args: arguments(1, 1),
	}
	follow := cmd.Flags().Bool("follow", false, "go on until the pipeline is done")
	a.addJSONLinesFlag(cmd)
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, _ []string) error {
		return run.Outputs(ctx, p, *follow, a.stdout)
	})
	return cmd
}
