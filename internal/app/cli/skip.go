package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/state/worker"
)

func (a *app) skipCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "skip NAME",
		Short: "Make a dead letter of the event on which a handler is stuck",
		Long: `Skip makes a dead letter of the one event, or timer, on which each stuck key group keeps failing or
waiting, and the group goes on. Status shows them beforehand, and replay gives an event back afterwards.`,
		Example: `  millrace skip carts
  millrace skip carts --group 17`,
		Args: arguments(1, 1),
	}
	groups := cmd.Flags().IntSlice("group", nil, "skip only in these key `groups`")
	a.addJSONFlag(cmd)
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, _ []string) error {
		skipped, err := worker.Skip(ctx, p, *groups...)
		if err != nil {
			return err
		}
		result := struct {
			Pipeline string       `json:"pipeline"`
			Skipped  []wire.Stuck `json:"skipped"`
		}{p.Spec.Name, skipped}
		return printResult(a, result, func(w io.Writer) {
			for _, s := range skipped {
				fmt.Fprintf(w, "Key group %d skips %s.\n", s.Group, s.Call)
			}
		})
	})
	return cmd
}
