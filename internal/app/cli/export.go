package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

func (a *app) exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export NAME FILE",
		Short: "Write all keyed state, as of one source sequence, to a file",
		Long: `Export writes every key's state, timers and open windows to a file or an object, from which
create --restore makes a pipeline on any server. The stages wait at one sequence while it is written.
To move a pipeline, pause it first, so that it does nothing after the export.`,
		Example: `  millrace export totals totals.state
  millrace export totals s3://backups/totals.state`,
		Args: arguments(2, 2),
	}
	a.addJSONFlag(cmd)
	a.addNATSFlags(cmd)
	a.addS3Flags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, args []string) error {
		file, err := a.host.OpenFile(ctx, args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		done, err := run.Export(ctx, p, file)
		if err != nil {
			return err
		}
		return printResult(a, done, func(w io.Writer) {
			fmt.Fprintf(w, "Exported %s of pipeline %s, as of source sequence %d, to %s.\n", counted(done.Keys, "key"), done.Pipeline, done.Through, done.File)
		})
	})
	return cmd
}

// restore is create with --restore.
func (a *app) restore(ctx context.Context, url string, given *specFlags, continuing *continueFlags, makeBucket bool) error {
	if continuing.freshState {
		return spec.Errorf("give --restore or --fresh-state, not both")
	}
	file, err := a.host.OpenFile(ctx, url)
	if err != nil {
		return err
	}
	defer file.Close()
	from, err := run.ReadExport(ctx, file)
	if err != nil {
		return err
	} else if continuing.on {
		return a.takeOver(ctx, given, continuing, from)
	}
	s, err := from.Edited(func(s *spec.Spec) error {
		err := s.Apply(given.flags)
		if given.spec.Name != "" {
			s.Name = given.spec.Name
		}
		return err
	})
	if err != nil {
		return err
	}
	return a.createBy(ctx, s, makeBucket, func(registry *control.Registry, t *target.Target) (*control.Pipeline, error) {
		p, err := from.Create(ctx, registry, s, t, given.spec.Start != "")
		if err == nil {
			printRestored(a.stdout, from)
		}
		return p, err
	})
}

func printRestored(w io.Writer, from *run.Restoration) {
	fmt.Fprintf(w, "The state is the %s that pipeline %s had at source sequence %d.\n", counted(from.Keys(), "key"), from.Spec.Name, from.Through)
}
