package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/versioned"
)

// gapText begins the reason of a halt on a gap, in every release. Accept reads it back.
const gapText = "sequences %d to %d of stream %s were removed before they were read"

// GapError is a gap in the source that a stage may not pass.
type GapError struct {
	streams.GapError
	Pipeline string
}

func (e *GapError) Error() string { return fmt.Sprintf(gapText, e.First, e.Last, e.Stream) }
func (e *GapError) Unwrap() error { return &e.GapError }

// Remedy says how to go on.
func (e *GapError) Remedy() string {
	return "raise the stream's limits if they are the cause; `millrace update " + e.Pipeline + " --accept-gap` then records the loss and goes on after it"
}

func (s *Source) gapError(g streams.Gap) error {
	return &GapError{streams.GapError{Stream: s.Stream, First: g.First, Last: g.Last}, s.spec.Name}
}

// ErrNoGap means that a pipeline is not halted on a gap in its source.
var ErrNoGap = errors.New("it is not halted on a gap in its source")

// errOvertaken asks for another try, whose start will float further.
var errOvertaken = errors.New("the source's limits overtook the first read; starting again further on")

// Accepted is the one gap that an operator has accepted. A source at its limits
// goes on losing messages until a stage reads again, so the gap's end is open.
type Accepted struct {
	// Through is the last sequence that was known to be lost.
	Through uint64 `json:"through"`
	// Until is the source's last sequence at the time. A stage that has read nothing
	// since the gap may find that it goes on there.
	Until uint64 `json:"until"`
}

// Accept returns what lets every stage pass the gap that a halt's reason names.
func (s *Source) Accept(ctx context.Context, reason string) (Accepted, error) {
	var halted streams.GapError
	_, err := fmt.Sscanf(reason, gapText, &halted.First, &halted.Last, &halted.Stream)
	if err != nil || halted.Stream != s.Stream {
		return Accepted{}, ErrNoGap
	}
	info, err := s.stream.Info(ctx)
	if err != nil {
		return Accepted{}, err
	}
	_, expired := s.pipeline.Upstream()
	return Accepted{Through: max(halted.Last, max(info.State.FirstSeq, 1)-1, expired), Until: info.State.LastSeq}, nil
}

// Standing is what a stage has done with the sequences before some gaps.
type Standing struct {
	// Fresh says that it has made no record durable.
	Fresh  bool
	Passed gap.Record
}

// Pass judges the gaps of one read, whose first message has the sequence first,
// or 0 if it had none. It returns what the stage must record as it goes on, or a
// *GapError. It asks for the stage's standing only where that decides.
func (s *Source) Pass(ctx context.Context, gaps []streams.Gap, first uint64, standing func() (Standing, error)) (passed gap.Record, err error) {
	for _, g := range gaps {
		if g.Inner {
			// Somebody has deleted these on purpose, since checkSettings would have halted the read.
			if g.Last > s.Held {
				passed.Gaps = append(passed.Gaps, gap.Of(max(g.First, s.Held+1), g.Last))
			}
			continue
		}
		floats, lost, err := s.weigh(ctx, g)
		if err != nil {
			return passed, err
		} else if !lost {
			continue
		}
		var before Standing
		accepted := s.spec.AllowGaps || g.First <= s.Accepted.Through
		if g.First <= floats || !accepted && g.First <= s.Accepted.Until {
			if before, err = standing(); err != nil {
				return passed, err
			}
			accepted = accepted || g.First <= s.Accepted.Until && before.Passed.With(passed).Reaches(g.First-1)
		}
		if g.First <= floats && before.Fresh {
			if first == 0 || first > g.Last {
				passed.Start = min(g.Last, floats) + 1
				g.First = passed.Start
			} else if !accepted {
				return passed, errOvertaken
			}
		}
		switch {
		case g.First > g.Last:
		case accepted:
			passed.Gaps = append(passed.Gaps, gap.Of(g.First, g.Last))
		default:
			return passed, s.gapError(g)
		}
	}
	return passed.With(gap.Record{}), nil
}

// Warn logs the gaps that a stage is passing.
func Warn(ctx context.Context, passed gap.Record) {
	if n := len(passed.Gaps); n > 0 {
		zerolog.Ctx(ctx).Warn().Uint64("missing", passed.Missing()).Uint64("first", passed.Gaps[0].First).Uint64("last", passed.Gaps[n-1].Last).
			Msg("messages were removed from the source before they were read; going on, and recording the gap")
	}
}

// keyedGaps is the stored record of the keyed stage. The files stage has its own in its commits.
type keyedGaps struct {
	V int `json:"v"`
	gap.Record
}

const keyedGapsVersion = 1

func (s *Source) keyedGapsFence() *streams.Fence {
	return s.layout.States().Fence(s.layout.States().Subject("gaps"))
}

func (s *Source) readKeyedGaps(ctx context.Context, fence *streams.Fence) (gap.Record, error) {
	m, err := fence.Sync(ctx)
	if err != nil || m == nil {
		return gap.Record{}, err
	}
	var stored keyedGaps
	if err := versioned.Unmarshal(m.Data, &stored, &stored.V, keyedGapsVersion); err != nil {
		return gap.Record{}, &streams.DamageError{Stream: s.layout.States().Name(), Subject: m.Subject, Seq: m.Seq, Detail: err.Error()}
	}
	return stored.Record, nil
}

// KeyedGaps returns what the keyed stage has passed.
func (s *Source) KeyedGaps(ctx context.Context) (gap.Record, error) {
	return s.readKeyedGaps(ctx, s.keyedGapsFence())
}

// PassKeyed is Pass for a batch of the keyed stage, and stores the record. Call it
// before anything after the gaps is committed, and only after checking that no
// successor has taken over since the batch came: one may have read what is missing.
func (s *Source) PassKeyed(ctx context.Context, batch streams.Batch, fresh bool) error {
	var first uint64
	if len(batch.Messages) > 0 {
		first = batch.Messages[0].Seq
	}
	for fence := s.keyedGapsFence(); ; {
		stored, err := s.readKeyedGaps(ctx, fence)
		if err != nil {
			return err
		}
		passed, err := s.Pass(ctx, batch.Gaps, first, func() (Standing, error) { return Standing{fresh, stored}, nil })
		next := stored.With(passed)
		if err != nil || reflect.DeepEqual(next, stored) {
			return err
		}
		data, err := json.Marshal(keyedGaps{keyedGapsVersion, next})
		if err != nil {
			return err
		}
		if seq, err := fence.Append(ctx, streams.Message{Data: data}); err == nil {
			Warn(ctx, passed)
			return s.layout.States().Purge(ctx, s.layout.States().Subject("gaps"), seq)
		} else if !errors.Is(err, streams.ErrFenced) {
			return err
		}
	}
}
