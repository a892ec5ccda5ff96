package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

func (a *app) updateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a pipeline's settings while it runs, and clear its halt",
		Long: `Update changes the settings that are not fixed at create. Tuning holds at once. Any other change
is a revision: it holds from the source sequence that is printed, and the records before that are
treated the old way. No service needs to be running. With or without flags, update clears a halt.`,
		Example: `  millrace update orders --columns 'id:int,amount:decimal(12,2),coupon:string'
  millrace update orders --window 1h --destination 'dt=%Y-%m-%d' --dry-run
  millrace update totals --on-misaligned dead-letter
  millrace update orders`,
		Args: arguments(1, 1),
	}
	acceptGap := cmd.Flags().Bool("accept-gap", false, "go past the one gap in the source on which the pipeline has halted, and record it")
	dryRun := cmd.Flags().Bool("dry-run", false, "show the change, and make none")
	unset := cmd.Flags().StringSlice("unset", nil, "return these `settings` to their defaults")
	a.addJSONFlag(cmd)
	given := addSpecFlags(cmd)
	// The fixed settings are still parsed, so that their refusal can say why.
	given.flags.VisitAll(func(f *pflag.Flag) { f.Hidden = !spec.Tunable(f.Name) && !spec.Revisable(f.Name) })
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, _ []string) error {
		if err := given.read(p.Spec.Name); err != nil {
			return err
		}
		edit := func(s *spec.Spec) error { return usage(cmp.Or(s.Unset(*unset...), s.Apply(given.flags))) }
		change, err := run.Propose(ctx, p, edit)
		if err == nil && *acceptGap && !*dryRun {
			err = p.AcceptGap(ctx)
		}
		if err == nil && !*dryRun {
			change, err = run.Update(ctx, p, edit)
		}
		if err != nil {
			return err
		}
		return printResult(a, change, func(w io.Writer) {
			printChange(w, change)
			printNote(w, change)
		})
	})
	return cmd
}

func printNote(w io.Writer, c run.Change) {
	if c.Note != "" {
		fmt.Fprintln(w, c.Note)
	}
}

func printChange(w io.Writer, c run.Change) {
	shown := func(value string, unset bool) string {
		if unset {
			return "not set"
		}
		return value
	}
	if c.DryRun {
		if len(c.Settings) == 0 {
			fmt.Fprintf(w, "No setting of pipeline %s would change.\n", c.Pipeline)
		} else if c.Revises {
			fmt.Fprintf(w, "Pipeline %s would get a new revision, from where its stages are.\n", c.Pipeline)
		} else {
			fmt.Fprintf(w, "Pipeline %s would change at once.\n", c.Pipeline)
		}
		for _, d := range c.Settings {
			fmt.Fprintf(w, "--%s is %s, and would be %s.\n", d.Name, shown(d.Was, d.Added), shown(d.Now, d.Removed))
		}
		if c.Halt {
			fmt.Fprintln(w, "Its halt would be cleared.")
		}
		return
	}
	fmt.Fprintf(w, "Pipeline %s is at revision %d.\n", c.Pipeline, c.Revision)
	for _, d := range c.Settings {
		fmt.Fprintf(w, "--%s was %s, and is %s.\n", d.Name, shown(d.Was, d.Added), shown(d.Now, d.Removed))
	}
	if c.First > 0 {
		fmt.Fprintf(w, "The revision holds from source sequence %d.\n", c.First)
	}
	if c.Halt {
		fmt.Fprintln(w, "Its halt is cleared.")
	}
}
