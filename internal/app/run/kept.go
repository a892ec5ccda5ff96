package run

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// readState finds the state that the target has kept, and returns the one for the pipeline that goes on.
func (c *Continuation) readState(ctx context.Context, halted *control.Pipeline) (next control.State, err error) {
	if c.kept, err = keptState(ctx, c.Target, c.head); err != nil {
		return next, err
	}
	switch {
	case c.kept.ID == "" && halted != nil:
		c.kept = halted.State()
	case c.kept.ID == "":
		return c.releasedState()
	}
	if next = c.kept; next.Spec.External {
		return next, spec.Errorf("its pipeline is --external, and only its writers know what they have announced; have them write again to a pipeline with another --to")
	}
	if c.head.Ended && halted == nil {
		next.Spec.Batch, next.Inputs, next.Spec.Stop = false, "", ""
	}
	next.Spec, err = c.edited(next, halted != nil)
	return next, err
}

// keptState returns the latest state that a target has of its pipeline. Its ID is empty if there is none.
func keptState(ctx context.Context, t *target.Target, head *target.Head) (kept control.State, err error) {
	copies, err := head.States(ctx, t)
	if err != nil {
		return kept, err
	}
	for _, one := range copies {
		state, err := control.DecodeCopy(head.Pipeline, one.State)
		if _, unmet := errors.AsType[*control.UnmetError](err); unmet {
			return kept, err
		} else if err != nil {
			return kept, fmt.Errorf("%s: %w", one.Key, &commit.FormatError{What: "pipeline's state", Err: err})
		}
		// A note can be from a history that a restore has undone.
		if state.Revision > kept.Revision && state.Barriers >= kept.Barriers && !kept.Ahead(state) {
			kept = state
		}
	}
	return kept, nil
}

// edited returns the kept spec with the settings that were given. Another source,
// and other tuning, are all that a takeover can change.
func (c *Continuation) edited(kept control.State, inPlace bool) (spec.Spec, error) {
	moved := func(s *spec.Spec) error {
		before := s.Source
		if err := c.Edit(s); err != nil {
			return mistake(err)
		}
		if s.Name, s.To, s.Start = c.Name, c.Target.Location.String(), before.Start; s.Stream != before.Stream || s.From != before.From {
			if s.Start = c.Start; s.Stop == before.Stop {
				s.Stop = "" // it was a place in the old source
			}
		}
		if s.OwnsSource() {
			s.Start = ""
		}
		return nil
	}
	// What was given may already be a revision that is still pending.
	latest, err := kept.Latest().Edited(moved)
	if err != nil {
		return latest, err
	}
	for _, d := range spec.Diff(kept.Latest(), latest) {
		switch {
		case spec.Tunable(d.Name), d.Name == "name", d.Name == "to":
		case !inPlace && slices.Contains([]string{"stream", "subjects", "from", "start", "stop", "replicas"}, d.Name):
		case spec.Revisable(d.Name):
			return latest, spec.Errorf("its pipeline has other settings: %s; leave that out, and change it afterwards with `millrace update %s`", d, c.Name)
		default:
			return latest, spec.Errorf("its pipeline has other settings: %s; leave that out, since the settings come from the target", d)
		}
	}
	s := kept.Spec.TunedAs(latest)
	s.Name, s.Source, s.To, s.Replicas = latest.Name, latest.Source, latest.To, latest.Replicas
	return s, s.Normalize()
}

// releasedState makes a state for a target of the first release, which kept only a
// fingerprint of the settings. They must be given again.
func (c *Continuation) releasedState() (next control.State, err error) {
	var given spec.Spec
	if err := c.Edit(&given); err != nil {
		return next, mistake(err)
	}
	given.Name, given.To, given.Start = c.Name, c.Target.Location.String(), ""
	if err := given.Normalize(); err != nil {
		return next, err
	}
	s, err := given.AsReleased()
	if err != nil {
		return next, err
	}
	made := s // columns that were inferred then may be given now
	if made.Stop = ""; c.head.Owner.Spec != made.Fingerprint() {
		made.Columns = ""
	}
	switch owner := c.head.Owner; {
	case s.External:
		return next, spec.Errorf("only the writers of an --external pipeline know what they have announced; have them write again to a pipeline with another --to")
	case owner.ID != "" && owner.Spec != made.Fingerprint():
		return next, spec.Errorf("an earlier release wrote it, and kept no settings there; give the flags or the --file with which pipeline %s was made (those given are not the same)", owner.Pipeline)
	case format.HasColumns(s.Format) && s.Columns == "" && c.head.Next > 0:
		return next, spec.Errorf("an earlier release wrote it, and did not keep the columns that it inferred; give those of its files as --columns")
	}
	return control.State{Spec: s, Revision: 1, Columns: s.Columns, Named: true}, nil
}
