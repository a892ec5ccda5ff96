package streams

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// holderHeader is the subject of the Pulse of a lease's holder. A lease without it can only run out.
const holderHeader = "Millrace-Holder"

// mostRescued bounds the jobs that one rescue looks at. Any later ones come again by their time-out.
const mostRescued = 1024

// mind has another's lease released for it, if its holder goes.
func (s *Stream) mind(lease string, header nats.Header, written bool) {
	holder := header.Get(holderHeader)
	s.pulse.sight(lease, holder, written, func(ctx context.Context) {
		// The fence spares a lease that has been renewed or taken meanwhile. After any error it runs out.
		fence := s.Fence(lease)
		if last, _ := fence.Sync(ctx); last != nil && last.Get(holderHeader) == holder && s.pulse.missing([]string{holder})[0] {
			_, _ = fence.Append(ctx, released())
		}
	})
}

// WatchPeers is Watch for leases that this process may write to. It also releases those whose holders have gone.
func (s *Stream) WatchPeers(ctx context.Context, filter string, seen func(subject string, value []byte)) (stop func(), err error) {
	return s.watchHolders(ctx, filter, func(m *Message, written bool) {
		if s.mind(m.Subject, m.Header, written); written {
			seen(m.Subject, m.Data)
		}
	})
}

// WatchDeaths calls died, until ctx ends, when the holder of a matching lease has gone without releasing it.
// It leaves the lease, for processes that start later to find, and heeds only those whose value matters.
// Where the Pulse is not permitted, it subscribes to nothing.
func (s *Stream) WatchDeaths(ctx context.Context, filter string, matters func(value []byte) bool, died func()) error {
	s.pulse.subject()
	select {
	case <-s.pulse.heard:
	case <-ctx.Done():
		return nil
	}
	stop, err := s.watchHolders(ctx, filter, func(m *Message, written bool) {
		if holder := m.Get(holderHeader); holder == "" || matters(m.Data) {
			s.pulse.sight(m.Subject, holder, written, func(context.Context) { died() })
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	<-ctx.Done()
	return nil
}

// watchHolders calls seen with each matching lease that stands, and with each write from then on.
func (s *Stream) watchHolders(ctx context.Context, filter string, seen func(m *Message, written bool)) (stop func(), err error) {
	if stop, err = s.watch(filter, func(m *Message) { seen(m, true) }); err != nil {
		return nil, err
	}
	held, err := s.held(ctx, filter)
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		stop()
		return nil, err
	}
	for _, m := range held {
		seen(m, false)
	}
	return stop, nil
}

// jobToken ends the subject on which a job's taker listens while it has the job.
func (q *Queue) jobToken(seq uint64) string {
	return q.stream.name + "-" + strconv.FormatUint(seq, 10)
}

// Rescue hands back at once the jobs that no live taker is known to have. Call it when a taker has
// died. A taker with no Pulse may have its job done by another too.
func (q *Queue) Rescue(ctx context.Context) error {
	info, err := retry(ctx, "looking at the queue of stream "+q.stream.name, func(ctx context.Context) (*jetstream.ConsumerInfo, error) {
		consumer, err := q.stream.openQueue(ctx, q.name) // which, unlike asking, every taker is permitted
		if err != nil {
			return nil, err
		}
		return consumer.CachedInfo(), nil
	})
	if err != nil || info.NumAckPending == 0 {
		return err
	}
	first := info.AckFloor.Stream + 1
	var subjects []string
	for seq := first; seq <= info.Delivered.Stream && len(subjects) < mostRescued; seq++ {
		subjects = append(subjects, q.Pulse.prefix+q.jobToken(seq))
	}
	for i, missing := range q.Pulse.missing(subjects) {
		if !missing {
			continue
		}
		// A delivery's reply subject. The server needs only its two sequences, and ignores a job that is done.
		reply := fmt.Sprintf("$JS.ACK.%s.%s.1.%d.%d.0.0", q.stream.name, q.name, first+uint64(i), info.Delivered.Consumer)
		if err := q.stream.js.Conn().Publish(reply, []byte("-NAK")); err != nil {
			return fmt.Errorf("handing back a job of stream %s: %w", q.stream.name, err)
		}
	}
	return nil
}
