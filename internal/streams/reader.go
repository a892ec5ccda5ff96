package streams

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// A reader with nothing to read asks the leader whether it has caught up,
	// at first soon and then ever more rarely.
	firstIdleCheck = 20 * time.Millisecond
	lastIdleCheck  = 3 * time.Second
	// gapCheckEvery spaces a filtered reader's checks, of which each batch needs one.
	gapCheckEvery = 10 * time.Millisecond
)

// Range says what to read.
type Range struct {
	// From and To are the first and the last sequence. A From of 0 starts at
	// what the stream holds; a To of 0 reads for ever, or until StopAt.
	From, To uint64
	// Subjects are filters that do not overlap. None means every message.
	Subjects []string
	// PurgedWhole says that the stream is never purged by subject, which lets an older server do the filtering.
	PurgedWhole bool
	// Dense makes any missing sequence a gap, and needs an unfiltered read.
	// Without it, a gap is what has gone from the front of the stream.
	Dense bool
	Gaps  GapPolicy
	// Check, if set, sees the stream's settings whenever the reader looks for a gap,
	// and its error ends the read.
	Check func(*jetstream.StreamInfo) error
	// Recognize, if set, sees the stream's state before each consumer is read from,
	// and refuses a namesake of the stream that is meant.
	Recognize func(context.Context, *jetstream.StreamInfo) error
}

// Batch is the next messages of a range. The caller owns them.
type Batch struct {
	Messages []Message
	// Through is the sequence up to which every matching message has now been
	// returned. It moves on past other subjects' messages, in empty batches.
	Through uint64
	// Gaps are those up to Through, in order, if the range asks for them.
	Gaps []Gap
}

// Reader returns a range's messages in order, each once, in bounded memory.
type Reader struct {
	stream  *Stream
	what    Range
	to      atomic.Uint64
	wake    chan struct{}
	batches chan Batch
	cancel  context.CancelFunc
	err     error // why batches was closed

	through   uint64
	lastCheck time.Time
}

// Read starts reading ahead, until ctx ends or the Reader is closed.
func (s *Stream) Read(ctx context.Context, what Range) *Reader {
	r := &Reader{stream: s, what: what, wake: make(chan struct{}, 1), batches: make(chan Batch), through: max(what.From, 1) - 1}
	if r.to.Store(what.To); what.To == 0 {
		r.to.Store(math.MaxUint64)
	}
	ctx, r.cancel = context.WithCancel(ctx)
	go func() {
		defer close(r.batches)
		for r.err == nil {
			r.err = r.follow(ctx)
		}
	}()
	return r
}

// Messages returns a range's messages one by one. An error is its last element.
func (s *Stream) Messages(ctx context.Context, what Range) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		reader := s.Read(ctx, what)
		defer reader.Close()
		for {
			batch, err := reader.Next(ctx)
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(nil, err)
				}
				return
			}
			for i := range batch.Messages {
				if !yield(&batch.Messages[i], nil) {
					return
				}
			}
		}
	}
}

// Next blocks for the next batch, and returns io.EOF after the range's last.
// If ctx ends first nothing is lost, and Next may be called again.
func (r *Reader) Next(ctx context.Context) (Batch, error) {
	select {
	case batch, ok := <-r.batches:
		if !ok {
			return Batch{}, r.err
		}
		return batch, nil
	case <-ctx.Done():
		return Batch{}, ctx.Err()
	}
}

// StopAt ends the range at seq, or where the reader is if that is further.
// It may be called from any goroutine.
func (r *Reader) StopAt(seq uint64) {
	r.to.Store(seq)
	r.Nudge()
}

// Nudge makes an idle reader check now whether Through can move on.
func (r *Reader) Nudge() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Close stops the reader and waits for it.
func (r *Reader) Close() {
	r.cancel()
	for range r.batches { //nolint:revive // discards what was read ahead
	}
}

