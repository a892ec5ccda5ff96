package run

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// checkMeant refuses to feed or end a continuous pipeline that only has the job's
// default name by chance. The command that made it still resumes it and, once it
// has been stopped, ends it.
func (j *Job) checkMeant(ctx context.Context, p *control.Pipeline) error {
	if j.named || p.Spec.Batch || p.State().Phase != control.Open {
		return nil
	}
	why, err := j.whyNotMeant(ctx, p)
	if why == "" || err != nil {
		return err
	}
	does := "feed and end"
	if j.Follow {
		does = "feed"
	} else if j.Inputs == nil {
		does = "end"
	}
	return spec.Errorf("pipeline %[1]s has this run's default name, but %[2]s; to %[3]s it give --name %[1]s, and else choose another %[4]s", p.Spec.Name, why, does, j.identity())
}

func (j *Job) whyNotMeant(ctx context.Context, p *control.Pipeline) (string, error) {
	if p.State().Named && j.Target == nil && (j.Inputs != nil || !j.Follow) {
		return "another command made it", nil
	} else if j.Follow {
		return "", nil
	}
	if j.Inputs != nil && len(j.Inputs.Sample()) > 0 {
		last, err := p.Source.Last(ctx)
		if err != nil {
			return "", err
		}
		if known, err := j.Inputs.KnownTo(ctx, p); err != nil || !known && last > 0 {
			return "it has had other input", err
		}
	}
	if running, err := isRunning(ctx, p); err != nil || running {
		return "it is running", err
	}
	return "", nil
}

// isRunning reports whether a live process serves the pipeline. It outwaits the lease of one that was killed.
func isRunning(ctx context.Context, p *control.Pipeline) (bool, error) {
	serves := func(process control.Process) bool {
		return len(process.Pipelines) == 0 || slices.Contains(process.Pipelines, p.Spec.Name)
	}
	for start := time.Now(); ; {
		processes, err := p.Registry().Processes(ctx)
		if running := slices.ContainsFunc(processes, serves); !running || time.Since(start) > 3*streams.LeaseTTL/2 {
			return running, err
		}
		select {
		case <-time.After(streams.LeaseTTL / 12):
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

func (j *Job) identity() string {
	if j.Target != nil {
		return "--to and --name"
	}
	return "--name"
}

// writerOf returns the pipeline that owns a target, or nil if this NATS does not have it.
func writerOf(ctx context.Context, registry *control.Registry, owner target.Owner) (*control.Pipeline, error) {
	if owner.ID == "" {
		return nil, nil
	}
	p, err := registry.Get(ctx, owner.Pipeline)
	if errors.Is(err, control.ErrNotFound) || err == nil && p.ID != owner.ID {
		return nil, nil
	}
	return p, err
}

// wasContinuous reports whether a target's owner was made to go on, by create or
// with --follow, so that its records may be nowhere else. Where the owner file
// does not say, that is any but a run over files or a finished unwindowed write.
func wasContinuous(ctx context.Context, t *target.Target, owner target.Owner) (bool, error) {
	if owner.Inputs != "" || owner.Clearing {
		return false, nil
	} else if owner.State != nil {
		state, err := control.DecodeCopy(owner.Pipeline, owner.State)
		return !state.Spec.Batch, err
	}
	for m, err := range target.Manifests(ctx, t) {
		if err != nil || m.Window != commit.GlobalWindow {
			return true, err
		} else if m.Last {
			return false, nil
		}
	}
	return true, nil
}

// checkOutside refuses a new target inside that of a continuous pipeline, whose
// readers would take its files for their own, and whose names it could take.
func checkOutside(ctx context.Context, t *target.Target) error {
	parents, err := t.Location.Parents()
	for _, parent := range parents {
		if name := continuousOwner(ctx, t, parent); name != "" {
			return spec.Errorf("%s is inside %s, the target of continuous pipeline %s; choose a --to outside it", t.Location, parent, name)
		}
	}
	return err
}

// continuousOwner names the unfinished continuous pipeline that writes to a place.
// Credentials often reach no further than their own prefix, so what cannot be read has none.
func continuousOwner(ctx context.Context, t *target.Target, place target.Location) string {
	outer, err := t.Beside(place)
	if err != nil {
		return ""
	}
	defer outer.Close()
	owner, err := target.ReadOwner(ctx, outer)
	if err != nil {
		return ""
	}
	continuous, _ := wasContinuous(ctx, outer, owner)
	if finished, _ := target.Finished(ctx, outer); finished || !continuous {
		return ""
	}
	return owner.Pipeline
}
