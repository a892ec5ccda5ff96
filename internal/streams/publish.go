package streams

import (
	"context"
	"iter"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
)

// publishesAtOnce hides the round trips of messages that go one by one.
const publishesAtOnce = 64

// PublishAll is Publish for many messages, which land in no fixed order. They go in
// atomic batches for as long as the stream takes those.
func (s *Stream) PublishAll(ctx context.Context, messages iter.Seq[Message]) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(publishesAtOnce)
	var waiting []Message
	size, together := 0, !s.tight()
	flush := func() {
		if together = together && len(waiting) >= minBatch; together {
			batch := make([]*nats.Msg, len(waiting))
			for i, m := range waiting {
				batch[i] = &nats.Msg{Subject: m.Subject, Header: s.headers(m.Header), Data: m.Data}
			}
			_, together = s.publishBatch(ctx, batch)
		}
		for i := 0; !together && i < len(waiting); i++ {
			m := waiting[i]
			g.Go(func() error {
				_, err := s.Publish(ctx, m)
				return err
			})
		}
		waiting, size = waiting[:0], 0
	}
	for m := range messages {
		if waiting, size = append(waiting, m), size+len(m.Data); len(waiting) == maxBatch || size >= maxBatchBytes {
			flush()
		}
	}
	flush()
	return g.Wait()
}
