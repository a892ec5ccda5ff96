package control

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

const (
	firstPoll = 4 * time.Millisecond // after a hint, which may come before the write lands
	lastPoll  = 2 * time.Second
)

// Registry is the pipelines of one NATS account. It keeps a copy of their
// states, which follows the stored ones closely. It is safe for concurrent use.
type Registry struct {
	js     jetstream.JetStream
	stream *streams.Stream
	pulse  *streams.Pulse
	close  func()

	mu      sync.Mutex
	known   map[string]*known
	lent    map[string]source.Files // by pipeline ID
	changed chan struct{}

	polling    sync.Mutex
	polled     uint64
	reconnects uint64
}

type known struct {
	state   State
	seq     uint64
	changed chan struct{}
}

// NewRegistry starts following the stored pipelines, until Close.
func NewRegistry(js jetstream.JetStream) (*Registry, error) {
	r := &Registry{js: js, stream: streams.Bind(js, layout.Registry), known: map[string]*known{}, lent: map[string]source.Files{}, changed: make(chan struct{})}
	hint := make(chan struct{}, 1)
	stopHints, err := r.stream.Watch(layout.SpecSubject("*"), func(string, []byte) {
		select {
		case hint <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var follower sync.WaitGroup
	follower.Go(func() {
		for wait := lastPoll; ctx.Err() == nil; {
			select {
			case <-hint:
				wait = firstPoll
			case <-time.After(wait):
				wait = min(2*wait, lastPoll)
			case <-ctx.Done():
			}
			_ = r.poll(ctx) // the loops meet the same outage, and report it
		}
	})
	r.pulse = streams.NewPulse(js.Conn(), layout.Pulses)
	r.close = func() { stopHints(); cancel(); follower.Wait(); r.pulse.Close() }
	return r, nil
}

// Close stops following. It leaves the connection open.
func (r *Registry) Close() { r.close() }

// JetStream returns the connection that the registry uses.
func (r *Registry) JetStream() jetstream.JetStream { return r.js }

// Pulse returns what shows other processes that this one is alive.
func (r *Registry) Pulse() *streams.Pulse { return r.pulse }

// Leases returns the stream that holds every lease.
func (r *Registry) Leases() *streams.Stream {
	return streams.BindLeases(r.js, layout.Leases, r.pulse, func(ctx context.Context) error {
		info, err := r.stream.Info(ctx)
		if err != nil {
			return err
		}
		return r.ensureShared(ctx, info.Config.Replicas)
	})
}

// Changed returns a channel that is closed when any pipeline next changes.
func (r *Registry) Changed() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changed
}

// Get returns the named pipeline as it is now, or ErrNotFound.
func (r *Registry) Get(ctx context.Context, name string) (*Pipeline, error) {
	if err := spec.CheckName(name); err != nil {
		return nil, err
	}
	state, err := r.change(ctx, name, func(*State) error { return nil })
	if err != nil {
		return nil, err
	}
	if state.Gone() || state.Phase == Creating {
		return nil, fmt.Errorf("%w: %s", ErrNotFound, name)
	}
	return r.handle(state), nil
}

// List returns the pipelines, sorted by name.
func (r *Registry) List(ctx context.Context) ([]*Pipeline, error) {
	if err := r.poll(ctx); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var list []*Pipeline
	for _, name := range slices.Sorted(maps.Keys(r.known)) {
		if state := r.known[name].state; !state.Gone() && state.Phase != Creating {
			list = append(list, r.handle(state))
		}
	}
	return list, nil
}

// poll reads the states that were stored since the last poll.
func (r *Registry) poll(ctx context.Context) error {
	r.polling.Lock()
	defer r.polling.Unlock()
	if n := r.js.Conn().Stats().Reconnects; n != r.reconnects {
		// The server may have come back with less than it had.
		r.reconnects, r.polled = n, 0
		r.mu.Lock()
		for _, k := range r.known {
			k.seq = 0
		}
		r.mu.Unlock()
	}
	for {
		m, err := r.stream.Next(ctx, layout.SpecSubject("*"), r.polled+1)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil // no pipeline has been created yet
		} else if err != nil || m == nil {
			return err
		}
		name := strings.Split(m.Subject, ".")[1]
		r.learn(name, decodeState(name, m), m.Seq)
		r.polled = m.Seq
	}
}

func (r *Registry) learn(name string, state State, seq uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.known[name]
	if old != nil {
		if seq <= old.seq {
			return
		}
		close(old.changed)
	}
	r.known[name] = &known{state, seq, make(chan struct{})}
	close(r.changed)
	r.changed = make(chan struct{})
}

// change applies edit to the stored state, by compare-and-set, and returns the
// result. It may call edit again on a state that has the edit already.
func (r *Registry) change(ctx context.Context, name string, edit func(*State) error) (State, error) {
	fence := r.stream.Fence(layout.SpecSubject(name))
	for {
		m, err := fence.Sync(ctx)
		if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return State{}, err
		}
		if m != nil {
			r.learn(name, decodeState(name, m), m.Seq)
		}
		state := decodeState(name, m) // edit's own copy
		if state.unreadable != nil {
			return State{}, state.unreadable
		}
		id := state.ID
		before, _ := state.encode()
		if err := edit(&state); err != nil {
			return State{}, err
		}
		after, err := state.encode()
		if err != nil || bytes.Equal(before, after) {
			return state, err
		}
		if id != "" && id == state.ID {
			after = keepUnknown(m.Data, before, after)
		}
		seq, err := fence.Append(ctx, streams.Message{Data: after})
		if err == nil {
			r.learn(name, state, seq)
		}
		if !errors.Is(err, streams.ErrFenced) {
			return state, err
		}
	}
}
