package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

func (a *app) endCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "end NAME",
		Short: "Say that a pipeline gets no more input",
		Long: `End fixes the source's last message. From then on a publisher to the pipeline's own
stream gets an error, and the stages commit all that they hold. It cannot be undone.`,
		Example: `  millrace end orders && millrace wait orders
  millrace end imported --bundles 12`,
		Args: arguments(1, 1),
	}
	bundles := cmd.Flags().Int64("bundles", 0, "how many bundles the writers of an --external pipeline have published")
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, _ []string) error {
		switch given := cmd.Flags().Changed("bundles"); {
		case p.Spec.External && (!given || *bundles < 0 || *bundles > commit.MaxBundleNumber):
			return spec.Errorf("pipeline %s is --external: give --bundles N, where its bundles are 0 to N-1", p.Spec.Name)
		case !p.Spec.External && given:
			return spec.Errorf("--bundles is for --external pipelines; %s counts its own", p.Spec.Name)
		case p.State().Inputs != "" && p.State().Phase == control.Open:
			// Its target would pass for the whole of those files.
			return spec.Errorf("pipeline %s may not have all of its run's input yet; the same run command finishes it", p.Spec.Name)
		}
		if err := p.End(ctx, *bundles); err != nil {
			return err
		}
		text := fmt.Sprintf("Pipeline %s has ended.\n", p.Spec.Name)
		if last, known := p.State().End(); known && !p.Spec.External {
			text += fmt.Sprintf("It ended at source sequence %d.\n", last)
		}
		if b := p.State().Barrier; b != nil && b.Pause {
			text += fmt.Sprintf("It is paused, and finishes after `millrace resume %s%s`.\n", p.Spec.Name, a.where())
		}
		_, err := fmt.Fprint(a.stdout, text)
		return err
	})
	return cmd
}
