package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

func (a *app) rebuildCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "rebuild NAME",
		Short: "Make a dropped table anew from its files",
		Long: `Rebuild makes a pipeline's table again, after it was dropped or its metadata was lost: one
snapshot with every record that Millrace has committed and not removed. It knows nothing of
what other engines added or deleted, and deletes no file. A halted pipeline then goes on with
update. Given a URL or a path with a slash in place of a name, it needs no NATS.`,
		Example: `  millrace rebuild orders && millrace update orders
  millrace rebuild s3://lake/orders`,
		Args: arguments(1, 1),
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "make the table even if some of its files are gone")
	a.onTable(cmd, func(ctx context.Context, url string) error {
		done, err := a.host.Rebuild(ctx, url, func(doubt string) bool { return yes || a.ask(ctx, doubt) })
		if err != nil {
			return err
		}
		return printResult(a, done, func(w io.Writer) {
			fmt.Fprintf(w, "Made the table anew, with %s in %s.\n", counted(done.Records, "record"), counted(done.Files, "file"))
			if done.Lost > 0 {
				fmt.Fprintf(w, "It lacks %s whose files are gone.\n", counted(done.Lost, "record"))
			}
		})
	})
	return cmd
}
