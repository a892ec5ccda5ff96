package streams

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	firstTimeout = 2 * time.Second // of one try; it grows, for a server that is only slow
	patience     = 30 * time.Second

	codeAccountFull     jetstream.ErrorCode = 10002
	codeUnavailable     jetstream.ErrorCode = 10008
	codeServerFull      jetstream.ErrorCode = 10023
	codeStoreFailed     jetstream.ErrorCode = 10077
	codeInactiveTooLong jetstream.ErrorCode = 10153
	codeStreamOffline   jetstream.ErrorCode = 10118
	codeTooManyRequests jetstream.ErrorCode = 10167
)

var (
	errNoLeader = errors.New("the stream has no leader")
	errUnsure   = errors.New("the server's answers disagree")
)

// Retry calls a JetStream operation that is safe to repeat until it succeeds,
// fails for a reason that waiting will not mend, or runs out of patience.
func Retry(ctx context.Context, doing string, try func(context.Context) error) error {
	_, err := retry(ctx, doing, func(ctx context.Context) (struct{}, error) { return struct{}{}, try(ctx) })
	return err
}

func retry[T any](ctx context.Context, doing string, try func(context.Context) (T, error)) (T, error) {
	start, wait := time.Now(), 10*time.Millisecond
	for {
		tryCtx, cancel := context.WithTimeout(ctx, firstTimeout+time.Since(start)/4)
		result, err := try(tryCtx)
		cancel()
		if err == nil {
			return result, nil
		}
		if code(err) == jetstream.JSErrCodeStreamNotFound {
			err = jetstream.ErrStreamNotFound
		}
		if transient(err) && time.Since(start) < patience {
			if err = sleep(ctx, wait/2+rand.N(wait)); err == nil {
				wait = min(2*wait, 250*time.Millisecond)
				continue
			}
		}
		return result, fmt.Errorf("%s: %w", doing, err)
	}
}

func transient(err error) bool {
	switch code(err) {
	case codeUnavailable, codeStreamOffline, codeTooManyRequests:
		return true
	}
	for _, kind := range []error{
		context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, jetstream.ErrNoStreamResponse,
		nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting, nats.ErrDisconnected, errNoLeader, errUnsure,
	} {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}

func code(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// untilReconnect returns a context that also ends when the connection has been
// made again. What was asked before may have gone with the server, and its
// time-out would only add to the outage.
func (s *Stream) untilReconnect(ctx context.Context) (context.Context, context.CancelFunc) {
	conn := s.js.Conn()
	connected := conn.StatusChanged(nats.CONNECTED)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer conn.RemoveStatusListener(connected)
		select {
		case <-connected:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
