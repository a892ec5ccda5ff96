package streams

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// LeaseTTL is the MaxAge of a stream of leases, which keeps one message a
// subject. No clock but the server's ends a lease.
const LeaseTTL = 3 * time.Second

const (
	renewEvery = LeaseTTL / 3
	// releasedHeader marks a lease as free. Unlike a purge it is fenced, and subscribers see it.
	releasedHeader = "Millrace-Released"
)

// ErrHeld means that someone else holds the lease.
var ErrHeld = errors.New("the lease is held")

// BindLeases is Bind for a stream of leases that is kept in memory. A server that
// is alone forgets such a stream when it restarts, so a lease that finds it
// missing calls remake. Whoever waits for a lease releases it once the pulse says that its holder has gone.
func BindLeases(js jetstream.JetStream, name string, pulse *Pulse, remake func(context.Context) error) *Stream {
	return &Stream{js, name, remake, pulse}
}

// Lease is a claim to be the one who tries. It renews itself until it is
// released or taken. Two may believe that they hold it: only a fence excludes.
type Lease struct {
	fence  *Fence
	held   context.Context
	cancel context.CancelCauseFunc
	renew  chan struct{}
	ended  chan struct{}

	mu    sync.Mutex
	value []byte
}

// TryAcquire takes the lease on the subject, or returns ErrHeld. The lease
// outlives ctx: call Release.
func (s *Stream) TryAcquire(ctx context.Context, subject string, value []byte) (*Lease, error) {
	l := &Lease{fence: s.Fence(subject), value: value, renew: make(chan struct{}, 1), ended: make(chan struct{})}
	s.pulse.subject() // which has proved itself by the time that the lease has been read
	if err := l.write(ctx); err != nil {
		if ctx.Err() != nil && l.fence.appends > 0 {
			l.free() // or it would stand, with no holder, until it expires
		}
		return nil, err
	}
	l.held, l.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	go l.keep()
	return l, nil
}

// Acquire is TryAcquire that blocks until the lease is free.
func (s *Stream) Acquire(ctx context.Context, subject string, value []byte) (*Lease, error) {
	writes := make(chan *nats.Msg, 16)
	sub, err := s.js.Conn().ChanSubscribe(subject, writes)
	if err != nil {
		return nil, fmt.Errorf("watching lease %s: %w", subject, err)
	}
	defer sub.Unsubscribe() //nolint:errcheck // fails only once the connection is closed
	for again := renewEvery / 4; ; {
		lease, err := s.TryAcquire(ctx, subject, value)
		if !errors.Is(err, ErrHeld) {
			return lease, err
		}
		// Ask the server only while the holder is silent.
		again = min(2*again, renewEvery/4)
		for quiet := time.NewTimer(again); quiet != nil; {
			select {
			case m := <-writes:
				s.mind(subject, m.Header, true)
				if quiet.Reset(2 * renewEvery); m.Header.Get(releasedHeader) != "" {
					again = 5 * time.Millisecond // the stream stores it about now, or once its disk has
					quiet.Reset(again)
				}
			case <-quiet.C:
				quiet = nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	}
}

// Holders returns the value of each held lease whose subject matches the filter.
func (s *Stream) Holders(ctx context.Context, filter string) (map[string][]byte, error) {
	held, err := s.held(ctx, filter)
	values := make(map[string][]byte, len(held))
	for subject, m := range held {
		values[subject] = m.Data
	}
	return values, err
}

func (s *Stream) held(ctx context.Context, filter string) (map[string]*Message, error) {
	held := map[string]*Message{}
	for seq := uint64(1); ; {
		m, err := s.Next(ctx, filter, seq)
		if err != nil || m == nil {
			return held, err
		}
		if held[m.Subject], seq = m, m.Seq+1; m.Get(releasedHeader) != "" {
			delete(held, m.Subject)
		}
	}
}

// Watch calls seen with each write to a matching lease, with a nil value for a
// release, until stop is called. It is a hint: a write may be missed, may not
// have been accepted, and an expiry is not announced.
func (s *Stream) Watch(filter string, seen func(subject string, value []byte)) (stop func(), err error) {
	return s.watch(filter, func(m *Message) { seen(m.Subject, m.Data) })
}

func (s *Stream) watch(filter string, seen func(*Message)) (stop func(), err error) {
	sub, err := s.js.Conn().Subscribe(filter, func(m *nats.Msg) {
		if m.Header.Get(releasedHeader) != "" {
			m.Data = nil
		}
		seen(&Message{Subject: m.Subject, Header: m.Header, Data: m.Data})
	})
	if err != nil {
		return nil, fmt.Errorf("watching %s: %w", filter, err)
	}
	return func() { _ = sub.Unsubscribe() }, nil
}

// Context ends when the lease is released, or found taken; then its cause is ErrFenced.
func (l *Lease) Context() context.Context { return l.held }

// Set changes the lease's value, and has it written soon.
func (l *Lease) Set(value []byte) {
	l.mu.Lock()
	l.value = value
	l.mu.Unlock()
	select {
	case l.renew <- struct{}{}:
	default:
	}
}

// Release frees the lease at once, or leaves it to expire if NATS is away.
func (l *Lease) Release() {
	l.cancel(nil)
	<-l.ended
}

func (l *Lease) keep() {
	defer close(l.ended)
	for l.held.Err() == nil {
		select {
		case <-l.renew:
		case <-time.After(renewEvery):
		case <-l.held.Done():
			continue
		}
		// While NATS is away nobody else can take the lease either.
		if err := l.write(l.held); errors.Is(err, ErrHeld) {
			l.cancel(ErrFenced)
			return
		}
	}
	l.free()
}

// free marks the lease as released, unless it is another's. A write of its own
// that was given up may still land, and then it tries again.
func (l *Lease) free() {
	ctx, cancel := context.WithTimeout(context.Background(), renewEvery)
	defer cancel()
	for err := ErrFenced; errors.Is(err, ErrFenced) && (l.fence.synced || l.sync(ctx) == nil); {
		_, err = l.fence.Append(ctx, released())
	}
}

func released() Message { return Message{Header: map[string][]string{releasedHeader: {"1"}}} }

func (l *Lease) write(ctx context.Context) error {
	err := l.append(ctx)
	if remake := l.fence.stream.remake; remake != nil && errors.Is(err, jetstream.ErrStreamNotFound) {
		if err = remake(ctx); err == nil {
			err = l.append(ctx)
		}
	}
	return err
}

func (l *Lease) append(ctx context.Context) error {
	l.mu.Lock()
	value := l.value
	l.mu.Unlock()
	for {
		if !l.fence.synced {
			if err := l.sync(ctx); err != nil {
				return err
			}
		}
		m := Message{Data: value}
		if holder := l.fence.stream.pulse.subject(); holder != "" {
			m.Header = map[string][]string{holderHeader: {holder}}
		}
		_, err := l.fence.Append(ctx, m)
		if _, lost := errors.AsType[*LostError](err); !lost && !errors.Is(err, ErrFenced) {
			return err
		}
	}
}

// sync returns ErrHeld unless the lease is free or this one's.
func (l *Lease) sync(ctx context.Context) error {
	last, err := l.fence.Sync(ctx)
	if last != nil && last.Get(releasedHeader) == "" && !strings.HasPrefix(last.Get(appendHeader), l.fence.id) {
		l.fence.synced = false
		l.fence.stream.mind(last.Subject, last.Header, false)
		return ErrHeld
	}
	return err
}