// follow reads through one consumer, and returns nil when that needs replacing.
func (r *Reader) follow(ctx context.Context) error {
	if r.through >= r.to.Load() {
		return io.EOF
	}
	c, err := r.stream.consume(ctx, r.through+1, r.what)
	if err != nil {
		return err
	}
	defer c.close()
	connection, stop := r.stream.untilReconnect(ctx)
	defer stop()
	if r.what.Recognize != nil {
		if _, err := r.info(ctx); err != nil {
			return err
		}
	}

	idleFor := firstIdleCheck
	idle, silence := time.NewTimer(idleFor), time.NewTimer(pullSilence)
	for healthy := true; healthy && !c.overdue() && r.through < r.to.Load(); idle.Reset(idleFor) {
		before := r.through
		select {
		case first := <-c.inbox:
			if len(r.what.Subjects) > 0 && r.what.Gaps != IgnoreGaps && len(c.inbox) < c.maxBatch/8 {
				time.Sleep(gapCheckEvery - time.Since(r.lastCheck))
			}
			var messages []Message
			if messages, healthy = c.drain(first, make([]Message, 0, len(c.inbox)+16)); len(messages) > 0 {
				err = r.deliver(ctx, messages, c.sieve)
			} else if healthy && idleFor > pullExpiry/2 && first.Header.Get("Status") == "408" {
				err = r.catchUp(ctx, c) // expiries come sooner than the idle timer
			}
			silence.Reset(pullSilence)
		case <-idle.C:
			err, idleFor = r.catchUp(ctx, c), min(2*idleFor, lastIdleCheck)
		case <-r.wake:
			err = r.catchUp(ctx, c)
		case <-silence.C:
			healthy = len(c.inbox) > 0
		case <-connection.Done():
			healthy, err = false, ctx.Err()
		}
		if err != nil {
			return err
		}
		if r.through != before {
			if idleFor = firstIdleCheck; len(r.what.Subjects) == 0 && r.to.Load() == math.MaxUint64 {
				idleFor = lastIdleCheck // only a removed tail could hide from this reader
			}
		}
	}
	if r.through >= r.to.Load() {
		return io.EOF
	}
	return sleep(ctx, firstIdleCheck)
}

// deliver hands on the messages that lie in the range, once it is sure that
// nothing was removed from between them.
func (r *Reader) deliver(ctx context.Context, messages []Message, wanted sieve) error {
	for len(messages) > 0 && messages[0].Seq <= r.through {
		messages = messages[1:] // a replica that was behind started too early
	}
	if r.what.From == 0 && r.through == 0 && len(messages) > 0 {
		r.through = min(messages[0].Seq-1, r.to.Load())
	}
	to, at := r.to.Load(), r.through
	for i := range messages {
		seq := messages[i].Seq
		if seq > to {
			messages, at = messages[:i], max(at, to)
			break
		}
		at = seq
	}
	batch := Batch{Messages: messages, Through: at}
	if err := r.findGaps(ctx, &batch, nil); err != nil {
		return err
	}
	batch.Messages = wanted.sift(batch.Messages)
	return r.send(ctx, batch)
}

// catchUp moves on to the stream's end if the leader has no matching message
// before it. A consumer's pending count cannot be trusted with that.
func (r *Reader) catchUp(ctx context.Context, c *consumer) error {
	before, err := r.info(ctx)
	if err != nil {
		return err
	}
	end := min(before.State.LastSeq, r.to.Load())
	if end <= r.through {
		return nil
	}
	filters := r.what.Subjects
	if len(filters) == 0 {
		filters = []string{">"}
	}
	for _, filter := range filters {
		next, err := r.stream.Next(ctx, filter, r.through+1)
		if err != nil || len(c.inbox) > 0 {
			return err
		}
		if next != nil && next.Seq <= end {
			c.owes()
			return nil
		}
	}
	after, err := r.info(ctx)
	if err != nil || leader(after) != leader(before) || len(c.inbox) > 0 {
		return err
	}
	batch := Batch{Through: end}
	if r.what.From != 0 || r.through != 0 {
		if err := r.findGaps(ctx, &batch, after); err != nil {
			return err
		}
	}
	return r.send(ctx, batch)
}

func leader(info *jetstream.StreamInfo) string {
	if info.Cluster == nil {
		return ""
	}
	return info.Cluster.Leader
}

// info returns the stream's state, if it is still the stream that was read so far.
func (r *Reader) info(ctx context.Context) (*jetstream.StreamInfo, error) {
	for start := time.Now(); ; {
		info, err := r.stream.Info(ctx)
		if r.lastCheck = time.Now(); err == nil && r.what.Recognize != nil {
			err = r.what.Recognize(ctx, info)
		}
		switch {
		case err != nil:
			return nil, err
		case info.State.LastSeq >= r.through && r.what.Check != nil:
			return info, r.what.Check(info)
		case info.State.LastSeq >= r.through:
			return info, nil
		case time.Since(start) > lossConfirmed:
			return nil, &LostError{r.stream.name, fmt.Sprintf("it ends at sequence %d, but %d was read before", info.State.LastSeq, r.through)}
		}
		if err := sleep(ctx, lossConfirmed/8); err != nil {
			return nil, err
		}
	}
}

func (r *Reader) send(ctx context.Context, batch Batch) error {
	if batch.Through == r.through {
		return nil
	}
	select {
	case r.batches <- batch:
		r.through = batch.Through
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
