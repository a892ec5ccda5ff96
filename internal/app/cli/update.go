package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

func (a *app) updateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a pipeline's guard or tuning, and clear its halt",
		Long:  "Update changes the settings that are not fixed at create. With or without flags, it clears a halt.",
		Example: `  millrace update totals --on-misaligned dead-letter
  millrace update orders`,
		Args: arguments(1, 1),
	}
	acceptGap := cmd.Flags().Bool("accept-gap", false, "go past the one gap in the source on which the pipeline has halted, and record it")
	given := addSpecFlags(cmd)
	// The fixed settings are still parsed, so that their refusal can say why.
	given.flags.VisitAll(func(f *pflag.Flag) { f.Hidden = !spec.Tunable(f.Name) })
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, _ []string) error {
		if err := given.read(p.Spec.Name); err != nil {
			return err
		}
		halt := p.State().Halt
		if *acceptGap {
			if err := p.AcceptGap(ctx); err != nil {
				return err
			}
		}
		updated, err := p.Update(ctx, func(s *spec.Spec) error { return usage(s.Apply(given.flags)) })
		if err != nil {
			return err
		}
		text := fmt.Sprintf("Pipeline %s is at revision %d.\n", p.Spec.Name, updated.Revision)
		for _, d := range spec.Diff(p.Spec, updated.Spec) {
			text += fmt.Sprintf("--%s was %s, and is %s.\n", d.Name, d.Was, d.Now)
		}
		if halt != nil {
			text += "Its halt is cleared.\n"
		}
		_, err = fmt.Fprint(a.stdout, text)
		return err
	})
	return cmd
}
