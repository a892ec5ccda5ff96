package streams

import (
	"context"

	core "github.com/millrace/millrace/internal/streams"
)

// ErrFenced means that another owner has taken over. An append that returned it
// may still have landed before the takeover.
var ErrFenced = core.ErrFenced

// Position is a place in a source: the sequence Seq of a message, and the Index
// of a record within it. A log's owner gives it its meaning.
type Position = core.Position

// Entry is one complete append to a [Log].
type Entry struct {
	Position Position
	// Snapshot is set if the entry stands for everything before it.
	Snapshot bool
	Data     []byte
}

// Log is a fenced log: a subject to which one owner at a time appends entries of
// any size. Its stream must have no limits that remove messages.
//
// After any error from Append or Snapshot, drop what is held in memory, and
// Claim and Replay again. A Log is not safe for concurrent use.
type Log struct{ core *core.Log }

// Log returns the log on one of the stream's subjects, unclaimed.
func (s *Stream) Log(subject string) *Log { return &Log{s.core.Log(subject)} }

// Claim takes the log over and returns the position of its last entry. From then
// on the former owner's appends fail, so a Replay after it sees all that will
// ever count. The owner's name is only for people who look at the stream.
func (l *Log) Claim(ctx context.Context, owner string) (Position, error) {
	return l.core.Claim(ctx, owner)
}

// Replay calls apply with each entry from the last snapshot on. It needs no
// claim. Without one the owner may take a snapshot meanwhile, so apply must let
// a snapshot replace all before it.
func (l *Log) Replay(ctx context.Context, apply func(Entry) error) error {
	return l.core.Replay(ctx, func(e core.Entry) error { return apply(Entry{e.Position, e.Snapshot, e.Data}) })
}

// Append adds an entry, whole or not at all, and at most once.
func (l *Log) Append(ctx context.Context, position Position, data []byte) error {
	return l.core.Append(ctx, position, data)
}

// Snapshot adds an entry that stands for all before it, and purges those.
func (l *Log) Snapshot(ctx context.Context, position Position, data []byte) error {
	return l.core.Snapshot(ctx, position, data)
}
