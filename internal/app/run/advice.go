package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// refuse explains why the job cannot go on from e, and how to go on. Only a run
// over files can be made again, so only there is --overwrite among the ways.
func (j *Job) refuse(ctx context.Context, e earlier, why string) error {
	another := "choose another " + j.identity()
	p := cmp.Or(e.pipeline, e.writer)
	switch {
	case e.owner != nil && e.owner.Clearing:
		return spec.Errorf("%s; give --overwrite to finish that, or %s", why, another)
	case p != nil && !p.Spec.Batch:
		if update := j.updateFor(p); update != "" {
			return spec.Errorf("%s; `%s` makes the change and keeps what is written, or %s", why, update, another)
		} else if p.Spec.Name != j.Spec.Name {
			return spec.Errorf("%s; to go on with that pipeline, give --name %s and its settings, or else %s", why, p.Spec.Name, another)
		}
		return spec.Errorf("%s; give the settings that it has, or %s", why, another)
	case e.owner == nil || e.writer != nil:
		if p.State().Inputs == "" {
			return spec.Errorf("%s; %s", why, another)
		}
	case e.owner.Inputs == "":
		switch continuous, err := wasContinuous(ctx, j.Target, *e.owner); {
		case err != nil:
			return err
		case e.finished && !continuous:
			return spec.Errorf("%s; %s", why, another)
		}
		return spec.Errorf("%s, which this NATS does not have; %s", j.Spec.To+" holds the output of pipeline "+e.owner.Pipeline, adviseAbsent(e.owner.Pipeline, j.Spec.To))
	case j.difference(e) == "":
		return spec.Errorf("%s, which this NATS does not have; give its --data-dir or --server, or --overwrite to write the same input afresh", why)
	}
	return spec.Errorf("%s; give --overwrite to replace it, or %s", why, another)
}

// adviseAbsent is the ways on from a target whose pipeline is not on this NATS.
func adviseAbsent(name, to string) string {
	return fmt.Sprintf("give its --server or --data-dir, or choose another --to. If that pipeline is gone, `millrace create %s --continue --to %s` goes on from its files",
		name, spec.Quote(to))
}

func adviseIfOwned(err error, to string) error {
	if owned, ok := errors.AsType[*target.OwnedError](err); ok && !owned.Owner.Clearing {
		return spec.Errorf("%s: %w; choose another --to. If that pipeline is gone, `millrace create %s --continue --to %s` goes on from its files",
			to, err, owned.Owner.Pipeline, spec.Quote(to))
	} else if ok {
		return spec.Errorf("%s: %w", to, err)
	}
	return err
}
