package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) deleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a pipeline, its streams and its keyed state",
		Long: `Delete removes a pipeline from NATS, with its keyed state and any events that it has not
committed yet. It leaves the target's files, and a --stream, as they are.`,
		Example: "  millrace delete orders",
		Args:    arguments(1, 1),
	}
	a.addNATSFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		conn, err := a.connectExisting(cmd.Context())
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := conn.Delete(cmd.Context(), args[0]); err != nil {
			return err
		}
		_, err = fmt.Fprintf(a.stdout, "Pipeline %s is deleted.\n", args[0])
		return err
	}
	return cmd
}
