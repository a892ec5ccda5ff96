package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
)

func (a *app) deleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a pipeline, its streams and its keyed state",
		Long: `Delete removes a pipeline from NATS, with its keyed state and any events that it has not
committed yet. It leaves the target's files, and a --stream, as they are, and says how
many events and keys it has dropped. It refuses while another pipeline reads this one's outputs.`,
		Example: "  millrace delete orders",
		Args:    arguments(1, 1),
	}
	force := cmd.Flags().Bool("force", false, "delete it though another pipeline still reads its outputs")
	a.addNATSFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		conn, err := a.connectExisting(cmd.Context())
		if err != nil {
			return err
		}
		defer conn.Close()
		held, err := run.Delete(cmd.Context(), conn.Registry, args[0], *force)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(a.stdout, "Pipeline %s is deleted.\n%s\n", args[0], held)
		return err
	}
	return cmd
}
