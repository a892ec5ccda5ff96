package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/dedupe"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/export"
	"github.com/millrace/millrace/internal/state/shuffle"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/internal/state/worker"
)

// A Restoration is an export that has been read whole, and found sound.
type Restoration struct {
	export.Header
	file     File
	checksum string
	state    worker.Inheritance
	shuffle  shuffle.Carried
	seen     dedupe.Seen
	// GoesOn says that the new pipeline reads the export's own stream, after its sequence.
	GoesOn bool
}

// ReadExport checks all of an export, and keeps little of it: the keys are read again as they are needed.
func ReadExport(ctx context.Context, file File) (*Restoration, error) {
	r := &Restoration{file: file, state: worker.Inheritance{Summary: engine.NewSummary()}}
	var totals []engine.Summary
	sum, err := r.read(ctx, func(g *engine.Group) error { r.state.Summary.Add(g); return nil }, func(kind export.Kind, data []byte) error {
		switch r.state.Size += uint64(len(data)); kind {
		case export.Totals:
			s, err := engine.ReadSummary(data)
			totals = append(totals, s)
			return err
		case export.Shuffle:
			return json.Unmarshal(data, &r.shuffle)
		case export.Seen:
			return r.seen.Add(data)
		}
		return nil
	})
	if r.state.Batches = !r.ByGroup(); err == nil && r.state.Batches {
		if len(totals) == 1 && totals[0].Keys == r.Keys() {
			r.state.Summary = totals[0]
		} else {
			err = fmt.Errorf("the export %s: %w", file.URL, export.ErrDamaged)
		}
	}
	if r.checksum = sum; err != nil && ctx.Err() == nil {
		return nil, spec.Errorf("%w; nothing was made", err)
	}
	return r, err
}

func (r *Restoration) read(ctx context.Context, take func(*engine.Group) error, item func(export.Kind, []byte) error) (checksum string, err error) {
	object, err := r.file.Open(ctx, r.file.Name)
	if err != nil {
		return "", fmt.Errorf("the export %s: %w", r.file.URL, err)
	}
	defer object.Close()
	groups := 0
	checksum, err = export.Read(object, func(h export.Header) (err error) {
		if r.state.Engine == nil {
			r.Header = h
			if r.state.Engine, err = engine.NewReader(engine.ConfigOf(&h.Spec)); err != nil {
				return fmt.Errorf("%w: %w", export.ErrDamaged, err)
			}
		}
		return nil
	}, func(kind export.Kind, data []byte) error {
		var g *engine.Group
		err := errors.Join(ctx.Err(), item(kind, data))
		switch {
		case err != nil || kind != export.Keys && kind != export.Group:
			return err
		case r.ByGroup() != (kind == export.Group):
			return export.ErrDamaged
		case kind == export.Keys:
			g, err = r.state.Engine.ReadKeys(data)
		default:
			g, groups = r.state.Engine.NewGroup(groups), groups+1
			err = g.Restore(data)
		}
		if err != nil {
			return err
		}
		return take(g)
	})
	if err == nil && r.ByGroup() && groups != r.Spec.KeyGroups {
		err = export.ErrDamaged
	}
	if err != nil {
		return "", fmt.Errorf("the export %s: %w", r.file.URL, err)
	}
	return checksum, nil
}

// Keys returns how many keys the export has, as status counts them.
func (r *Restoration) Keys() int64 { return r.state.Summary.Keys }

// Edited returns the export's spec with the settings that were given.
func (r *Restoration) Edited(edit func(*spec.Spec) error) (spec.Spec, error) {
	base := r.Spec
	base.Batch = false
	s, err := base.Edited(func(s *spec.Spec) error {
		s.Start = ""
		before := s.Source
		if err := edit(s); err != nil {
			return mistake(err)
		}
		if s.Stream != before.Stream || s.From != before.From { // those were places in the old source
			if s.Stop == before.Stop {
				s.Stop = ""
			}
			if s.Stream == "" && slices.Equal(s.Subjects, before.Subjects) {
				s.Subjects = nil
			}
		}
		return nil
	})
	if err != nil {
		return s, err
	}
	return s, r.fits(s)
}

// fits refuses a spec under which the state would mean something else.
func (r *Restoration) fits(s spec.Spec) error {
	for _, d := range spec.Diff(r.Spec, s) {
		if slices.Contains([]string{"key", "key-type", "handler", "aggregate-window", "aggregate-slide", "session-gap", "dedupe"}, d.Name) {
			return spec.Errorf("in the export %s, %s; its state holds only under that setting", r.file.URL, d)
		}
	}
	if r.Spec.KeyedWatermark() && !s.KeyedWatermark() {
		return spec.Errorf("the export %s has event-time timers; give --event-timers", r.file.URL)
	}
	return nil
}

// locate finds out whether a spec reads the export's own stream, and then returns it with the
// start that follows the export.
func (r *Restoration) locate(ctx context.Context, registry *control.Registry, s spec.Spec) (spec.Spec, error) {
	if s.OwnsSource() {
		return s, nil
	}
	origin, err := registry.InspectSource(ctx, s)
	if err != nil || origin.Stream != r.Stream {
		return s, err
	}
	read := source.Trace{Through: r.Through, Stamp: source.Stamp{Created: r.Created, Mark: r.Mark}}
	if found, err := source.New(registry.JetStream(), origin, &s, layout.Layout{}, nil).Find(ctx, read); err != nil {
		return s, err
	} else if !found.Same {
		return s, spec.Errorf("the export has stream %s up to sequence %d, and the stream of that name here is another; "+
			"say where to go on in it with --start: all, new, a sequence or a time", r.Stream, r.Through)
	}
	s.Start = strconv.FormatUint(r.Through+1, 10)
	if err := s.Normalize(); err != nil {
		return s, err
	}
	if _, err := registry.InspectSource(ctx, s); err != nil {
		return s, fmt.Errorf("going on after the export's sequence: %w", err)
	}
	r.GoesOn = true
	return s, nil
}

