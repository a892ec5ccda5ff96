package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/assignment"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

const (
	// assignmentCheck bounds the harm of a missed hint.
	assignmentCheck = 10 * time.Second
	// suspectCheck is how often the leases are read while one is due to expire.
	suspectCheck = 100 * time.Millisecond
	// disagreeFor outlasts the leases of workers that have crashed.
	disagreeFor = streams.LeaseTTL + time.Second
)

// A member keeps a worker in the assignment, and the assignment in step with the leases.
// It listens to the others' renewals, so it asks NATS little while nothing changes.
type member struct {
	p           *control.Pipeline
	self        assignment.Member
	lease       *streams.Lease
	assignments chan assignment.Assignment // holds the latest only
	recheck     chan struct{}
	pages       chan [][]byte // of its report, after the first; holds the latest only

	mu    sync.Mutex
	heard map[string]time.Time // when each other member of the assignment last renewed its lease
}

func join(ctx context.Context, p *control.Pipeline, self assignment.Member) (*member, error) {
	self.ID = rand.Text()[:12]
	report := wire.Report{Member: self}
	lease, err := p.Leases().TryAcquire(ctx, wire.WorkerLease(p, self.ID), report.Encode())
	if err != nil {
		return nil, fmt.Errorf("joining the keyed workers: %w", err)
	}
	return &member{p: p, self: self, lease: lease, assignments: make(chan assignment.Assignment, 1), recheck: make(chan struct{}, 1), pages: make(chan [][]byte, 1)}, nil
}

func (m *member) run(ctx context.Context, assigned func(assignment.Assignment)) error {
	stop, err := m.p.Leases().WatchPeers(ctx, wire.WorkerLease(m.p, "*"), m.hear)
	if err != nil {
		return err
	}
	defer stop()
	var leftOut time.Time // since when, for a disagreement
	for {
		r, err := m.agree(ctx)
		if err != nil {
			return err
		}
		m.expect(r)
		assigned(r)
		select {
		case <-m.assignments:
		default:
		}
		m.assignments <- r

		_, in := r.Find(m.self.ID)
		disagrees := !in && len(r.Members) > 0 && r.Members[0].Parallelism != m.self.Parallelism
		if !disagrees {
			leftOut = time.Time{}
		} else if leftOut.IsZero() {
			leftOut = time.Now()
		} else if time.Since(leftOut) > disagreeFor {
			return m.mismatch(r.Members[0])
		}
		if !m.await(ctx, in) {
			return nil
		}
	}
}

func (m *member) mismatch(live assignment.Member) error {
	describe := func(parallelism int) string {
		if parallelism == 0 {
			return "no --parallelism"
		}
		return fmt.Sprint("--parallelism ", parallelism)
	}
	return &MismatchError{m.p.Spec.Name, fmt.Errorf("this worker has %s, but the live worker %s has %s; give it the same, or stop the others first",
		describe(m.self.Parallelism), live.Name, describe(live.Parallelism))}
}

// await returns true when the assignment may be out of date, and false when ctx ends.
func (m *member) await(ctx context.Context, assigned bool) bool {
	due := time.Now().Add(assignmentCheck)
	if !assigned {
		due = time.Now().Add(suspectCheck)
	}
	for {
		select {
		case <-time.After(max(time.Until(m.firstExpiry(due)), suspectCheck)):
			if !m.firstExpiry(due).After(time.Now()) {
				return true
			}
		case <-m.recheck:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

// firstExpiry returns when the next member's lease runs out, or latest if that is sooner.
func (m *member) firstExpiry(latest time.Time) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, heard := range m.heard {
		if expiry := heard.Add(streams.LeaseTTL); expiry.Before(latest) {
			latest = expiry
		}
	}
	return latest
}

func (m *member) hear(lease string, value []byte) {
	if lease == wire.WorkerLease(m.p, m.self.ID) || isPage(lease) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch _, known := m.heard[lease]; {
	case !known:
		signal(m.recheck)
	case len(value) == 0:
		m.heard[lease] = time.Time{} // a suspect until the release shows in the stream
		signal(m.recheck)
	default:
		m.heard[lease] = time.Now()
	}
}

// expect starts listening for the assignment's members. One that has not been heard
// yet may have crashed, so it is a suspect as soon as it has missed a renewal.
func (m *member) expect(r assignment.Assignment) {
	m.mu.Lock()
	defer m.mu.Unlock()
	heard := make(map[string]time.Time, len(r.Members))
	for _, other := range r.Members {
		if other.ID == m.self.ID {
			continue
		}
		lease := wire.WorkerLease(m.p, other.ID)
		at, known := m.heard[lease]
		if !known {
			at = time.Now().Add(-streams.LeaseTTL * 2 / 3)
		}
		heard[lease] = at
	}
	m.heard = heard
}

// agree returns the stored assignment, after replacing it if the live workers call for another.
func (m *member) agree(ctx context.Context) (assignment.Assignment, error) {
	meta := m.p.Meta()
	subject := meta.Subject("roster") // the name is stored, and in users' permissions
	for fence := meta.Fence(subject); ; {
		last, err := m.stored(ctx, fence)
		if err != nil {
			return last, err
		}
		live, err := m.live(ctx)
		if err != nil {
			return last, err
		}
		next := last.Next(live, m.p.Spec.KeyGroups)
		if next.Generation = m.p.Generation; next.Equal(last) {
			return last, nil
		}
		data, err := next.Encode(meta.MaxData())
		if err != nil {
			return last, err
		}
		if seq, err := fence.Append(ctx, streams.Message{Data: data}); err == nil {
			return next, meta.Purge(ctx, subject, seq)
		} else if !errors.Is(err, streams.ErrFenced) {
			return last, err
		}
	}
}

func (m *member) stored(ctx context.Context, fence *streams.Fence) (r assignment.Assignment, err error) {
	last, err := fence.Sync(ctx)
	if err != nil || last == nil {
		return r, err
	}
	if generation := assignment.GenerationOf(last.Data); generation > m.p.Generation {
		return r, control.ErrSuperseded
	} else if generation < m.p.Generation {
		return r, nil
	}
	if r, err = assignment.Decode(last.Data, m.p.Spec.KeyGroups); err != nil {
		return r, wire.Damaged(m.p.Meta(), streams.Entry{Subject: last.Subject, Seq: last.Seq}, err)
	}
	return r, nil
}

func (m *member) live(ctx context.Context) ([]assignment.Member, error) {
	leases, err := m.p.Leases().Holders(ctx, wire.WorkerLease(m.p, "*"))
	if err != nil {
		return nil, err
	}
	var live []assignment.Member
	for lease, value := range leases {
		if isPage(lease) {
			continue
		}
		report, err := wire.DecodeReport(value)
		if err != nil {
			return nil, err
		}
		live = append(live, report.Member)
	}
	return live, nil
}
