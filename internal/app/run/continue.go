package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/finalizer"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/versioned"
)

// Continuation is a pipeline that goes on from a target, whose own is gone or has lost its place.
type Continuation struct {
	// Name is the pipeline's. Without one it has the old pipeline's.
	Name     string
	Target   *target.Target
	Catalogs table.Access
	Registry *control.Registry
	// Edit applies the settings that were given. The target has the others.
	Edit func(*spec.Spec) error
	// Start is a --start, which is needed where the target cannot say where to go on.
	Start string
	// FreshState lets a keyed stage, and --dedupe, begin with no state.
	FreshState bool
	// Restore, if set, is the state with which they begin instead.
	Restore *Restoration
	// Confirm, if set, is asked about what cannot be checked.
	Confirm func(doubt string) bool

	head *target.Head
	kept control.State // as the target has it
	// origin is that of a new pipeline with these settings and this Start.
	origin source.Origin
}

// Continued is the outcome of a Continuation.
type Continued struct {
	Pipeline *control.Pipeline
	*finalizer.Succeeded
	// InPlace says that the pipeline was there already, and has kept its own stream and its state.
	InPlace bool
}

// Run takes the target over. If it is interrupted, the same Continuation goes on from there.
func (c *Continuation) Run(ctx context.Context) (done Continued, err error) {
	if done, err = c.run(ctx); errors.Is(err, finalizer.ErrChanged) {
		done, err = c.run(ctx)
	}
	if _, damaged := errors.AsType[*commit.FormatError](err); damaged && !versioned.IsNewer(err) {
		err = fmt.Errorf("%w; restore it, or move it away to go on without it", err)
	} else if errors.Is(err, finalizer.ErrComplete) || errors.Is(err, target.ErrNoOutput) {
		err = mistake(err)
	} else if halt, ok := errors.AsType[*control.Halt](err); ok && halt.Kind.Mend() != "" {
		err = fmt.Errorf("%w; %s and give this command again", halt, halt.Kind.Mend())
	}
	if err != nil {
		return done, fmt.Errorf("continuing %s: %w", c.Target.Location, err)
	}
	return done, nil
}

func (c *Continuation) run(ctx context.Context) (done Continued, err error) {
	if c.head, err = target.ReadHead(ctx, c.Target); err != nil {
		return done, err
	} else if c.head.Owner.Clearing {
		return done, spec.Errorf("it was being overwritten, and its files are no longer whole; choose another --to")
	}
	c.Name = cmp.Or(c.Name, c.head.Pipeline)
	halted, err := c.findHalted(ctx)
	if err != nil {
		return done, err
	}
	done.InPlace = halted != nil && halted.CanRejoin() && (!c.FreshState && c.Restore == nil || !halted.Spec.HasKeyed())
	next, err := c.readState(ctx, halted)
	if err != nil {
		return done, err
	}
	if next.Spec.HasState() && !done.InPlace && !c.FreshState && c.Restore == nil {
		return done, spec.Errorf("its pipeline had state, which is not in the target; restore NATS to keep that, give --restore with an export, or give --fresh-state to go on with none")
	}
	if c.Restore != nil {
		if err := c.checkRestore(ctx, next.Spec); err != nil {
			return done, err
		}
	}
	if next.Spec.WritesOutputs() && !next.Spec.OwnsSource() && c.Start == "" {
		return done, spec.Errorf("its files hold outputs, and do not say how far the source was read; say where to go on with --start: all, new, a sequence or a time")
	}
	if err := c.check(ctx, next.Spec); err != nil {
		return done, err
	}
	succeed := func(p *control.Pipeline) (at control.Position, err error) {
		done.Succeeded, err = finalizer.TakeOver(ctx, finalizer.Succession{
			Pipeline: p, Store: c.Target, Catalogs: c.Catalogs, From: c.head.ID, First: cmp.Or(c.kept.Source.First, c.origin.First, 1), InPlace: done.InPlace,
			Decide: func(ctx context.Context, at finalizer.Standing) (finalizer.Course, error) {
				course, err := c.decide(ctx, p, done.InPlace, at)
				if err == nil && c.Restore != nil {
					err = c.Restore.join(ctx, p, &course.Origin)
				}
				return course, err
			},
		})
		if err != nil {
			return at, err
		}
		return done.Position, nil
	}
	if done.InPlace {
		done.Pipeline, err = halted.Rejoin(ctx, next, succeed)
		return done, err
	}
	if halted != nil {
		if err := giveUp(ctx, halted); err != nil {
			return done, err
		}
	}
	done.Pipeline, err = c.Registry.Continue(ctx, next, c.origin, succeed)
	return done, err
}

