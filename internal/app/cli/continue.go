package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// continueFlags are those of create --continue.
type continueFlags struct{ on, freshState, yes bool }

func addContinueFlags(cmd *cobra.Command) *continueFlags {
	c := &continueFlags{}
	cmd.Flags().BoolVar(&c.on, "continue", false, "take over --to from a pipeline that is gone, or that has halted because NATS lost writes")
	cmd.Flags().BoolVar(&c.freshState, "fresh-state", false, "with --continue, let the keyed stage and --dedupe begin with no state")
	cmd.Flags().BoolVar(&c.yes, "yes", false, "with --continue, confirm what cannot be checked without being asked")
	return c
}

func (a *app) takeOver(ctx context.Context, given *specFlags, flags *continueFlags, from *run.Restoration) error {
	if given.spec.To == "" {
		return spec.Errorf("--continue needs --to, the target to go on with")
	}
	t, err := a.host.OpenTarget(ctx, given.spec.To)
	if err != nil {
		return err
	}
	defer t.Close()
	conn, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	c := run.Continuation{
		Name: given.spec.Name, Target: t, Catalogs: a.host.Targets.Catalogs, Registry: conn.Registry, Start: given.spec.Start, FreshState: flags.freshState, Restore: from,
		Edit:    func(s *spec.Spec) error { return s.Apply(given.flags) },
		Confirm: func(doubt string) bool { return flags.yes || a.ask(ctx, doubt) },
	}
	done, err := c.Run(ctx)
	if err != nil {
		return err
	}
	return printResult(a, done.Takeover, func(w io.Writer) { printContinued(w, done, from) })
}

func printContinued(w io.Writer, done run.Continued, from *run.Restoration) {
	p, next := done.Pipeline, done.Position.Through+1
	fmt.Fprintln(w, done.Takeover)
	if done.Unclaimed > 0 {
		fmt.Fprintf(w, "Kept %s that no commit names in %s/%s, since the source may no longer have all of their records.\n",
			counted(int64(done.Unclaimed), "object"), p.Spec.To, commit.UnclaimedDir)
	}
	if p.Spec.WritesOutputs() {
		next = p.Source.First
	}
	if from != nil {
		printRestored(w, from)
	} else if p.Spec.HasState() && !done.InPlace {
		fmt.Fprintf(w, "Its state begins empty, at sequence %d.\n", next)
	}
	source := fmt.Sprintf("It reads stream %s from sequence %d.", p.Source.Stream, next)
	if p.Spec.OwnsSource() {
		source = describeSource(p)
	}
	fmt.Fprintf(w, "Pipeline %s is ready. %s\n", p.Spec.Name, source)
}
