package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/deadletter/backlog"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/objstore"
)

func (a *app) deadLettersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead-letters NAME|URL",
		Short: "Print or discard the records that a pipeline could not use",
		Long: `Dead-letters prints each as a line of JSON: its ID, the reason, the stage, where it came from and
its original bytes. Given a target's path or URL, it prints the files stage's and needs no NATS.
` + "`millrace replay` gives them back to the pipeline.",
		Example: `  millrace dead-letters orders --pending
  millrace dead-letters s3://lake/orders
  millrace dead-letters orders --reason 'invalid JSON' --discard`,
		Args: arguments(1, 1),
	}
	filter := addFilterFlags(cmd)
	cmd.Flags().BoolVar(&filter.Pending, "pending", false, "only those that are not yet replayed or discarded")
	raw := cmd.Flags().Bool("raw", false, "print the original bytes alone, once for each record")
	discard := cmd.Flags().Bool("discard", false, "settle the pending ones without replaying them, and free their room in NATS")
	a.addJSONFlag(cmd)
	a.addNATSFlags(cmd)
	a.addS3Flags(cmd)

	list := func(ctx context.Context, b *backlog.Backlog) error {
		out := bufio.NewWriter(a.stdout)
		return errors.Join(printDeadLetters(out, b.Letters(ctx), *raw), out.Flush())
	}
	ofPipeline := a.onBacklog(filter, func(ctx context.Context, _ *control.Pipeline, b *backlog.Backlog) error {
		if !*discard {
			return list(ctx, b)
		}
		r, err := b.Discard(ctx)
		return a.printSettled(r, err, func(w io.Writer) {
			fmt.Fprintf(w, "Discarded %s.\n", counted(r.Discarded, "dead letter"))
		})
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *discard && *raw {
			return spec.Errorf("--discard prints no letters, so it takes no --raw; save them first, with a command of their own")
		}
		if spec.CheckName(args[0]) == nil {
			// A word that names no pipeline may name a directory.
			err := ofPipeline(cmd, args)
			if _, notTarget := os.Stat(filepath.Join(args[0], commit.Dir)); notTarget != nil || !errors.Is(err, control.ErrNotFound) && !a.noDataDir() {
				return err
			}
		}
		if *discard {
			return spec.Errorf("--discard needs the pipeline's name, and %s is a target", args[0])
		}
		ctx := cmd.Context()
		t, err := a.host.OpenTarget(ctx, args[0])
		if err != nil {
			return err
		}
		defer t.Close()
		b, err := backlog.OfTarget(ctx, t, *filter)
		if errors.Is(err, target.ErrNoOutput) {
			return fmt.Errorf("%s: %w", args[0], err)
		} else if err != nil {
			return err
		}
		return list(ctx, b)
	}
	return cmd
}

func addFilterFlags(cmd *cobra.Command) *deadletter.Filter {
	f := &deadletter.Filter{}
	cmd.Flags().StringVar(&f.Stage, "stage", "", "only those of this stage: files or keyed")
	cmd.Flags().StringVar(&f.Reason, "reason", "", "only those whose reason contains this `text`")
	cmd.Flags().StringSliceVar(&f.IDs, "id", nil, "only those with these `IDs`")
	return f
}

// onBacklog is onPipeline for the letters that a filter takes.
func (a *app) onBacklog(f *deadletter.Filter, do func(context.Context, *control.Pipeline, *backlog.Backlog) error) func(*cobra.Command, []string) error {
	run := a.onPipeline(func(ctx context.Context, p *control.Pipeline, _ []string) error {
		stages, err := backlog.Stages(p, *f)
		if err != nil {
			return err
		}
		var store objstore.Store
		if slices.Contains(stages, control.Files) {
			t, err := a.host.OpenTarget(ctx, p.Spec.To)
			if err != nil {
				return err
			}
			defer t.Close()
			store = t
		}
		b, err := backlog.Open(ctx, p, store, *f)
		if err != nil {
			return err
		}
		return do(ctx, p, b)
	})
	return func(cmd *cobra.Command, args []string) error {
		// A script's empty variable must not turn "this one" into "all".
		if flags := cmd.Flags(); flags.Changed("id") && len(f.IDs) == 0 || flags.Changed("reason") && f.Reason == "" {
			return spec.Errorf("--id and --reason must not be empty; leave them out to take every letter")
		}
		return run(cmd, args)
	}
}

func printDeadLetters(out *bufio.Writer, letters iter.Seq2[*deadletter.Letter, error], raw bool) error {
	// Both stages may have refused a record, and a handler can give several reasons.
	type place struct {
		seq            uint64
		index, element int
	}
	refusedByFiles, last := map[place]bool{}, ""
	for letter, err := range letters {
		if err != nil {
			return err
		}
		line, at := bytes.TrimSuffix(letter.Data, []byte("\n")), place{letter.Seq, letter.Index, letter.Element}
		switch {
		case !raw:
			line, err = letter.MarshalJSON()
		case letter.Stage == deadletter.Files:
			refusedByFiles[at] = true
		case refusedByFiles[at] || deadletter.RecordOf(letter.ID) == last:
			continue
		}
		if last = deadletter.RecordOf(letter.ID); err == nil {
			_, err = out.Write(append(line, '\n'))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