// findHalted returns the target's pipeline if this NATS has it, and it has halted for this.
func (c *Continuation) findHalted(ctx context.Context) (*control.Pipeline, error) {
	p, err := writerOf(ctx, c.Registry, target.Owner{Pipeline: c.head.Pipeline, ID: c.head.ID})
	if p == nil && err == nil {
		p, err = writerOf(ctx, c.Registry, c.head.Owner)
		if p != nil && p.State().Halt != nil {
			return nil, spec.Errorf("a takeover has begun, and pipeline %[1]s commits nothing more; %[2]s. Run `millrace delete %[1]s`, then give this command again", p.Spec.Name, p.Rescue())
		}
	}
	switch {
	case p == nil:
		return nil, err
	case p.State().Halt.AdvisesContinuing() && p.Spec.Name == c.Name && p.Spec.To == c.Target.Location.String():
		return p, nil
	case p.State().Halt != nil:
		return nil, spec.Errorf("its pipeline %[1]s is on this NATS, and halted: %[2]s", p.Spec.Name, p.State().Halt.Reason)
	case p.State().Ended():
		return nil, spec.Errorf("its pipeline %[1]s is on this NATS, and has ended; to go on after that end, run `millrace wait %[1]s` and `millrace delete %[1]s` first", p.Spec.Name)
	}
	return nil, spec.Errorf("its pipeline %[1]s is alive on this NATS, so there is nothing to take over; `millrace status %[1]s` shows it", p.Spec.Name)
}

// giveUp deletes a halted pipeline whose state is lost, unless it holds the only copy of some events.
func giveUp(ctx context.Context, p *control.Pipeline) error {
	if err := checkUnread(ctx, p); err != nil {
		return err
	}
	if !p.Spec.OwnsSource() {
		return p.Delete(ctx)
	}
	if records, _, err := p.Source.Count(ctx, 0); err != nil {
		return err
	} else if records > 0 {
		return spec.Errorf("the stream of pipeline %[1]s holds events, which would go with its state; %[2]s. Run that and `millrace delete %[1]s`, then give this command again", p.Spec.Name, p.Rescue())
	}
	return p.Delete(ctx)
}

// check finds what is amiss with the target and the source, and has the user confirm what it cannot see.
func (c *Continuation) check(ctx context.Context, s spec.Spec) (err error) {
	if s.Start = c.Start; c.Start != "" {
		if err := s.Normalize(); err != nil {
			return err
		}
	}
	if c.origin, err = c.Registry.InspectSource(ctx, s); err != nil {
		return err
	}
	if problem, err := c.head.CheckHistory(ctx, c.Target); err != nil {
		return err
	} else if problem != "" && !c.confirm(problem+". A takeover does not mend that, and `millrace verify` will go on reporting it") {
		return fmt.Errorf("%s; restore it, or give --yes to go on regardless", problem)
	}
	// The first release deletes a deleted pipeline's temp objects, and keeps no mark of its source.
	if c.kept.ID == "" || c.head.Plan != nil && c.head.Handover() == nil {
		doubt := "An earlier release wrote this target. Its writers and finalizers must be stopped"
		if s.Stream != "" && c.Start == "" {
			doubt += ", and " + s.Stream + " must be the stream that they read, or a restored copy"
		}
		if !c.confirm(doubt) {
			return spec.Errorf("a%s; give --yes to confirm that", doubt[1:])
		}
	}
	return c.Target.Probe(ctx)
}

func (c *Continuation) confirm(doubt string) bool { return c.Confirm != nil && c.Confirm(doubt) }
