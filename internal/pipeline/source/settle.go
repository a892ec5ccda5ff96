package source

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/millrace/millrace/internal/streams"
)

const (
	// leadBytes is how far ahead of a stream's front a reader counts as safe from it.
	leadBytes = 4 << 20
	// messageOverhead is about the memory that a message takes besides its data.
	messageOverhead = 256
)

// A settler keeps a reader's first batches back while it is close to the front of
// a stream that is at its limits. There the limits overtake it now and then, and
// would make many gaps of one. So a stage sees one gap, and no loss after it.
type settler struct {
	through uint64 // of the last batch that was given out
	until   uint64 // batches are kept back up to this sequence at most
	held    streams.Batch
	size    int
}

// fetch returns the next batch of the stream.
func (r *Reader) fetch(ctx context.Context) (streams.Batch, error) {
	for s := &r.settler; ; {
		batch, err := r.Reader.Next(ctx)
		if errors.Is(err, io.EOF) && s.held.Through > 0 {
			return s.release(), nil
		} else if err != nil {
			return batch, err
		}
		holding := s.through < s.until
		if !holding && (r.s.spec.Stream == "" || r.s.spec.AllowGaps || lastAtFront(batch.Gaps) < 0) {
			s.through = batch.Through
			return batch, nil
		}
		if s.add(batch); !holding {
			s.until = r.s.Accepted.Until
			// Without the stream's end the wait is only shorter.
			if info, err := r.s.stream.Info(ctx); err == nil {
				s.until = info.State.LastSeq
			}
		}
		if s.held.Through >= s.until || s.size >= leadBytes {
			return s.release(), nil
		}
	}
}

func lastAtFront(gaps []streams.Gap) int {
	for i, g := range slices.Backward(gaps) {
		if !g.Inner {
			return i
		}
	}
	return -1
}

// add keeps a batch back. If the front has overtaken the reader, all that came
// before has gone from the stream too, and joins the gap.
func (s *settler) add(batch streams.Batch) {
	if i := lastAtFront(batch.Gaps); i >= 0 {
		lost := streams.Gap{First: s.through + 1, Last: batch.Gaps[i].Last}
		s.held, s.size = streams.Batch{Gaps: []streams.Gap{lost}}, 0
		batch.Gaps = batch.Gaps[i+1:]
		batch.Messages = slices.DeleteFunc(batch.Messages, func(m streams.Message) bool { return m.Seq <= lost.Last })
	}
	for i := range batch.Messages {
		s.size += len(batch.Messages[i].Data) + messageOverhead
	}
	s.held = streams.Batch{Messages: append(s.held.Messages, batch.Messages...), Through: batch.Through, Gaps: append(s.held.Gaps, batch.Gaps...)}
}

func (s *settler) release() streams.Batch {
	batch := s.held
	*s = settler{through: batch.Through}
	return batch
}
