package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

func (a *app) compactCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compact NAME",
		Short: "Rewrite a table's small files now",
		Long: `Compact joins the small files of each partition of a pipeline's table, up to its --file-size,
and expires the snapshots that are past its --snapshot-retention. The pipeline may be running
or have ended. Given a URL or a path with a slash in place of a name, it needs no NATS.`,
		Example: `  millrace compact orders
  millrace compact s3://lake/orders --json`,
		Args: arguments(1, 1),
	}
	a.onTable(cmd, func(ctx context.Context, url string) error {
		done, err := a.host.Compact(ctx, url)
		if err != nil {
			return err
		}
		return printResult(a, done, func(w io.Writer) {
			fmt.Fprintf(w, "Rewrote %s as %d; the table has %s.\n", counted(int64(done.Rewritten), "file"), done.Written, counted(done.Files, "file"))
		})
	})
	return cmd
}

// onTable has a command work on a table, which is given by its pipeline's name or by its URL.
func (a *app) onTable(cmd *cobra.Command, do func(ctx context.Context, url string) error) {
	a.addJSONFlag(cmd)
	a.addNATSFlags(cmd)
	a.addS3Flags(cmd)
	byName := a.onPipeline(func(ctx context.Context, p *control.Pipeline, _ []string) error {
		if !p.Spec.HasTable() {
			return spec.Errorf("pipeline %s writes no table, and plain files are never rewritten; --file-size joins those as they are committed", p.Spec.Name)
		}
		return do(ctx, p.Spec.To)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if spec.CheckName(args[0]) != nil {
			return do(cmd.Context(), args[0])
		}
		err := byName(cmd, args)
		if info, absent := os.Stat(args[0]); errors.Is(err, control.ErrNotFound) && absent == nil && info.IsDir() {
			return spec.Errorf("no pipeline is named %[1]s; for the directory, run `millrace %[2]s ./%[1]s`", args[0], cmd.Name())
		}
		return err
	}
}
