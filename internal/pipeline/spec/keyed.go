package spec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/state/aggregate"
)

const (
	// maxSlides is the most windows that an event may be in: a day, by the minute.
	maxSlides = 1440
	// maxSpan bounds a window, a gap and the lateness, so that no sum of times overflows.
	maxSpan = 100 * 365 * 24 * time.Hour
)

// KeyedOutput is the windows of the keyed stage, and what it emits.
type KeyedOutput struct {
	AggregateWindow time.Duration `json:"aggregate-window,omitempty" needs:"aggregate" help:"keep the aggregates for each key and window of event time of this length, and emit a row when it closes"`
	AggregateSlide  time.Duration `json:"aggregate-slide,omitempty" needs:"aggregate-window" help:"start a window this often (default: when the last one ends)"`
	SessionGap      time.Duration `json:"session-gap,omitempty" needs:"aggregate" help:"keep the aggregates for each key and session, which ends this long after its last event"`
	Emit            string        `json:"emit,omitempty" change:"tunable" help:"changes: also emit a row for each key that a commit changed"`
	PackOutputs     bool          `json:"pack-outputs,omitempty" change:"tunable" help:"under load, send outputs in packs of JSON Lines (default: one a message)"`
	EventTimers     bool          `json:"event-timers,omitempty" change:"tunable" needs:"handler" help:"keep a watermark for the handler's event-time timers (default: on for a new pipeline)"`
}

// CallTimeout is how long a call of the handler may take.
func (s *Spec) CallTimeout() time.Duration { return cmp.Or(s.HandlerTimeout, 30*time.Second) }

// KeyedWindows reports whether the aggregates are kept by window or session.
func (s *Spec) KeyedWindows() bool { return s.AggregateWindow > 0 || s.SessionGap > 0 }

// KeyedWatermark reports whether the keyed stage follows event time.
func (s *Spec) KeyedWatermark() bool { return s.KeyedWindows() || s.Has(Watermarks) }

// EmitsChanges reports whether each commit emits the keys that it changed.
func (s *Spec) EmitsChanges() bool { return s.Emit == "changes" }

// HasOutputs reports whether the keyed stage may emit anything.
func (s *Spec) HasOutputs() bool { return s.Handler != "" || s.KeyedWindows() || s.EmitsChanges() }

// PacksOutputs reports whether a large commit's outputs go out in packs.
func (s *Spec) PacksOutputs() bool { return s.PackOutputs || !s.Has(SingleOutputs) }

// Aggregates returns the parsed --aggregate of a normalized spec.
func (s *Spec) Aggregates() (*aggregate.List, error) {
	return aggregate.Parse(s.Aggregate, s.AggregateOptions())
}

// AggregateOptions says how --aggregate is read.
func (s *Spec) AggregateOptions() aggregate.Options {
	return aggregate.Options{ByTime: s.KeyedWindows(), NoDistinct: !s.Has(DistinctCounts)}
}

func (s *Spec) normalizeKeyedOutput() error {
	if !s.HasKeyed() {
		return nil
	}
	if s.Emit != "" {
		if err := choose("emit", &s.Emit, "changes", "none"); err != nil {
			return err
		}
	}
	if err := s.checkKeyedWindows(); err != nil {
		return err
	}
	switch {
	case s.PackOutputs && !s.HasOutputs():
		return errors.New("--pack-outputs has no effect without outputs: those come of --handler, --aggregate-window, --session-gap or --emit changes")
	case s.Handler == "" && s.HasOutputs():
		s.Require(SingleOutputs)
	case s.Handler != "":
		s.adopt(SingleOutputs)
		if s.adopt(Watermarks); s.EventTimers || s.Lateness > 0 && !s.Windowed() {
			s.Require(Watermarks)
		}
		return nil
	}
	return s.checkAggregates()
}

func (s *Spec) checkKeyedWindows() error {
	slide := cmp.Or(s.AggregateSlide, s.AggregateWindow)
	switch {
	case !s.KeyedWindows():
		return nil
	case s.AggregateWindow > 0 && s.SessionGap > 0:
		return errors.New("give --aggregate-window or --session-gap, not both")
	case max(s.AggregateWindow, s.SessionGap, s.Lateness) > maxSpan:
		return errors.New("--aggregate-window, --session-gap and --lateness are at most 100 years")
	case (s.SessionGap+s.AggregateWindow)%time.Millisecond != 0 || slide%time.Millisecond != 0:
		return errors.New("--aggregate-window, --aggregate-slide and --session-gap are in whole milliseconds")
	case s.SessionGap > 0:
		return nil
	case s.AggregateWindow/slide > maxSlides:
		return fmt.Errorf("--aggregate-slide %s would put each event in %d windows of %s, and the limit is %d; use a longer slide or a shorter window",
			slide, s.AggregateWindow/slide, s.AggregateWindow, maxSlides)
	case s.AggregateWindow%slide != 0:
		return fmt.Errorf("--aggregate-window %s must be a whole number of slides of %s", s.AggregateWindow, slide)
	}
	return nil
}

func (s *Spec) checkAggregates() error {
	list, err := aggregate.Parse(s.Aggregate, aggregate.Options{})
	if err != nil {
		return err
	}
	if list.HasDistinct() {
		s.adopt(DistinctCounts)
	}
	if list.Extended() {
		s.Require(MoreAggregates)
	}
	for _, label := range list.Labels() {
		if s.HasOutputs() && slices.Contains([]string{"key", "window_start", "window_end", "open"}, strings.ToLower(label)) {
			return fmt.Errorf("--aggregate: each row has a field %s of its own; give the aggregate another name", strings.ToLower(label))
		}
	}
	return nil
}
