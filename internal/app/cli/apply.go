package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
)

func (a *app) specCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "spec NAME",
		Short:   "Print a pipeline's spec as YAML",
		Long:    "Spec prints the settings that are not at their defaults, as a file that apply and create take.",
		Example: "  millrace spec orders > orders.yaml",
		Args:    arguments(1, 1),
	}
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(_ context.Context, p *control.Pipeline, _ []string) error {
		state := p.State()
		text, err := state.Latest().YAML()
		if err != nil {
			return err
		}
		if state.Columns != state.Spec.Columns && state.Columns != "" {
			text = fmt.Appendf(text, "# The columns in use: %s\n", record.Printable(state.Columns))
		}
		_, err = a.stdout.Write(text)
		return err
	})
	return cmd
}

func (a *app) applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Create or update pipelines so that they equal a file",
		Long: `Apply creates each pipeline of a YAML file, or updates it as update would. A field that is left out
returns to its default. If any spec or change is refused, none is made. The same file again changes nothing.`,
		Example: `  millrace apply -f pipelines.yaml --dry-run
  millrace spec orders | sed 's/^window: .*/window: 1h/' | millrace apply -f -`,
		Args: arguments(0, 0),
	}
	file := cmd.Flags().StringP("file", "f", "", "the YAML `file`, with a document for each pipeline; - is standard input")
	_ = cmd.MarkFlagRequired("file")
	dryRun := cmd.Flags().Bool("dry-run", false, "show the changes, and make none")
	makeBuckets := cmd.Flags().Bool("make-bucket", false, "make the bucket of a new pipeline if it does not exist")
	a.addJSONFlag(cmd)
	a.addNATSFlags(cmd)
	a.addS3Flags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		specs, err := a.readSpecs(*file)
		if err != nil {
			return err
		}
		conn, err := a.connect(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		application := run.Application{Host: a.host, Registry: conn.Registry, MakeBuckets: *makeBuckets}
		steps, err := application.Plan(ctx, specs)
		for _, step := range steps {
			if !*dryRun {
				if step, err = application.Do(ctx, step); err != nil {
					return fmt.Errorf("applying pipeline %s: %w", step.Pipeline, err)
				}
			}
			if err := printResult(a, step, func(w io.Writer) { printStep(w, step) }); err != nil {
				return err
			}
		}
		return err
	}
	return cmd
}

func (a *app) readSpecs(file string) (specs []spec.Spec, err error) {
	var data []byte
	if file == "-" {
		file = "standard input"
		data, err = io.ReadAll(a.stdin)
	} else {
		data, err = os.ReadFile(file)
	}
	if err != nil {
		return nil, usage(err)
	}
	if specs, err = spec.ReadAll(data); err != nil {
		return nil, spec.Errorf("%s: %w", file, err)
	}
	for i := range specs {
		if err := locate(&specs[i]); err != nil {
			return nil, err
		}
	}
	return specs, nil
}

// printStep shows a pipeline's changes as a diff of its spec.
func printStep(w io.Writer, s run.Step) {
	outcome := "is unchanged"
	switch {
	case s.Creates && s.DryRun:
		outcome = "would be created"
	case s.Creates:
		outcome = "is created"
	case len(s.Settings) == 0:
	case s.DryRun && s.Revises:
		outcome = "would get a new revision"
	case s.DryRun:
		outcome = "would change at once"
	case s.First > 0:
		outcome = fmt.Sprintf("is at revision %d, which holds from source sequence %d", s.Revision, s.First)
	default:
		outcome = fmt.Sprintf("is at revision %d", s.Revision)
	}
	if s.Halt {
		outcome += ", with its halt cleared"
	}
	fmt.Fprintf(w, "Pipeline %s %s.\n", s.Pipeline, outcome)
	for _, d := range s.Settings {
		if !d.Added {
			fmt.Fprintf(w, "- %s: %s\n", d.Name, d.Was)
		}
		if !d.Removed {
			fmt.Fprintf(w, "+ %s: %s\n", d.Name, d.Now)
		}
	}
	printNote(w, s.Change)
}
