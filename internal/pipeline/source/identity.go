package source

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

const (
	// stampEvery spaces the stamps of a stage's reports, each of which fetches a message.
	stampEvery = time.Second
	// lossConfirmed outlasts a deposed leader's answers from the past.
	lossConfirmed = 2 * time.Second
)

// Stamp says which stream a stage was reading. A restore gives a stream a new
// creation time, but leaves its messages their sequences and times.
type Stamp struct {
	Created time.Time   `json:"created"`
	Mark    record.Mark `json:"mark,omitzero"`
}

// Trace is how far a stage has read, and in which stream.
type Trace struct {
	Through uint64
	Stamp
}

// RemadeError says that the source is only a namesake of the stream that was read.
type RemadeError struct{ streams.LostError }

func (e *RemadeError) Unwrap() error { return &e.LostError }

// identity is what a process has found out about its source.
type identity struct {
	mu      sync.Mutex
	created time.Time // of a restored stream that it has recognized
	stamped time.Time
}

// Restored reports whether a stream holds a message that is older than itself.
func Restored(info *jetstream.StreamInfo) bool {
	return info.State.Msgs > 0 && info.State.FirstTime.Before(info.Created)
}

// recognize accepts the stream that the pipeline was made on, and a restored copy
// that holds all that any stage has read.
func (s *Source) recognize(ctx context.Context, info *jetstream.StreamInfo) error {
	s.identity.mu.Lock()
	known := s.identity.created
	s.identity.mu.Unlock()
	if s.Created.IsZero() || info.Created.Equal(s.Created) || info.Created.Equal(known) {
		return nil
	}
	traces, restored, err := s.pipeline.Traces(ctx)
	if err != nil {
		return err
	}
	read, err := s.wasRead(ctx, info, append(traces, Trace{Stamp: Stamp{s.Created, s.Mark}}))
	if err == nil && !read {
		err = s.checkCopy(ctx, info, append(traces, Trace{Through: s.Held}), restored)
	}
	if err != nil {
		return err
	}
	s.identity.mu.Lock()
	defer s.identity.mu.Unlock()
	s.identity.created = info.Created
	return nil
}

// wasRead reports whether a trace was left in this very stream. The servers of a cluster need not
// agree on when that was restored, but only it can hold a marked message that is younger than itself.
func (s *Source) wasRead(ctx context.Context, info *jetstream.StreamInfo, traces []Trace) (bool, error) {
	for _, t := range traces {
		if t.Created.Equal(info.Created) {
			return true, nil
		}
		if t.Mark.Time > info.Created.UnixNano() {
			if found, err := s.MarkAt(ctx, t.Mark.Seq); err != nil || found == t.Mark {
				return err == nil, err
			}
		}
	}
	return false, nil
}

// checkCopy holds a stream with another creation time against the traces. Where
// their messages have all expired, it is enough that something was restored.
func (s *Source) checkCopy(ctx context.Context, info *jetstream.StreamInfo, traces []Trace, restored bool) error {
	remade := &RemadeError{streams.LostError{Stream: s.Stream, Detail: "it was deleted and made again at " + info.Created.Format(time.RFC3339)}}
	restored = restored || Restored(info)
	for _, trace := range traces {
		switch found, err := s.compare(ctx, info, trace); {
		case err != nil:
			return err
		case found == differs && Restored(info):
			return s.restoredWithout(trace.Through)
		case found == differs:
			return remade
		}
	}
	if !restored {
		return remade
	}
	return nil
}

func (s *Source) restoredWithout(seq uint64) error {
	return &streams.LostError{Stream: s.Stream, Detail: fmt.Sprintf("it was restored without the message at sequence %d, which was read before", seq)}
}

type likeness int

const (
	unknown likeness = iota // the messages that would tell are gone
	same
	differs
)

// compare says whether the stream holds what was read up to a trace.
func (s *Source) compare(ctx context.Context, info *jetstream.StreamInfo, t Trace) (v likeness, err error) {
	if info.State.LastSeq < t.Through {
		return differs, nil
	}
	found, err := s.MarkAt(ctx, t.Mark.Seq)
	switch {
	case err != nil:
		return unknown, err
	case found.Seq != 0 && found != t.Mark:
		return differs, nil
	case found.Seq != 0 && found.Time > info.Created.UnixNano():
		// It was read in this very stream, whose servers need not agree on when it was restored.
		return same, nil
	case found.Seq != 0:
		v = same
	}
	if found.Seq == t.Through || info.Created.Equal(t.Created) {
		return v, nil
	}
	// Without its mark, the message at the position must at least be from before the restore.
	switch found, err = s.MarkAt(ctx, t.Through); {
	case err != nil || found.Seq == 0:
		return v, err
	case found.Time < info.Created.UnixNano():
		return same, nil
	}
	return differs, nil
}

// MarkAt returns the mark of the message at a sequence, or the zero Mark if that is gone.
func (s *Source) MarkAt(ctx context.Context, seq uint64) (record.Mark, error) {
	return markAt(ctx, s.stream, seq)
}

func markAt(ctx context.Context, stream *streams.Stream, seq uint64) (record.Mark, error) {
	if seq == 0 {
		return record.Mark{}, nil
	}
	m, err := stream.Next(ctx, ">", seq)
	if err != nil || m == nil || m.Seq != seq {
		return record.Mark{}, err
	}
	return (*record.Message)(m).Mark(), nil
}

// CheckMark returns a *streams.LostError if the source has gone back to before a
// mark, and so gives its sequence to another message.
func (s *Source) CheckMark(ctx context.Context, mark record.Mark) error {
	if mark.Seq == 0 {
		return nil
	}
	for start := time.Now(); ; {
		info, err := s.stream.Info(ctx)
		if err == nil {
			err = s.recognize(ctx, info)
		}
		if err != nil {
			return err
		}
		if found, err := s.compare(ctx, info, Trace{mark.Seq, Stamp{info.Created, mark}}); found != differs {
			return err
		} else if info.State.LastSeq >= mark.Seq || time.Since(start) > lossConfirmed {
			return &streams.LostError{Stream: s.Stream, Detail: fmt.Sprintf("it no longer has the message that was read at sequence %d", mark.Seq)}
		}
		select {
		case <-time.After(lossConfirmed / 8):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Stamp returns the stamp for a stage's report of a position, given that of its
// last. That stands if it is recent, or if the source cannot be asked.
func (s *Source) Stamp(ctx context.Context, last Stamp, through uint64) Stamp {
	s.identity.mu.Lock()
	created := cmp.Or(s.identity.created, s.Created)
	// A mark from before a restore does not show that later messages were read in the restored stream.
	stale := time.Since(s.identity.stamped) >= stampEvery || last.Mark.Time < created.UnixNano()
	due := !created.Equal(last.Created) || through > last.Mark.Seq && stale
	if due && through > 0 {
		s.identity.stamped = time.Now()
	}
	s.identity.mu.Unlock()
	if s.Created.IsZero() || !due {
		return last
	}
	mark, err := s.MarkAt(ctx, through)
	if err != nil {
		return last
	}
	// Afterwards, so that the mark is no namesake's.
	info, err := s.stream.Info(ctx)
	if err != nil || s.recognize(ctx, info) != nil {
		return last
	}
	return Stamp{info.Created, cmp.Or(mark, last.Mark)}
}
