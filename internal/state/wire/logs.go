package wire

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/streams"
)

// GroupsAtOnce is how many groups' logs are written at once.
const GroupsAtOnce = 64

// WorkerLease is the subject of a worker's lease, or with "*" of all of them.
func WorkerLease(p *control.Pipeline, id string) string { return p.Leases().Subject("worker", id) }

// Checkpoint is the subject of the log whose position is the source sequence up
// to which every record has been shuffled.
func Checkpoint(p *control.Pipeline) string { return p.Meta().Subject("shuffle") }

// Damaged is the halt for an entry whose data cannot be used.
func Damaged(c layout.Channel, e streams.Entry, err error) error {
	return &streams.DamageError{Stream: c.Name(), Subject: e.Subject, Seq: e.Seq, Detail: err.Error()}
}

// StillOwns returns streams.ErrFenced if anyone has appended to the log on the
// subject since its owner last did. An owner asks before it halts the pipeline
// over something that a successor's progress would also explain.
func StillOwns(ctx context.Context, c layout.Channel, subject string, log *streams.Log) error {
	last, err := c.Last(ctx, subject)
	if err == nil && last != nil && last.Seq > log.Seq() {
		return fmt.Errorf("%s: %w", subject, streams.ErrFenced)
	}
	return err
}

// Input is what a reader's Next returned.
type Input struct {
	streams.Batch
	Err error
}

// Feed sends a reader's batches to a channel, so that a loop can wait for them
// among other things. It returns after the first error, or when ctx ends.
func Feed(ctx context.Context, next func(context.Context) (streams.Batch, error), to chan<- Input) {
	for {
		batch, err := next(ctx)
		if ctx.Err() != nil {
			return
		}
		select {
		case to <- Input{batch, err}:
		case <-ctx.Done():
		}
		if err != nil {
			return
		}
	}
}

// A DeadLetterReader reads all the keyed stage's dead-letter logs, in the order
// in which their entries were stored.
type DeadLetterReader struct {
	dead    layout.Channel
	entries *streams.Assembler
	through uint64
}

// NewDeadLetterReader starts at the first dead letter.
func NewDeadLetterReader(p *control.Pipeline) *DeadLetterReader {
	return &DeadLetterReader{dead: p.Dead(), entries: p.Dead().Assembler()}
}

// Read yields each entry that is stored now and was not read before, until yield
// returns false. A later call goes on after that entry.
func (r *DeadLetterReader) Read(ctx context.Context, yield func([]deadletter.Letter) bool) error {
	info, err := r.dead.Info(ctx)
	if err != nil || info.State.LastSeq <= r.through {
		return err
	}
	for m, err := range r.dead.Messages(ctx, streams.Range{From: max(r.through+1, info.State.FirstSeq), To: info.State.LastSeq}) {
		if err != nil {
			return err
		}
		entry, complete, err := r.entries.Add(m)
		if err != nil {
			return err
		}
		if r.through = m.Seq; !complete {
			continue
		}
		letters, err := decodeDeadLetters(entry.Data)
		if err != nil {
			return Damaged(r.dead, entry, err)
		}
		if !yield(letters) {
			return nil
		}
	}
	return nil
}
