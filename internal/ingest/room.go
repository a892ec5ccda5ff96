package ingest

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/streams"
)

// A publisher that finds NATS full waits for as long as the pipeline goes on making room.
const roomPatience, roomPoll = 30 * time.Second, 200 * time.Millisecond

// appendWhenRoom is appendOnce that has the pipeline work its backlog off if NATS is full.
func (l *inputLog) appendWhenRoom(ctx context.Context, m message) (int64, error) {
	var reached uint64
	for movedAt := time.Now(); ; {
		added, full := l.appendOnce(ctx, m)
		if !streams.Full(full) {
			return added, full
		}
		last, err := l.pipeline.Source.Last(ctx)
		if err == nil {
			err = l.pipeline.Flush(ctx, last)
		}
		if err != nil && !streams.Full(err) {
			return 0, err
		}
		// Until the pipeline has moved, a try could only take the room that it needs itself.
		for before := reached; ; {
			select {
			case <-time.After(roomPoll):
			case <-ctx.Done():
				return 0, ctx.Err()
			}
			if reached, _, err = l.pipeline.Reached(ctx); err != nil {
				return 0, err
			}
			if reached > before {
				movedAt = time.Now()
				break
			}
			if time.Since(movedAt) > roomPatience || l.pipeline.State().Halt != nil {
				return 0, fmt.Errorf("%w; NATS has no room, and the pipeline is making none: start its services or raise the quota, and the same command goes on from here", full)
			}
			if reached >= last {
				break // it has no backlog, so the room must come from elsewhere
			}
		}
	}
}
