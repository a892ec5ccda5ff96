package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/handler"
)

func (a *app) setCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME KEY [JSON]",
		Short: "Mend or erase one key's state",
		Long: `Set changes one key's state after the events that the source holds now, and prints it. The JSON, or
with - standard input, has a handler's whole state, or the aggregates that are to change.`,
		Example: `  millrace set totals ann '{"sum(amount)":12.5}'
  millrace set totals ann --delete`,
		Args: arguments(2, 3),
	}
	cmd.SetFlagErrorFunc(keyLikeAFlag)
	erase := cmd.Flags().Bool("delete", false, "erase the key's state, timers and open windows")
	now := cmd.Flags().Bool("now", false, "go ahead of the events that wait, as when the key's group is stuck")
	_ = cmd.Flags().SetAnnotation("delete", noVariable, nil)
	a.addJSONLinesFlag(cmd)
	a.addNATSFlags(cmd)
	cmd.RunE = a.onPipeline(func(ctx context.Context, p *control.Pipeline, args []string) (err error) {
		var state []byte
		switch {
		case *erase == (len(args) == 2):
			return spec.Errorf("give the key's state as JSON, or --delete")
		case *erase:
		case args[1] == "-":
			if state, err = io.ReadAll(io.LimitReader(transform.NewReader(interruptible(ctx, a.stdin), unicode.BOMOverride(transform.Nop)), 2*handler.MaxStateSize)); err != nil {
				return err
			}
		default:
			state = append([]byte{}, args[1]...)
		}
		entry, found, err := a.host.Set(ctx, p, args[0], state, *now)
		if err != nil {
			return err
		} else if !found {
			fmt.Fprintf(a.stderr, "Key %q had no state.\n", args[0])
		}
		_, err = a.stdout.Write(append(entry.AppendJSON(nil), '\n'))
		return err
	})
	return cmd
}
