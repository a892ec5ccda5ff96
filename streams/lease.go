package streams

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	core "github.com/millrace/millrace/internal/streams"
)

// ErrHeld means that someone else holds the lease.
var ErrHeld = core.ErrHeld

// LeaseConfig describes a stream that holds a lease on each of its subjects. Its
// MaxAge is what ends the lease of a holder that has died: leave that as it is.
func LeaseConfig(name string, subjects ...string) jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: name, Subjects: subjects, MaxAge: core.LeaseTTL, MaxMsgsPerSubject: 1}
}

// Lease is a claim to be the one who tries. It renews itself until it is released
// or taken. Two processes may believe that they hold it: only a [Log] excludes.
type Lease struct{ core *core.Lease }

// Acquire waits until the lease on the subject is free, and takes it. The stream
// must be one of [LeaseConfig]. The lease outlives ctx: call Release.
func (s *Stream) Acquire(ctx context.Context, subject, holder string) (*Lease, error) {
	return leased(s.core.Acquire(ctx, subject, []byte(holder)))
}

// TryAcquire is Acquire that returns [ErrHeld] rather than wait.
func (s *Stream) TryAcquire(ctx context.Context, subject, holder string) (*Lease, error) {
	return leased(s.core.TryAcquire(ctx, subject, []byte(holder)))
}

func leased(lease *core.Lease, err error) (*Lease, error) {
	if err != nil {
		return nil, err
	}
	return &Lease{lease}, nil
}

// Context ends when the lease is released or found taken. In the second case its cause is [ErrFenced].
func (l *Lease) Context() context.Context { return l.core.Context() }

// Release frees the lease at once, or leaves it to expire if NATS is away.
func (l *Lease) Release() { l.core.Release() }
