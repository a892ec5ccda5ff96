package wire

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/pipeline/control"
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
