package writer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter/replay"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

const (
	// The source is polled, since following it would mean reading it twice. The
	// pause grows while it stands still. An end or a flush wakes the cutter at once.
	busyPoll, idlePoll = 20 * time.Millisecond, 5 * time.Second
	// idleCut is the longest time between the empty bundles of an idle continuous pipeline.
	idleCut = time.Minute
	// inTransit allows for an event's way from its publisher to the source.
	inTransit = 500 * time.Millisecond
	// lossConfirmed outlasts a new leader's catching up.
	lossConfirmed = 5 * time.Second
)

// cutter decides where the next bundle ends. Every writer has one, and the
// fence lets one of them win.
type cutter struct {
	spec    *spec.Spec
	probe   probeFunc
	growth  growFunc
	replays *replay.Reader
	gauge   *source.Gauge
	// pressed says that the source's limits let what follows previous wait no longer.
	pressed bool

	previous commit.Bundle
	cutAt    time.Time // of previous, and never in this clock's future
	sizer    sizer
	grown    bool      // growth has been asked about the next bundle
	last     uint64    // the source's last sequence
	grewAt   time.Time // when that was seen to change
	// sampling is since when records have waited from which to infer columns.
	sampling time.Time
}

// cut appends bundles to the queue until the last one stands there.
func (r *run) cut(ctx context.Context) error {
	fence := r.p.Cuts().Fence(r.p.Cuts().Subject())
	c := &cutter{spec: &r.p.Spec, probe: r.p.Source.Probe, growth: r.growth, gauge: r.p.Source.Gauge(), grewAt: time.Now()}
	c.replays = replay.NewReader(r.p, control.Files)
	if err := r.checkRestored(ctx); err != nil {
		return err
	}
	progress, err := r.p.Progress(ctx, control.Files)
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		previous, err := r.lastCut(ctx, fence)
		if err == nil && first {
			// After a restore, new messages may have taken the sequences that are cut.
			err = r.p.Source.CheckMark(ctx, previous.Mark)
		}
		if err != nil {
			return err
		} else if previous.Number+1 < progress.Bundles {
			return control.Lostf("NATS has lost writes: %d bundles were written, but only %d are cut", progress.Bundles, previous.Number+1)
		}
		c.follow(previous, time.Now())
		if err := r.cutOn(ctx, c, fence); !errors.Is(err, streams.ErrFenced) {
			return err
		}
	}
}

// lastCut syncs the fence, and then the state: a barrier that is not in that state
// will fence the next append.
func (r *run) lastCut(ctx context.Context, fence *streams.Fence) (commit.Bundle, error) {
	m, err := fence.Sync(ctx)
	if err == nil {
		_, err = r.p.Refresh(ctx)
	}
	if err != nil || m == nil {
		return commit.Bundle{Number: -1, Source: commit.After(max(r.p.Source.First, 1) - 1)}, err
	}
	return r.decodeCut(m)
}

