package source

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/streams"
)

// clockSlack is how far the clocks of a cluster's servers may differ.
const clockSlack = 2 * time.Second

// A Reading says that a sequence had been read by some time, on a server's clock.
type Reading struct {
	Seq uint64
	By  time.Time
}

// ReadingOf returns that of a log's entry whose position is in the source.
func ReadingOf(e streams.Entry) Reading {
	if e.Position.Index > 0 { // it is within the next message
		e.Position.Seq++
	}
	return Reading{e.Position.Seq, e.Time}
}

// CheckReadings returns a *streams.LostError if a sequence that was read before the source
// was restored is that of a message from after. Going on from there would skip new messages.
func (s *Source) CheckReadings(ctx context.Context, readings ...Reading) error {
	readings = slices.DeleteFunc(readings, func(r Reading) bool { return r.Seq == 0 })
	if len(readings) == 0 {
		return nil
	}
	info, err := s.stream.Info(ctx)
	if err == nil {
		err = s.recognize(ctx, info)
	}
	if _, lost := errors.AsType[*streams.LostError](err); lost || errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil // a reader says so, and a stage that has read to its end needs no source
	} else if err != nil {
		return err
	}
	for _, r := range readings {
		if !r.By.Before(info.Created) {
			continue
		}
		mark, err := s.MarkAt(ctx, r.Seq)
		if err != nil {
			return err
		}
		if stored := time.Unix(0, mark.Time); stored.After(info.Created) && stored.Sub(r.By) > clockSlack {
			return s.restoredWithout(r.Seq)
		}
	}
	return nil
}