// Create is the function of that name for a pipeline that starts with the export's state. The same
// call again finishes an interrupted one, and changes nothing after one that was whole. A --start that
// was given stands.
func (r *Restoration) Create(ctx context.Context, registry *control.Registry, s spec.Spec, t *target.Target, startGiven bool) (p *control.Pipeline, err error) {
	if p, err := registry.Get(ctx, s.Name); err == nil && p.State().Restored == r.checksum && !startGiven {
		s.Start = p.Spec.Start // the stream may have moved on since
	} else if !startGiven {
		if s, err = r.locate(ctx, registry, s); err != nil {
			return nil, err
		}
	}
	r.GoesOn = s.Start == strconv.FormatUint(r.Through+1, 10) && (s.Stream == r.Stream || s.From != "" && s.From == r.Spec.From)
	return create(ctx, registry, control.Draft{Spec: s, Named: true, Restored: r.checksum, Prepare: func(p *control.Pipeline) error {
		return r.seed(ctx, p, p.Source.First)
	}}, t)
}

// seed gives the export's state to a pipeline that is being made, whose keyed stage reads from a sequence.
func (r *Restoration) seed(ctx context.Context, p *control.Pipeline, first uint64) error {
	state, clock, had := r.state, r.state.Summary.Clock, r.Since
	state.Each = func(ctx context.Context, take func(*engine.Group) error) error {
		sum, err := r.read(ctx, take, func(export.Kind, []byte) error { return nil })
		if err == nil && sum != r.checksum {
			err = fmt.Errorf("the export %s changed while it was being read", r.file.URL)
		}
		return err
	}
	state.Others = engine.Summary{Counts: engine.Counts{DeadLetters: uint64(r.shuffle.DeadLetters), Tally: r.shuffle.Tally}, Late: uint64(r.shuffle.Late)}
	state.Settled = state.Summary.Counts.DeadLetters + state.Others.Counts.DeadLetters
	if r.shuffle.Clock != nil {
		clock = *r.shuffle.Clock
	}
	var through uint64
	if r.GoesOn {
		through = r.Through
	} else {
		state.Resumed, had = watermark.Of(time.Now()), nil
		clock.Stored = state.Resumed
	}
	if closed := r.closedByEnd(); closed > clock.Watermark {
		// That may be ahead of the clock, and a quiet source must not keep it there.
		clock = watermark.Generator{Watermark: closed, Stored: max(watermark.Of(time.Now()), closed+watermark.Span(p.Spec.Lateness))}
		state.Summary.Clock, state.Resumed = clock, clock.Stored
		warn(ctx, []string{fmt.Sprintf("the exported pipeline had ended, which emitted all its windows; the watermark starts at %s, so that none is emitted again",
			closed.Time().Format(time.RFC3339))})
	}
	since, err := control.Since(had, &r.Spec, &p.Spec, first)
	if err != nil {
		return err
	}
	// The target's copy of a spec may be older than what the state has come to need.
	if err := p.Restore(ctx, state.Settled, since, r.Spec.Has(spec.StateVersions)); err != nil {
		return err
	}
	if p.Spec.SkipShuffle {
		state.Input = through
	} else if err := shuffle.Seed(ctx, p, through, clock, p.ConfirmCreating); err != nil {
		return err
	}
	if p.Spec.Dedupe != "" {
		if err := r.seen.Seed(ctx, p, p.ConfirmCreating); err != nil {
			return err
		}
	}
	return worker.Seed(ctx, p, state, p.ConfirmCreating)
}

// closedByEnd returns the watermark that keeps closed what an end has emitted, or watermark.None. As
// ever, an event from the far future does not move it: it goes no further than one of the export's time could.
func (r *Restoration) closedByEnd() watermark.Time {
	const ahead = time.Minute
	return min(r.state.Summary.Ended, watermark.Of(r.Time.Add(ahead+r.Spec.AggregateWindow+2*r.Spec.SessionGap)))
}

// checkRestore checks the export against the spec that a target has kept, and against the source.
func (c *Continuation) checkRestore(ctx context.Context, s spec.Spec) (err error) {
	r := c.Restore
	if !s.HasKeyed() {
		return spec.Errorf("its pipeline has no keyed stage for --restore")
	} else if err := r.fits(s); err != nil {
		return err
	}
	s.Start = ""
	if s, err = r.locate(ctx, c.Registry, s); err != nil && c.Start == "" {
		return err
	}
	if s.WritesOutputs() && r.GoesOn && c.Start == "" {
		c.Start = s.Start
		warn(ctx, []string{"rows that the old pipeline wrote after the export will be written again"})
	}
	return nil
}

// join is seed for a takeover, whose files stage goes on from an origin. On the export's own stream
// the keyed stage goes on from the export, which moves the origin back if that is earlier.
func (r *Restoration) join(ctx context.Context, p *control.Pipeline, origin *source.Origin) error {
	first := origin.First
	if r.GoesOn {
		if first = r.Through + 1; origin.First < first && p.Spec.Dedupe != "" {
			return spec.Errorf("its files end at sequence %d, before the export's %d, so --dedupe would take the records between for duplicates; "+
				"give --restore an earlier export, or --fresh-state", origin.First-1, r.Through)
		}
		origin.First = min(origin.First, first)
	}
	return r.seed(ctx, p, first)
}
