package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// stopMargin is how long after a --stop time the server may still be storing a message that it stamped before.
const stopMargin = time.Second

// LastBefore finds by bisection the last message that was stored before t, or returns 0.
func LastBefore(ctx context.Context, stream *streams.Stream, state jetstream.StreamState, t time.Time) (seq uint64, err error) {
	if state.Msgs == 0 || !state.FirstTime.Before(t) {
		return 0, nil
	}
	for low, high := state.FirstSeq, state.LastSeq; low <= high; {
		middle := low + (high-low)/2
		m, err := stream.Next(ctx, ">", middle)
		if err != nil {
			return 0, err
		}
		if m != nil && m.Seq <= high && m.Time.Before(t) {
			seq, low = m.Seq, m.Seq+1
		} else {
			high = middle - 1
		}
	}
	return seq, nil
}

// bound moves an origin, which begins with all that the stream holds, to the spec's --start and --stop.
func (o *Origin) bound(ctx context.Context, stream *streams.Stream, info *jetstream.StreamInfo, s *spec.Spec) (err error) {
	if s.Start != "" {
		if o.First, err = o.start(ctx, stream, info, s.Start); err != nil {
			return err
		}
		o.Floats = false
	}
	last, final, err := stopIn(ctx, stream, info, s.Stop)
	if err != nil || !final {
		return err
	}
	if last < o.First && o.First <= o.Held || last+1 < o.First {
		return spec.Errorf("--stop %s leaves nothing to read: stream %s would be read from sequence %d", s.Stop, o.Stream, o.First)
	}
	o.Stop = &last
	return nil
}

// start returns the first sequence to read, or says what a reader from there would miss.
func (o *Origin) start(ctx context.Context, stream *streams.Stream, info *jetstream.StreamInfo, text string) (uint64, error) {
	start, _ := spec.ParseBound(text)
	state, holds := info.State, "it holds no message"
	if o.First <= state.LastSeq {
		holds = fmt.Sprintf("it holds sequences %d to %d", o.First, state.LastSeq)
	}
	if o.First == state.FirstSeq && state.Msgs > 0 {
		holds += ", the first stored at " + state.FirstTime.UTC().Format(time.RFC3339Nano)
	}
	switch {
	case text == spec.StartNew:
		return state.LastSeq + 1, nil
	case start.Seq > state.LastSeq+1:
		return 0, spec.Errorf("--start %s is beyond the end of stream %s: %s; give --start new to read only what comes next", text, o.Stream, holds)
	case start.Seq >= o.First:
		return start.Seq, nil
	case start.Seq > 0:
		return 0, spec.Errorf("--start %s: sequences %d to %d are gone from stream %s: %s; give --start all to go without them", text, start.Seq, o.First-1, o.Stream, holds)
	case start.Time.After(info.TimeStamp):
		return 0, spec.Errorf("--start %s is in the future; give --start new to read only what comes next", text)
	}
	before, err := LastBefore(ctx, stream, state, start.Time)
	whole := o.First == 1 || o.First == state.FirstSeq && state.FirstTime.Equal(start.Time) || !state.LastTime.IsZero() && state.LastTime.Before(start.Time)
	if err == nil && before+1 < o.First && !whole {
		err = spec.Errorf("--start %s: sequences up to %d are gone from stream %s, and with them any from that time on: %s; give --start all to go without them",
			text, o.First-1, o.Stream, holds)
	}
	return max(before+1, o.First), err
}

// stopIn returns the last sequence that a stream holds before a --stop, and whether no other can come.
func stopIn(ctx context.Context, stream *streams.Stream, info *jetstream.StreamInfo, text string) (last uint64, final bool, err error) {
	state := info.State
	switch stop, stops := spec.ParseBound(text); {
	case !stops:
		return state.LastSeq, false, nil
	case stop.Seq > 0:
		return min(state.LastSeq, stop.Seq), state.LastSeq >= stop.Seq, nil
	case state.LastTime.Before(stop.Time):
		return state.LastSeq, info.TimeStamp.After(stop.Time.Add(stopMargin)), nil
	default:
		// What has gone from the front may have come before the stop, and is then a gap.
		last, err = LastBefore(ctx, stream, state, stop.Time)
		return max(last, max(state.FirstSeq, 1)-1), err == nil, err
	}
}

// stop is stopIn, unless the pipeline has stored the answer.
func (s *Source) stop(ctx context.Context, info *jetstream.StreamInfo) (last uint64, final bool, err error) {
	if last, final := s.pipeline.StopsAt(); final {
		return last, true, nil
	}
	if last, final, err = stopIn(ctx, s.stream, info, s.spec.Stop); final {
		last = max(last, s.First-1)
	}
	return last, final, err
}

