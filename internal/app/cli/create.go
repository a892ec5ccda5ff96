package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

func (a *app) createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Store a pipeline's spec, for the services to run",
		Long:  "Create stores a pipeline's spec in NATS and makes its streams. Creating the same spec again succeeds.",
		Example: `  millrace create orders --to s3://lake/orders --window 1m --destination 'dt=%Y-%m-%d'
  millrace create totals --stream ORDERS --key customer --aggregate 'count,sum(amount)'
  millrace create orders -f pipeline.yaml`,
		Args: arguments(0, 1),
	}
	given := addSpecFlags(cmd)
	makeBucket := cmd.Flags().Bool("make-bucket", false, "make the bucket of --to if it does not exist")
	a.addNATSFlags(cmd)
	a.addS3Flags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := given.read(args...); err != nil {
			return err
		}
		return a.create(cmd.Context(), given.spec, *makeBucket)
	}
	return cmd
}

func (a *app) create(ctx context.Context, s spec.Spec, makeBucket bool) error {
	if err := s.Normalize(); err != nil {
		return err
	}
	draft := control.Draft{Spec: s}
	if s.HasFiles() {
		t, err := target.Open(s.To, a.targets)
		if err != nil {
			return usage(err)
		}
		defer t.Close()
		if makeBucket {
			if err := t.MakeBucket(ctx); err != nil {
				return err
			}
		}
		if err := t.Reach(ctx); err != nil {
			return err
		}
		draft.Prepare = service.ClaimTarget(ctx, t, "")
	}
	conn, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	p, err := conn.Create(ctx, draft)
	if _, owned := errors.AsType[*target.OwnedError](err); owned {
		return spec.Errorf("%s: %w; choose another --to, or replace that output with `millrace run --overwrite`", s.To, err)
	} else if _, exists := errors.AsType[*control.ExistsError](err); exists {
		return fmt.Errorf("%w; choose another name, or update or delete that one", err)
	} else if err != nil {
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
	case s.Stream != "":
		return fmt.Sprintf("It reads stream %s from sequence %d.", s.Stream, p.Source.First)
	case s.SkipShuffle:
		return "It takes events on " + p.In().Subject("GROUP") + "."
	}
	return "It takes events on " + p.In().Subject() + "."
}
