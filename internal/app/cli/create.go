package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

func (a *app) createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Store a pipeline's spec, for the services to run",
		Long: "Create stores a pipeline's spec in NATS and makes its streams. Creating the same spec again succeeds.\n" +
			"With --continue it takes over a target whose pipeline is gone, with the spec and the position that the target has.",
		Example: `  millrace create orders --to s3://lake/orders --window 1m --destination 'dt=%Y-%m-%d'
  millrace create totals --stream ORDERS --key customer --aggregate 'count,sum(amount)'
  millrace create orders -f pipeline.yaml
  millrace create totals --restore totals.state --key-groups 256
  millrace create orders --continue --to s3://lake/orders`,
		Args: arguments(0, 1),
	}
	given := addSpecFlags(cmd)
	makeBucket := cmd.Flags().Bool("make-bucket", false, "make the bucket of --to if it does not exist")
	restore := cmd.Flags().String("restore", "", "start with the state and the spec in this `file` of millrace export; flags change the spec")
	continuing := addContinueFlags(cmd)
	a.addNATSFlags(cmd)
	a.addS3Flags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := given.read(args...); err != nil {
			return err
		}
		if *restore != "" {
			return a.restore(cmd.Context(), *restore, given, continuing, *makeBucket)
		} else if continuing.on {
			return a.takeOver(cmd.Context(), given, continuing, nil)
		} else if continuing.freshState {
			return spec.Errorf("--fresh-state needs --continue")
		}
		return a.create(cmd.Context(), given, *makeBucket)
	}
	return cmd
}

func (a *app) create(ctx context.Context, given *specFlags, makeBucket bool) error {
	repeats := given.settleRepeats(ctx)
	s := given.spec
	if err := s.Normalize(); err != nil {
		return err
	}
	return a.createBy(ctx, s, makeBucket, func(registry *control.Registry, t *target.Target) (*control.Pipeline, error) {
		return run.Create(ctx, registry, run.AsStored(ctx, registry, s, repeats), t)
	})
}

// createBy opens what a create of a normalized spec needs, and says what it has made.
func (a *app) createBy(ctx context.Context, s spec.Spec, makeBucket bool, create func(*control.Registry, *target.Target) (*control.Pipeline, error)) (err error) {
	var t *target.Target
	if s.HasFiles() {
		if makeBucket {
			if err := a.host.MakeBucket(ctx, s.To); err != nil {
				return err
			}
		}
		if t, err = a.host.OpenTarget(ctx, s.To); err != nil {
			return err
		}
		defer t.Close()
	}
	conn, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	p, err := create(conn.Registry, t)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(a.stdout, "Pipeline %s is ready. %s\n", s.Name, describeSource(p))
	return err
}

func describeSource(p *control.Pipeline) string {
	switch s := p.Spec; {
	case p.State().Phase != control.Open:
		return "It has ended."
	case s.External:
		return "It takes FileResults on " + p.Results().Subject("TOKEN") + "."
	case s.From != "":
		return "It reads the outputs of " + s.From + "."
	case p.Source.Stop != nil:
		return fmt.Sprintf("It reads stream %s from sequence %d to %d.", s.Stream, p.Source.First, *p.Source.Stop)
	case s.Stream != "":
		return fmt.Sprintf("It reads stream %s from sequence %d.", s.Stream, p.Source.First)
	case s.SkipShuffle:
		return "It takes events on " + p.In().Subject("GROUP") + "."
	}
	return "It takes events on " + p.In().Subject() + "."
}
