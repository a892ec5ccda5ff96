package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"iter"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
)

func (a *app) deadLettersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead-letters NAME",
		Short: "Print the records that a pipeline could not use",
		Long:  "Dead-letters prints each as a line of JSON: the reason, the stage, where it came from and its original bytes.",
		Example: `  millrace dead-letters orders
  millrace dead-letters orders --raw > to-mend.jsonl`,
		Args: arguments(1, 1),
	}
	raw := cmd.Flags().Bool("raw", false, "print the original bytes alone, once for each record, to mend and publish again")
	stage := cmd.Flags().String("stage", "", "only those of this stage: files or keyed")
	a.addJSONLinesFlag(cmd)
	a.addNATSFlags(cmd)
	a.addS3Flags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, _ []string) error {
		stages := p.Stages()
		if only := control.Stage(*stage); only == control.Files && p.Spec.HasFiles() || only == control.Keyed && p.Spec.HasKeyed() {
			stages = []control.Stage{only}
		} else if only != "" {
			return spec.Errorf("--stage %q: pipeline %s has %v", only, p.Spec.Name, stages)
		}
		out := bufio.NewWriter(a.stdout)
		return errors.Join(printDeadLetters(out, a.deadLetters(ctx, p, stages), *raw), out.Flush())
	})
	return cmd
}

func (a *app) deadLetters(ctx context.Context, p *control.Pipeline, stages []control.Stage) iter.Seq2[deadletter.Letter, error] {
	return func(yield func(deadletter.Letter, error) bool) {
		for _, stage := range stages {
			letters := worker.DeadLetters(ctx, p)
			if stage == control.Files {
				t, err := a.host.OpenTarget(ctx, p.Spec.To)
				if err != nil {
					yield(deadletter.Letter{}, err)
					return
				}
				defer t.Close()
				letters = target.DeadLetters(ctx, t)
			}
			for letter, err := range letters {
				if !yield(letter, err) {
					return
				}
			}
		}
	}
}

func printDeadLetters(out *bufio.Writer, letters iter.Seq2[deadletter.Letter, error], raw bool) error {
	// Both stages may have refused a record, which must be published again only once.
	type place struct {
		seq   uint64
		index int
	}
	refusedByFiles := map[place]bool{}
	for letter, err := range letters {
		line, at := bytes.TrimSuffix(letter.Data, []byte("\n")), place{letter.Seq, letter.Index}
		switch {
		case err != nil:
		case !raw:
			line, err = letter.MarshalJSON()
		case letter.Stage == string(control.Files):
			refusedByFiles[at] = true
		case refusedByFiles[at]:
			continue
		}
		if err == nil {
			_, err = out.Write(append(line, '\n'))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
