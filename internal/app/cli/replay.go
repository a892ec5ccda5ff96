package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter/backlog"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// refusalsListed is how many lines that cannot be replayed are reported one by one.
const refusalsListed = 100

func (a *app) replayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay NAME [-]",
		Short: "Give dead letters back to the stage that rejected them",
		Long: `Replay gives each pending dead letter to the stage that rejected it, and to no other, under the
pipeline's present settings. With -, it takes lines of dead-letters from standard input, with their
data mended. A letter is replayed once, however often this is repeated or killed. A record that
fails again becomes a new letter. The source is never written to.`,
		Example: `  millrace replay orders --reason 'is not a number'
  millrace dead-letters orders --pending | sed 's/broken/mended/g' | millrace replay orders -`,
		Args: arguments(1, 2),
	}
	filter := addFilterFlags(cmd)
	a.addJSONFlag(cmd)
	a.addNATSFlags(cmd)
	a.addS3Flags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		mended := len(args) > 1
		if mended && args[1] != "-" {
			return spec.Errorf("mended letters come from standard input: millrace replay %s - < %s", args[0], args[1])
		}
		// Without a list of letters, those that were settled before are no news.
		filter.Pending = !mended && len(filter.IDs) == 0
		return a.onBacklog(filter, func(ctx context.Context, p *control.Pipeline, b *backlog.Backlog) error {
			r, err := a.replay(ctx, b, mended)
			return a.printSettled(r, err, func(w io.Writer) { printReplayed(w, p.Spec.Name, r) })
		})(cmd, args)
	}
	return cmd
}

func (a *app) replay(ctx context.Context, b *backlog.Backlog, mended bool) (backlog.Result, error) {
	if !mended {
		return b.Replay(ctx)
	}
	listed := 0
	r, err := b.Mend(ctx, interruptible(ctx, a.stdin), func(line int, why error) {
		if listed++; listed <= refusalsListed {
			fmt.Fprint(a.stderr, printable(fmt.Sprintf("line %d: %v\n", line, why)))
		}
	})
	if err == nil && r.Refused > 0 {
		err = fmt.Errorf("%s could not be replayed; mend the input and give it again, whole or in part", counted(r.Refused, "line"))
	}
	return r, err
}

// interruptible returns a reader that fails when ctx ends, even while in has nothing to give.
func interruptible(ctx context.Context, in io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(w, in)
		w.CloseWithError(err)
	}()
	return r
}

// printSettled prints what was done, which an error does not undo.
func (a *app) printSettled(r backlog.Result, err error, text func(io.Writer)) error {
	if err != nil && r.Replayed+r.Discarded+r.Already+r.Refused == 0 && len(r.Held) == 0 {
		return err
	}
	return errors.Join(err, printResult(a, r, text))
}

func printReplayed(w io.Writer, name string, r backlog.Result) {
	fmt.Fprintf(w, "Replayed %s.\n", counted(r.Replayed, "dead letter"))
	if r.Already > 0 {
		fmt.Fprintf(w, "  %s settled already\n", counted(r.Already, "letter"))
	}
	for _, why := range slices.Sorted(maps.Keys(r.Held)) {
		fmt.Fprintf(w, "  %s left pending: %s\n", counted(r.Held[why], "letter"), why)
	}
	if r.Replayed > 0 {
		fmt.Fprintf(w, "After `millrace wait %[1]s`, `millrace dead-letters %[1]s --pending` has any that failed again.\n", name)
	}
}
