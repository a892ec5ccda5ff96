package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/ingest"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

func (a *app) publishCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "publish NAME [INPUT...]",
		Short: "Add the records of files to a pipeline, once",
		Long: `Publish adds the records of files, folders, globs or standard input to a pipeline. An input is
known by its content: its records are added once, however often publish is interrupted or repeated.`,
		Example: `  millrace publish orders monday.jsonl.gz 'exports/*.csv'
  curl -s https://example.com/orders.jsonl | millrace publish orders -`,
		Args: arguments(1, -1),
	}
	var reading ingest.Options
	cmd.Flags().BoolVar(&reading.Follow, "follow", false, "stream standard input as it comes; a repeat then adds its records again")
	a.addJSONFlag(cmd)
	addFlags(cmd, "Input", reading.Flags())
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, paths []string) error {
		if !p.Spec.OwnsSource() {
			return spec.Errorf("pipeline %s has no stream of its own to publish to. %s", p.Spec.Name, describeSource(p))
		}
		if len(paths) == 0 {
			paths = []string{"-"}
		}
		inputs, err := a.openInputs(ctx, paths, reading, p.Spec.To)
		if err != nil {
			return err
		}
		defer inputs.Close()
		if err := inputs.Check(ctx, p.Spec); err != nil {
			return err
		}
		sayNotes(ctx, inputs)

		meter := newMeter(a.stderr, inputs.Size(), nil)
		stop := meter.show(ctx)
		published, err := run.Publish(ctx, inputs, p, meter.published)
		if stop(); err != nil {
			return err
		}
		return printResult(a, published, func(w io.Writer) {
			fmt.Fprintf(w, "Added %s to %s", counted(published.Added, "record"), p.Spec.Name)
			if published.Present > 0 {
				fmt.Fprintf(w, "; it had %s of this input already", counted(published.Present, "record"))
			}
			fmt.Fprintln(w, ".")
		})
	})
	return cmd
}

func (a *app) openInputs(ctx context.Context, paths []string, opt ingest.Options, to string) (*ingest.Inputs, error) {
	if opt.Skip = []string{a.nats.DataDir}; to != "" {
		opt.Skip = append(opt.Skip, to)
	}
	return ingest.Open(ctx, paths, a.stdin, opt)
}

func sayNotes(ctx context.Context, inputs *ingest.Inputs) {
	for _, note := range inputs.Notes() {
		zerolog.Ctx(ctx).Warn().Msg(printable(note))
	}
}
