package source

import (
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/internal/streams"
)

// Finding is what a stream has of a history that was read up to some sequence.
type Finding struct {
	// Same says that it is the stream that was read, or a restored copy that reaches as far.
	Same bool
	// Whole says that it is the very stream, and still holds all that came after.
	Whole bool
	// Restored says that it holds messages that are older than itself, or is the very stream and has
	// gone back: a restore by NATS before 2.15 keeps the creation time.
	Restored bool
	// Unread, for one that is not the Same, is its first sequence that is younger
	// than all that was read, or 0 if that cannot be told.
	Unread uint64
	// Since, for one that is not the Same, is when it was restored or made, if that was after all that was read.
	Since time.Time
}

// Find holds the stream against a trace. One with no creation time is taken to be of this stream.
func (s *Source) Find(ctx context.Context, read Trace) (f Finding, err error) {
	info, err := s.stream.Info(ctx)
	if err != nil {
		return f, err
	}
	very := read.Created.Equal(info.Created)
	if read.Created.IsZero() {
		read.Created = info.Created
	}
	amongRestored := false // an empty stream cannot tell that itself
	if s.pipeline != nil {
		// A takeover is also the way on from a damaged report, which then tells nothing.
		_, amongRestored, err = s.pipeline.Traces(ctx)
		if _, damaged := errors.AsType[*streams.DamageError](err); err != nil && !damaged {
			return f, err
		}
	}
	found, err := s.compare(ctx, info, read)
	f.Restored = Restored(info) || very && found == differs
	f.Same = found == same || found == unknown && (f.Restored || amongRestored || read.Created.Equal(info.Created))
	f.Whole = f.Same && very && s.spec.Stream != "" && info.State.FirstSeq <= read.Through+1
	if err == nil && !f.Same && read.Mark.Seq == read.Through {
		f.Unread, err = LastBefore(ctx, s.stream, info.State, time.Unix(0, read.Mark.Time+1))
		f.Unread = max(f.Unread+1, info.State.FirstSeq)
		if read.Mark.Time < info.Created.UnixNano() {
			f.Since = info.Created
		}
	}
	return f, err
}
