package writer

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
)

// Freeze is the files stage's control.Freeze. It appends an empty bundle, which
// fences every cutter that has not heard of the barrier.
func Freeze(ctx context.Context, p *control.Pipeline, barrier int) (uint64, error) {
	p = p.For(control.Files)
	r, fence := &run{p: p}, p.Cuts().Fence(p.Cuts().Subject())
	for {
		previous, err := r.lastCut(ctx, fence)
		if err != nil || previous.Barriers >= barrier {
			return previous.Source.Last, err
		}
		marker := previous.Next(p.State().InForce(), barrier)
		if p.Spec.Windowed() {
			marker.Time = commit.MillisOf(time.Now())
		}
		if _, err := fence.Append(ctx, streams.Message{Data: marker.Encode()}); !errors.Is(err, streams.ErrFenced) {
			return previous.Source.Last, err
		}
	}
}

// heed returns streams.ErrFenced if the cutter must read its log again because of a
// barrier, and control.ErrSuperseded once the next bundle has other settings.
func (r *run) heed(ctx context.Context, state control.State, previous commit.Bundle) error {
	if err := r.p.Check(state); err != nil {
		return err
	}
	if state.Barrier == nil || previous.Barriers >= state.Barrier.Number && !state.Barrier.Awaits(control.Files) {
		return nil
	}
	// Freezing again also restores a marker that NATS has lost.
	if _, err := Freeze(ctx, r.p, state.Barrier.Number); err != nil {
		return err
	}
	return cmp.Or(r.p.Place(ctx, control.Files, Freeze), streams.ErrFenced)
}

// toBarrier returns the next bundle on the way to a barrier, if one is due.
func (c *cutter) toBarrier(ctx context.Context, state control.State, last uint64, now time.Time) (b commit.Bundle, due bool, err error) {
	barrier := state.Barrier
	if !barrier.Placed || c.previous.Closes {
		return b, false, nil
	}
	end, full, err := c.sizer.full(ctx, c.probe, barrier.Through)
	b = c.previous.Next(state.InForce(), state.Barriers)
	if b.Closes = !full; b.Closes {
		end = barrier.Through
	}
	if b.Source.Last = end; c.spec.Windowed() {
		b.Time, b.Backlog = commit.MillisOf(now), max(last, end)-end
	}
	return b, err == nil, err
}

// beforeBarrier runs a cutter's read of a bundle, but returns streams.ErrFenced once a barrier has been
// raised since the bundle was planned. The read may wait for verdicts of --dedupe that lie beyond that
// barrier, which in turn waits for the cutter.
func (r *run) beforeBarrier(ctx context.Context, bundle commit.Bundle, read func(context.Context) error) error {
	reading, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel(nil)
	watcher.Go(func() {
		for changed := r.p.Changed(); r.p.State().Barriers <= bundle.Barriers; changed = r.p.Changed() {
			select {
			case <-changed:
			case <-reading.Done():
				return
			}
		}
		cancel(streams.ErrFenced)
	})
	err := read(reading)
	if err != nil && errors.Is(context.Cause(reading), streams.ErrFenced) {
		err = streams.ErrFenced
	}
	return err
}
