package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter/replay"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
	"github.com/millrace/millrace/internal/streams"
)

// nextReplay returns a bundle for the next entry in the log of replays, if there is one.
// Each cut says how far that log has been cut, so the cuts' fence takes an entry once.
func (r *run) nextReplay(ctx context.Context, c *cutter, state control.State, last uint64, now time.Time) (b commit.Bundle, due bool, err error) {
	taken := c.previous.Settled
	if taken > state.Replays.Files.Settled && !state.Gone() {
		// The state was read after the cuts, so it is not just out of date.
		return b, false, &streams.LostError{Stream: r.p.ProgressLog().Name(), Detail: fmt.Sprintf(
			"it knows of %d settled dead letters, but bundle %d follows %d", state.Replays.Files.Settled, c.previous.Number, taken)}
	}
	head := state.Due().Files
	if taken >= head.Settled {
		return b, false, nil
	}
	e, err := c.replays.Next(ctx, taken, head)
	if err != nil {
		return b, false, err
	}
	end := c.previous.Source.Last
	b = c.previous.Next(state.InForce(), state.Barriers)
	b.Replay, b.Settled = e.Head.Seq, e.Head.Settled
	if c.spec.Windowed() {
		b.Time, b.CaughtUp, b.Backlog = commit.MillisOf(now), end == last, max(last, end)-end
	}
	return b, true, nil
}

func (r *run) replayEntry(ctx context.Context, b commit.Bundle) (*replay.Reader, *replay.Entry, error) {
	reader := replay.NewReader(r.p, control.Files)
	e, err := reader.Entry(ctx, control.ReplayHead{Settled: b.Settled, Seq: b.Replay})
	return reader, e, err
}

// readReplay is read for a bundle of replayed letters.
func (r *run) readReplay(ctx context.Context, b commit.Bundle, p *program.Program, visit func(*record.Record) error) error {
	reader, e, err := r.replayEntry(ctx, b)
	if err != nil {
		return err
	}
	letters, err := reader.Replays(ctx, e)
	if _, lost := errors.AsType[*streams.LostError](err); lost {
		// The records are trimmed once another writer's bundle of them has won.
		if progress, _, lookErr := r.standing(ctx); lookErr != nil || progress.Settled >= b.Settled {
			return cmp.Or(lookErr, streams.ErrFenced)
		}
	}
	for _, letter := range letters {
		for current := range letter.Records(p.Records) {
			if err := visit(current); err != nil {
				return err
			}
		}
	}
	return err
}

// noteSettled gives a bundle of replayed or discarded letters a file of their IDs, which
// wins, and is committed, together with their records.
func (a *attempt) noteSettled(ctx context.Context, s *sorter) error {
	if a.bundle.Replay == 0 {
		return nil
	}
	_, e, err := a.replayEntry(ctx, a.bundle)
	if err != nil {
		return err
	}
	f := s.newFile()
	f.settled = int64(len(e.IDs))
	s.memory += f.rows.addRow(e.Encode())
	return nil
}
