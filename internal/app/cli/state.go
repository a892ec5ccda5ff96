package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
)

func (a *app) stateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "state NAME [KEY]",
		Short: "Print committed keyed state",
		Long:  "State prints each key's committed state as JSON Lines, sorted by key. It needs no running worker.",
		Example: `  millrace state totals
  millrace state totals ann`,
		Args: arguments(1, 2),
	}
	cmd.SetFlagErrorFunc(keyLikeAFlag)
	prefix := cmd.Flags().String("prefix", "", "print only the keys that start with this `text`")
	_ = cmd.Flags().SetAnnotation("prefix", noVariable, nil) // MILLRACE_PREFIX is that of files
	a.addJSONLinesFlag(cmd)
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, key []string) error {
		if !p.Spec.HasKeyed() {
			return spec.Errorf("pipeline %s has no keyed stage, and so no state", p.Spec.Name)
		}
		if len(key) == 0 {
			return a.printState(ctx, p, *prefix)
		} else if *prefix != "" {
			return spec.Errorf("give a KEY or --prefix, not both")
		}
		entry, found, err := worker.StateOf(ctx, p, key[0])
		if err != nil {
			return err
		} else if !found {
			return fmt.Errorf("key %q has no state in pipeline %s", key[0], p.Spec.Name)
		}
		_, err = a.stdout.Write(append(entry.AppendJSON(nil), '\n'))
		return err
	})
	return cmd
}

// keyLikeAFlag explains the error for a key such as -5.
func keyLikeAFlag(_ *cobra.Command, err error) error {
	if strings.HasPrefix(err.Error(), "unknown shorthand flag") {
		return fmt.Errorf("%w; if that is a key, put -- before it, after any flags", err)
	}
	return err
}

func (a *app) printState(ctx context.Context, p *control.Pipeline, prefix string) error {
	out := bufio.NewWriter(a.stdout)
	for entry, err := range worker.StateFrom(ctx, p, prefix) {
		if err == nil {
			_, err = out.Write(append(entry.AppendJSON(out.AvailableBuffer()), '\n'))
		}
		if err != nil {
			return errors.Join(err, out.Flush())
		}
	}
	return out.Flush()
}