// cutOn cuts until the last bundle, or until another writer cuts first.
func (r *run) cutOn(ctx context.Context, c *cutter, fence *streams.Fence) error {
	for !c.previous.Last {
		changed, now := r.p.Changed(), time.Now()
		state := r.p.State()
		if err := r.heed(ctx, state, c.previous); err != nil {
			return err
		}
		last := state.Last
		var err error
		if !state.Ended() {
			if last, err = c.look(ctx); err != nil {
				return err
			}
		}
		bundle, due, err := r.nextReplay(ctx, c, state, last, now)
		if err == nil && !due {
			bundle, due, err = c.next(ctx, state, last, now)
		}
		if err == nil && due && !state.Ended() && state.Barrier == nil && !r.p.Spec.OwnsSource() {
			// Another's stream goes on after the end, and what was just seen of it
			// comes before the end only if the pipeline is still open.
			state, err = r.p.Refresh(ctx)
			due = state.Phase == control.Open
		}
		if err != nil {
			return err
		}
		if due {
			if err := r.appendCut(ctx, fence, &bundle); err != nil {
				return err
			}
			c.follow(bundle, now)
			continue
		}
		select {
		case <-changed:
		case <-time.After(max(c.gauge.Pace(c.pause(time.Now())), busyPoll)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (r *run) appendCut(ctx context.Context, fence *streams.Fence, bundle *commit.Bundle) (err error) {
	// Inferring before the cut makes the columns those of the first records,
	// whichever bundle is written first.
	err = r.beforeBarrier(ctx, *bundle, func(ctx context.Context) (err error) {
		bundle.Schema, err = r.schemaFor(ctx, *bundle)
		return err
	})
	if err != nil {
		return err
	}
	if !bundle.Source.Empty() {
		var err error
		if bundle.Mark, err = r.p.Source.MarkAt(ctx, bundle.Source.Last); err != nil {
			return err
		}
	}
	if _, err := fence.Append(ctx, streams.Message{Data: bundle.Encode()}); err != nil {
		return err
	}
	r.metrics.cuts.WithLabelValues(r.p.Spec.Name).Inc()
	return nil
}

func (r *run) decodeCut(m *streams.Message) (commit.Bundle, error) {
	bundle, err := commit.DecodeBundle(m.Data)
	if err != nil {
		return bundle, &streams.DamageError{Stream: r.p.Cuts().Name(), Subject: m.Subject, Seq: m.Seq, Detail: err.Error()}
	}
	return bundle, nil
}

// follow starts on the bundle after previous.
func (c *cutter) follow(previous commit.Bundle, now time.Time) {
	c.previous, c.cutAt, c.sampling = previous, now, time.Time{}
	if previous.Time != 0 && previous.Time.Time().Before(now) {
		c.cutAt = previous.Time.Time()
	}
	if previous.Replay != 0 {
		c.grewAt = now // its windows need cuts to close, like those of new records
	}
	c.grown = false
	c.sizer = sizer{want: uint64(c.spec.BundleSize), through: previous.Source.Last}
}

func (c *cutter) continuous() bool { return c.spec.Windowed() && !c.spec.Batch }

// next returns the next bundle, if one is due. The source ended at last no earlier than now.
func (c *cutter) next(ctx context.Context, state control.State, last uint64, now time.Time) (b commit.Bundle, due bool, err error) {
	if last != c.last {
		c.last, c.grewAt = last, now
	}
	if last < c.previous.Source.Last {
		// New records would take sequences that count as written.
		if now.Sub(c.grewAt) > lossConfirmed {
			err = &streams.LostError{Stream: state.Source.Stream,
				Detail: fmt.Sprintf("it ends at sequence %d, but bundle %d reaches %d", last, c.previous.Number, c.previous.Source.Last)}
		}
		return b, false, err
	}
	if state.Barrier != nil {
		return c.toBarrier(ctx, state, last, now)
	}
	if c.sampling.IsZero() && last > c.previous.Source.Last && state.Columns == "" && format.HasColumns(c.spec.Format) {
		c.sampling = now
	}
	b = c.previous.Next(state.InForce(), state.Barriers)
	end, full, err := c.fill(ctx, b, last)
	if err != nil {
		return b, false, err
	}
	switch {
	case full:
		// Never the last bundle: whether the end is known yet is a matter of timing.
	case state.Ended():
		end, b.Last = last, true
	case c.continuous() && !now.Before(c.dueAt()), c.pressed && last > c.previous.Source.Last:
		end = last
	case min(state.Flush, last) > c.previous.Source.Last:
		end = min(state.Flush, last)
	default:
		return b, false, nil
	}
	b.Source.Last = end
	if c.spec.Windowed() {
		b.Time, b.CaughtUp, b.Backlog = commit.MillisOf(now), end == last, last-end
	}
	return b, true, nil
}

// fill returns the sequence at which the empty bundle b is full, if that is no later than last.
func (c *cutter) fill(ctx context.Context, b commit.Bundle, last uint64) (end uint64, full bool, err error) {
	if b.Source.Last, full, err = c.sizer.full(ctx, c.probe, last); err != nil || !full || c.grown {
		return b.Source.Last, full, err
	}
	factor, err := c.growth(ctx, b)
	if err != nil {
		return 0, false, err
	}
	c.grown, c.sizer.want = true, c.sizer.want*uint64(factor)
	return c.sizer.full(ctx, c.probe, last)
}

// dueAt is when a continuous pipeline cuts whatever there is. Cuts are the
// finalizer's only clock, so empty ones keep coming until every window has had
// time to close, and then ever more rarely.
func (c *cutter) dueAt() time.Time {
	interval := c.spec.BundleInterval
	if !c.sampling.IsZero() {
		return c.sampling.Add(interval) // one or two records are a poor sample
	}
	if c.last > c.previous.Source.Last {
		return c.cutAt.Add(min(interval, c.untilClosing()))
	}
	idle := c.cutAt.Sub(c.grewAt) - (c.spec.Window + c.spec.Lateness + 3*interval)
	return c.cutAt.Add(max(interval, min(idle/4, idleCut)))
}

// untilClosing is the time from the previous cut until events that keep up with
// the clock will have closed another window, whose files need a cut to commit.
func (c *cutter) untilClosing() time.Duration {
	watermark := c.cutAt.Add(-c.spec.Lateness - inTransit)
	return commit.MillisOf(watermark).WindowStart(c.spec.Window).Time().Add(c.spec.Window).Sub(watermark)
}

// pause is how long to wait before looking at the source again.
func (c *cutter) pause(now time.Time) time.Duration {
	if !c.continuous() || c.previous.Closes && now.After(c.dueAt()) {
		return min(max(now.Sub(c.grewAt)/4, busyPoll), idlePoll)
	}
	// Between intervals only a full bundle is cut, which can wait a little.
	pause := min(max(now.Sub(c.grewAt), 5*busyPoll), idlePoll, c.spec.BundleInterval)
	return max(min(pause, c.dueAt().Sub(now)), busyPoll)
}
