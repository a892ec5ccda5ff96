// Package streams lets a program keep its own state in NATS JetStream exactly
// once, with the three parts that Millrace itself stands on:
//
//   - [Stream.Read] returns a stream's messages in order, each once, and fails
//     rather than pass over any that were removed.
//   - A [Log] stores results together with the position that they stand for.
//     One owner at a time can append to it, however many believe that they own it.
//   - A [Lease] decides which process tries to be that owner.
//
// Correctness never rests on a clock, an ack or the duplicate window. Every
// append names the message that it follows, and every read that decides
// something goes to the stream's leader.
//
// A call outlasts a leader election by itself. It gives up after about half a
// minute, so that its caller can report an outage.
package streams

import (
	"context"
	"iter"

	"github.com/nats-io/nats.go/jetstream"

	core "github.com/millrace/millrace/internal/streams"
)

// Stream is a handle on a JetStream stream, safe for concurrent use.
type Stream struct{ core *core.Stream }

// Bind returns a handle on a stream that the caller has made. It asks the server nothing.
func Bind(js jetstream.JetStream, name string) *Stream { return &Stream{core.Bind(js, name)} }

// Message is a stored message: its Seq, Subject, Header, Time and Data.
type Message = core.Message

// Range says what to read.
type Range struct {
	// From and To are the first and the last sequence. A From of 0 starts at
	// what the stream holds, and a To of 0 reads until the context ends.
	From, To uint64
	// Subjects are filters that do not overlap. None means every message.
	Subjects []string
}

// Read returns a range's messages in order, each once, in bounded memory. The
// caller may keep them. An error is the last element.
//
// Messages that went from the front of the stream before they were read are a
// [GapError], which comes before any later message. To go on regardless, read
// again from the sequence after its Last. Messages that were deleted from the
// middle cannot be seen.
func (s *Stream) Read(ctx context.Context, what Range) iter.Seq2[*Message, error] {
	return s.core.Messages(ctx, core.Range{From: what.From, To: what.To, Subjects: what.Subjects})
}

// GapError says that the sequences First to Last of Stream were removed before they were read.
type GapError = core.GapError

// LostError says that the server no longer has what it had acknowledged for
// Stream, as after a power cut without syncing. Detail says how that showed.
type LostError = core.LostError

// DamageError says that the message Seq of Stream, on a log's Subject, is
// damaged or of a newer version. Detail says which.
type DamageError = core.DamageError
