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

// CheckReadings returns a *streams.LostError if a sequence that was read before the source
// was restored goes to a message from after. Going on from there would skip new messages.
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
	var furthest Reading
	for _, r := range readings {
		if r.By.Before(info.Created) && r.Seq > furthest.Seq {
			furthest = r
		}
	}
	mark, err := s.MarkAt(ctx, furthest.Seq)
	if err != nil {
		return err
	}
	stored := time.Unix(0, mark.Time)
	if furthest.Seq > info.State.LastSeq {
		stored = info.TimeStamp // at the earliest
	}
	if stored.After(info.Created) && stored.Sub(furthest.By) > clockSlack {
		return s.restoredWithout(furthest.Seq)
	}
	return nil
}
