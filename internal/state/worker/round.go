package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// maxCommitRound is how much input a worker applies before it must commit.
const maxCommitRound = 512 << 20

// forwardEvery is how often a group that reads the source itself commits a
// position that has moved with no record of its own.
const forwardEvery = 3 * time.Second

// needsCommit reports whether a group has anything to commit now.
func (w *worker) needsCommit(g *group, now time.Time) bool {
	switch {
	case g.state.Dirty() || g.full || g.finished != g.stored.finished || g.replays != g.stored.replays:
		return true
	case g.mark == g.stored:
		return false
	}
	flushed := g.stored.source < w.state.Flush && g.source >= w.state.Flush
	return !w.p.Spec.SkipShuffle || flushed || !now.Before(w.forwardAt)
}

func (w *worker) paceApplied(now time.Time) {
	if w.applied > 0 {
		w.trigger.Add(w.applied, now)
		w.applied = 0
	}
}

// roundDue returns when the next round should start, or the zero time if there
// is nothing for one, and whether input must wait for it.
func (w *worker) roundDue(now time.Time) (due time.Time, full bool) {
	needed, awaited, urgent := false, false, false
	w.pending = 0
	for _, g := range w.owned {
		if g.state.Broken() {
			continue
		}
		w.pending += g.state.Pending()
		if w.needsCommit(g, now) {
			needed, awaited = true, awaited || g.stored.source < w.state.Flush || g.replays != g.stored.replays
		}
		urgent = urgent || g.full || g.finished != g.stored.finished
		if g.mark != g.stored {
			due = w.forwardAt
		}
	}
	full = needed && (w.pending >= MaxUncommittedBytes || w.roundBytes >= maxCommitRound)
	switch {
	case full || urgent:
		return now, full
	case needed:
		if due = w.trigger.Due(awaited); due.Before(now) {
			due = now
		}
	}
	return due, false
}

// startRound commits, in the background, every group that needs it.
func (w *worker) startRound(ctx context.Context, now time.Time) error {
	var changes []*change
	for _, g := range w.owned {
		if g.state.Encode() && w.needsCommit(g, now) {
			c, err := g.takeChange()
			if err != nil {
				return err
			}
			changes = append(changes, c)
		}
	}
	if !now.Before(w.forwardAt) {
		w.forwardAt = now.Add(forwardEvery)
	}
	w.trigger.Round(now)
	w.roundBytes, w.pending, w.roundStarted, w.committing = 0, 0, now, true
	w.background.Go(func() {
		store(ctx, w.p, changes)
		w.rounds <- changes
	})
	return nil
}

// store appends the commits and then relays their outboxes. A group that fails
// keeps its error and drops out; the others go on.
func store(ctx context.Context, p *control.Pipeline, changes []*change) {
	each := func(step func(*change, *changelog) error) {
		var steps errgroup.Group
		steps.SetLimit(wire.GroupsAtOnce)
		for _, c := range changes {
			if c.err == nil {
				steps.Go(func() error { c.err = step(c, c.group.changelog); return nil })
			}
		}
		_ = steps.Wait()
	}

	entries := make([]*streams.Append, len(changes))
	for i, c := range changes {
		entries[i] = &c.entry
	}
	p.States().TryAppends(ctx, entries)
	each(func(c *change, l *changelog) (err error) {
		if err := c.entry.Finish(ctx); err != nil {
			return err
		}
		c.report.Commit, c.entry.Data = l.log.Seq(), nil
		if shared := c.group.shared; shared != nil {
			shared.Landed(c.report.Commit)
		}
		if err := l.relayDeadLetters(ctx, &c.commit); err != nil {
			return err
		}
		c.outputs, err = l.unsent(ctx, &c.commit)
		return err
	})

	var outputs []*streams.Run
	for _, c := range changes {
		if c.err == nil {
			outputs = append(outputs, c.outputs)
		}
	}
	p.Out().AppendBatch(ctx, outputs)
	each(func(c *change, l *changelog) error { return l.send(ctx, &c.commit, c.outputs) })
}

// finishRound accounts for a round, and drops the groups whose commit failed.
func (w *worker) finishRound(changes []*change) (err error) {
	w.committing, w.unreported = false, true
	var before, after engine.Counts
	var failed []*group
	for _, c := range changes {
		if c.err != nil {
			if failed = append(failed, c.group); err == nil && !errors.Is(c.err, streams.ErrFenced) {
				err = fmt.Errorf("committing key group %d: %w", c.group.index, c.err)
			}
			continue
		}
		before.Add(c.group.report.Counts)
		after.Add(c.report.Counts)
		c.group.report = c.report
	}
	w.meter.counted(before, after)
	w.meter.round(len(changes)-len(failed), time.Since(w.roundStarted))
	if dropped := after.Dropped - before.Dropped; dropped > 0 {
		stray := w.engine.LastStray()
		w.log.Warn().Uint64("dropped", dropped).Uint64("seq", stray.Seq).Str("latest", stray.Reason()).Msg("the guard has dropped misaligned records")
	}
	w.lose(failed)
	return err
}

// awaitRound finishes the round that is being written, if there is one.
func (w *worker) awaitRound() error {
	if !w.committing {
		return nil
	}
	return w.finishRound(<-w.rounds)
}

// commitAll returns once all that has been applied is committed and relayed.
func (w *worker) commitAll(ctx context.Context) error {
	if err := w.awaitRound(); err != nil {
		return err
	}
	if err := w.startRound(ctx, time.Now()); err != nil {
		return err
	}
	return w.awaitRound()
}

// report puts the groups' last commits in the worker's lease.
func (w *worker) report() {
	r, keys := wire.Report{Member: w.member.self, Groups: make([]wire.GroupReport, len(w.owned))}, 0
	for i, g := range w.owned {
		r.Groups[i], keys = g.report, keys+g.report.Keys
	}
	r.Waiting, r.Stuck = describeStuck(w.owned), listStuck(w.owned)
	w.member.announce(r)
	w.meter.owns(len(w.owned), keys)
	w.unreported = false
}
