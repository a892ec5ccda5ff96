package wire

import (
	"context"
	"sync"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/streams"
)

// leastDigested is the size below which a batch is not worth a digest.
const leastDigested = 16 << 10

// Input is what a reader's Next returned.
type Input struct {
	streams.Batch
	Err     error
	digests []engine.Digest
}

// Digest returns that of the message at an index, or nil.
func (in *Input) Digest(i int) *engine.Digest {
	if in.digests == nil || in.digests[i].Records == 0 {
		return nil
	}
	return &in.digests[i]
}

// Feed sends a reader's batches to a channel, so that a loop can wait for them
// among other things. It returns after the first error, or when ctx ends.
func Feed(ctx context.Context, next func(context.Context) (streams.Batch, error), to chan<- Input) {
	for {
		batch, err := next(ctx)
		if ctx.Err() != nil {
			return
		}
		select {
		case to <- Input{Batch: batch, Err: err}:
		case <-ctx.Done():
		}
		if err != nil {
			return
		}
	}
}

// FeedSource is Feed for the source's messages. It digests them, if the engine can, in a lane for each
// core. The batches keep their order.
func FeedSource(ctx context.Context, e *engine.Engine, next func(context.Context) (streams.Batch, error), to chan<- Input) {
	if !e.Digests() {
		Feed(ctx, next, to)
		return
	}
	// A lane reads in its turn, digests beside the others, and sends in its turn.
	lanes := lanes()
	mayRead, maySend := newRing(lanes), newRing(lanes)
	var running sync.WaitGroup
	defer running.Wait()
	failed := false // guarded by the turn to read
	for lane := range lanes {
		running.Go(func() {
			var twin *engine.Engine
			for mayRead.await(ctx, lane) {
				if failed {
					mayRead.pass(lane)
					return
				}
				var in Input
				in.Batch, in.Err = next(ctx)
				failed = in.Err != nil
				if mayRead.pass(lane); in.Err == nil && sizeOf(in.Messages) >= leastDigested {
					twin = in.digest(e, twin)
				}
				if !maySend.await(ctx, lane) {
					return
				}
				select {
				case to <- in:
					maySend.pass(lane)
				case <-ctx.Done():
				}
			}
		})
	}
}

// digest returns the twin of e that it has used, which it makes if it is given none.
func (in *Input) digest(e, twin *engine.Engine) *engine.Engine {
	if twin == nil {
		if twin, in.Err = e.Twin(); in.Err != nil {
			return nil
		}
	}
	in.digests = twin.DigestAll(len(in.Messages), func(i int) *record.Message { return (*record.Message)(&in.Messages[i]) })
	return twin
}

func sizeOf(messages []streams.Message) (size int) {
	for i := range messages {
		size += len(messages[i].Data)
	}
	return size
}

// A ring passes one turn round among goroutines, starting with the first.
type ring []chan struct{}

func newRing(n int) ring {
	r := make(ring, n)
	for i := range r {
		r[i] = make(chan struct{}, 1)
	}
	r[0] <- struct{}{}
	return r
}

func (r ring) await(ctx context.Context, i int) bool {
	select {
	case <-r[i]:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (r ring) pass(i int) { r[(i+1)%len(r)] <- struct{}{} }
