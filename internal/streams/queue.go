package streams

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// JobTimeout is how long after its taker's death a job comes again, if nobody rescues it.
const JobTimeout = 3 * time.Second

// Queue hands each message of a stream to one of any number of takers, at
// least once. It is safe for concurrent use.
type Queue struct {
	// Pulse, if it is set before the first Take, keeps this taker's jobs from others' Rescue.
	Pulse *Pulse

	stream   *Stream
	name     string
	consumer jetstream.Consumer
}

// Queue opens the named durable queue over the stream's messages.
func (s *Stream) Queue(ctx context.Context, name string) (*Queue, error) {
	consumer, err := retry(ctx, "opening the queue of stream "+s.name, func(ctx context.Context) (jetstream.Consumer, error) {
		return s.openQueue(ctx, name)
	})
	return &Queue{stream: s, name: name, consumer: consumer}, err
}

func (s *Stream) openQueue(ctx context.Context, name string) (jetstream.Consumer, error) {
	return s.js.CreateOrUpdateConsumer(ctx, s.name, jetstream.ConsumerConfig{Durable: name, AckPolicy: jetstream.AckExplicitPolicy, AckWait: JobTimeout})
}

// Done returns the sequence up to which every job was done when the queue was opened.
func (q *Queue) Done() uint64 { return q.consumer.CachedInfo().AckFloor.Stream }

// Job is a message that is kept from other takers until Done or Release.
type Job struct {
	Message
	// Deliveries is 1 the first time that a job is handed out.
	Deliveries uint64

	msg  jetstream.Msg
	stop context.CancelFunc
}

// Take blocks until there is a job. It outlasts an election or a reconnection, so
// that the caller need not give up the jobs that it holds.
func (q *Queue) Take(ctx context.Context) (*Job, error) {
	for served := time.Now(); ctx.Err() == nil; {
		connection, stop := q.stream.untilReconnect(ctx)
		pullCtx, cancel := context.WithTimeout(connection, JobTimeout)
		msg, err := q.consumer.Next(jetstream.FetchContext(pullCtx))
		cancel()
		stop()
		switch {
		case err == nil:
			return q.hold(msg)
		case errors.Is(err, nats.ErrTimeout), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), ctx.Err() != nil:
			served = time.Now()
		case errors.Is(err, jetstream.ErrConsumerLeadershipChanged), errors.Is(err, jetstream.ErrServerShutdown):
		case transient(err) && time.Since(served) < patience:
			if err := q.awaitServer(ctx); err != nil {
				return nil, err
			}
		default:
			return nil, fmt.Errorf("taking from the queue of stream %s: %w", q.stream.name, err)
		}
	}
	return nil, ctx.Err()
}

// awaitServer tells a queue that nobody serves for the moment from one that is gone.
func (q *Queue) awaitServer(ctx context.Context) error {
	if err := sleep(ctx, JobTimeout/30); err != nil {
		return err
	}
	info, err := q.stream.Info(ctx) // a taker need not be permitted to ask after the consumer itself
	if err == nil && info.State.Consumers == 0 {
		err = fmt.Errorf("taking from the queue of stream %s: %w", q.stream.name, jetstream.ErrConsumerNotFound)
	}
	return err
}

func (q *Queue) hold(msg jetstream.Msg) (*Job, error) {
	meta, err := msg.Metadata()
	if err != nil {
		return nil, fmt.Errorf("reading a job on %s: %w", msg.Subject(), err)
	}
	held, stop := context.WithCancel(context.Background())
	leave := q.Pulse.attend(q.jobToken(meta.Sequence.Stream))
	go func() {
		defer leave()
		for sleep(held, JobTimeout/4) == nil {
			_ = msg.InProgress() // at worst another taker does the job too
		}
	}()
	return &Job{Message{meta.Sequence.Stream, msg.Subject(), msg.Headers(), meta.Timestamp, msg.Data()}, meta.NumDelivered, msg, stop}, nil
}

// Done takes the job off the queue. If that is lost, the job comes again.
func (j *Job) Done() {
	j.stop()
	_ = j.msg.Ack()
}

// Release hands the job back at once. After Done it does nothing.
func (j *Job) Release() {
	j.stop()
	_ = j.msg.Nak()
}