// Stopped returns the last sequence before --stop, once the source has come that far.
func (s *Source) Stopped(ctx context.Context) (last uint64, stopped bool, err error) {
	_, info, err := s.last(ctx)
	if info == nil {
		return 0, false, err
	}
	return s.stop(ctx, info)
}

// Until returns the source as far as a barrier. A reader that would follow it to
// its end waits at that sequence instead, until it is closed.
func (s *Source) Until(through uint64) *Source {
	bounded := New(s.js, s.Origin, s.spec, s.layout, s.pipeline)
	bounded.barrier = &through
	return bounded
}

// Beyond reports whether a sequence comes after the barrier that bounds s.
func (s *Source) Beyond(seq uint64) bool { return s.barrier != nil && seq > *s.barrier }

// bounds keep a reader that follows the source from passing a barrier or --stop.
type bounds struct {
	barred  bool
	stop    spec.Bound
	through uint64 // of the last batch
	over    bool
}

// boundsFor returns a reader's bounds, and the end of its range.
func (s *Source) boundsFor(from, to uint64) (bounds, uint64) {
	if to != 0 {
		return bounds{}, to
	}
	b := bounds{barred: s.barrier != nil, through: max(from, s.First, 1) - 1}
	if b.stop, _ = spec.ParseBound(s.spec.Stop); b.barred {
		to = max(*s.barrier, 1) // a range cannot end at 0
		b.over = *s.barrier == 0
	}
	return b, to
}

// Next is streams.Reader.Next, within the source's bounds.
func (r *Reader) Next(ctx context.Context) (batch streams.Batch, err error) {
	if r.bounds.over {
		err = io.EOF
	} else if batch, err = r.next(ctx); err == nil && r.bounds.stop != (spec.Bound{}) {
		batch, err = r.upToStop(ctx, batch)
	}
	if err == nil && r.verdicts != nil { // only now, since there are none beyond --stop
		err = r.verdicts.mark(ctx, &batch)
	}
	if i := slices.IndexFunc(batch.Gaps, func(g streams.Gap) bool { return !g.Inner }); err == nil && i >= 0 && r.strict && !r.s.spec.AllowGaps {
		return streams.Batch{}, r.s.gapError(batch.Gaps[i])
	}
	if r.bounds.barred && errors.Is(err, io.EOF) {
		<-ctx.Done()
		err = ctx.Err()
	}
	return batch, err
}

// upToStop returns the part of a batch that comes before --stop.
func (r *Reader) upToStop(ctx context.Context, batch streams.Batch) (streams.Batch, error) {
	b, n := &r.bounds, len(batch.Messages)
	last, known := r.s.pipeline.StopsAt()
	switch {
	case known:
	case b.stop.Seq > 0:
		last = b.stop.Seq
	case n > 0 && batch.Messages[n-1].Seq == batch.Through && batch.Messages[n-1].Time.Before(b.stop.Time):
		last = batch.Through
	default:
		var err error
		if last, err = r.s.Last(ctx); err != nil {
			return streams.Batch{}, err
		}
	}
	if b.over = batch.Through > last; b.over {
		batch.Through = max(last, b.through)
		batch.Messages = slices.DeleteFunc(batch.Messages, func(m streams.Message) bool { return m.Seq > last })
		batch.Gaps = slices.DeleteFunc(batch.Gaps, func(g streams.Gap) bool { return g.First > last })
		for i := range batch.Gaps {
			batch.Gaps[i].Last = min(batch.Gaps[i].Last, last)
		}
	}
	b.through = batch.Through
	return batch, nil
}

// Sample returns the first n messages that a pipeline with this origin would read. It makes no consumer.
func Sample(ctx context.Context, js jetstream.JetStream, origin Origin, s *spec.Spec, n int) (messages []streams.Message, err error) {
	source := New(js, origin, s, layout.New(js, nil, s.Name, ""), nil)
	for after := origin.First - 1; len(messages) < n; {
		m, err := source.OldestAfter(ctx, after)
		if m == nil || origin.Stop != nil && m.Seq > *origin.Stop {
			return messages, err
		}
		if after = m.Seq; source.packed {
			if whole, err := source.restore(ctx, m, nil); err != nil {
				return nil, err
			} else if !whole || len(m.Data) == 0 {
				continue
			}
		}
		messages = append(messages, *m)
	}
	return messages, nil
}
