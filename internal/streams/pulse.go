package streams

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// probeEvery spaces the rounds of probes. A round asks after probesAtOnce peers, and any that is
	// missing, so that the traffic grows no faster than the number of processes.
	probeEvery   = 75 * time.Millisecond
	probesAtOnce = 4
	// goneAfter is the number of probes in a row that must miss a peer. They outlast its move to
	// another server of a cluster.
	goneAfter = 4
	// waryFor is how long a peer that was wrongly taken for gone must be in reach before probes count again.
	waryFor = time.Minute
)

// Pulse tells processes of each other's deaths before any time-out does. Each listens on a subject of
// its own, which its leases name. NATS answers a request there with "no responders" once the
// connection has closed. Nobody replies, so a process that is slow or paused is never taken for gone.
//
// It only hastens what a time-out would do, and may be as wrong: a fence must stand behind what it
// causes. Where its subjects are not permitted it does nothing, and so does the nil Pulse.
type Pulse struct {
	conn         *nats.Conn
	prefix, self string
	ctx          context.Context
	cancel       context.CancelFunc
	prober       sync.WaitGroup
	start        sync.Once
	heard        chan struct{} // closed once it has heard itself
	wake         chan struct{}

	mu sync.Mutex
	// Connections are counted from 1. It has greeted itself on one, and heard that on one.
	connection, greeted, proven uint64
	calmAt                      time.Time // before which no probe counts
	peers                       map[string]*peer
}

// A peer is another process, known by its subject.
type peer struct {
	leases    map[string]sighting // by subject
	misses    int
	missingAt time.Time // since when
	waryUntil time.Time
}

// A sighting is a lease that a peer held at a time, and what to do about it if the peer goes.
type sighting struct {
	at     time.Time
	orphan func(context.Context)
}

// NewPulse returns a connection's Pulse, whose subjects are one token below the prefix. It sends
// nothing until a lease is tried.
func NewPulse(conn *nats.Conn, prefix string) *Pulse {
	p := &Pulse{conn: conn, prefix: prefix + ".", heard: make(chan struct{}), wake: make(chan struct{}, 1), peers: map[string]*peer{}}
	p.self = p.prefix + rand.Text()[:13]
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Close ends the probes, and makes the process look gone. Release its leases first.
func (p *Pulse) Close() {
	p.start.Do(func() {})
	p.cancel()
	p.prober.Wait()
}

// subject returns the process's own, or "" until a message has reached it there on this connection.
// One that may not listen would look gone to those that may ask.
func (p *Pulse) subject() string {
	if p == nil {
		return ""
	}
	p.start.Do(p.listen)
	connection := p.conn.Stats().Reconnects + 1
	p.mu.Lock()
	defer p.mu.Unlock()
	if connection > p.connection {
		if p.connection > 0 {
			p.calmAt = time.Now().Add(LeaseTTL)
		}
		p.connection = connection
	}
	if p.greeted < connection && p.conn.Publish(p.self, strconv.AppendUint(nil, connection, 10)) == nil {
		p.greeted = connection
	}
	if p.proven < connection {
		return ""
	}
	return p.self
}

func (p *Pulse) listen() {
	sub, err := p.conn.Subscribe(p.self, func(m *nats.Msg) {
		connection, err := strconv.ParseUint(string(m.Data), 10, 64)
		if err != nil {
			return // a probe
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.proven == 0 && connection > 0 {
			close(p.heard)
		}
		p.proven = max(p.proven, connection)
	})
	if err != nil {
		return // the connection is closed
	}
	p.prober.Go(func() {
		defer sub.Unsubscribe() //nolint:errcheck // fails only once the connection is closed
		for p.ctx.Err() == nil {
			wake, again := p.wake, (<-chan time.Time)(nil)
			if p.probe() {
				wake, again = nil, time.After(probeEvery)
			}
			select {
			case <-wake:
			case <-again:
			case <-p.ctx.Done():
			}
		}
	})
}

// sight notes who holds a lease, until that would have run out: nobody, if holder is empty. Written says
// that the holder was heard writing it, and not just found in the stream.
func (p *Pulse) sight(lease, holder string, written bool, orphan func(context.Context)) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if token, ours := strings.CutPrefix(holder, p.prefix); !ours || holder == p.self || strings.ContainsAny(token, ".*> \t") || token == "" {
		for _, other := range p.peers {
			delete(other.leases, lease)
		}
		return
	}
	other, now := p.peers[holder], time.Now()
	if other == nil {
		other = &peer{leases: map[string]sighting{}}
		p.peers[holder] = other
	}
	// The dead neither write nor outlast a lease. This one is out of reach, or comes and goes.
	if other.misses >= goneAfter && (written || now.Sub(other.missingAt) > LeaseTTL) {
		other.waryUntil = now.Add(waryFor)
	}
	if other.leases[lease] = (sighting{now, orphan}); written {
		other.misses = 0
	}
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// probe makes one round, and reports whether any lease is left to look after.
func (p *Pulse) probe() bool {
	holders := p.due()
	if len(holders) == 0 {
		return false
	}
	missing := p.missing(holders)
	ctx, cancel := context.WithTimeout(p.ctx, renewEvery)
	defer cancel()
	var orphans sync.WaitGroup
	for i, holder := range holders {
		for _, lease := range p.judge(holder, missing[i]) {
			orphans.Go(func() { lease.orphan(ctx) })
		}
	}
	orphans.Wait()
	return true
}

// due forgets what is out of date, and picks the peers of a round by the chance of a map's order.
func (p *Pulse) due() (holders []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for holder, other := range p.peers {
		for lease, seen := range other.leases {
			if now.Sub(seen.at) > LeaseTTL {
				delete(other.leases, lease)
			}
		}
		switch {
		case len(other.leases) > 0 && (other.misses > 0 || len(holders) < probesAtOnce):
			holders = append(holders, holder)
		case len(other.leases) == 0 && now.After(other.waryUntil) && now.Sub(other.missingAt) > waryFor:
			delete(p.peers, holder)
		}
	}
	return holders
}

// judge takes a probe's result, and returns the leases of a peer that has gone.
func (p *Pulse) judge(holder string, missing bool) (orphans map[string]sighting) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch other, now := p.peers[holder], time.Now(); {
	case !missing:
		other.misses = 0
	case now.Before(other.waryUntil):
		other.misses, other.waryUntil = 0, now.Add(waryFor)
	default:
		if other.misses++; other.misses == 1 {
			other.missingAt = now
		} else if other.misses >= goneAfter {
			orphans, other.leases = other.leases, map[string]sighting{}
		}
	}
	return orphans
}

// missing says of each subject whether it is known that nobody listens there. Nothing is known just
// after this process has reconnected, when the others may have yet to.
func (p *Pulse) missing(subjects []string) []bool {
	calm := func() bool {
		proven := p.subject() != ""
		p.mu.Lock()
		defer p.mu.Unlock()
		return proven && time.Now().After(p.calmAt)
	}
	missing := make([]bool, len(subjects))
	if !calm() {
		return missing
	}
	subjects = append(slices.Clip(subjects), p.prefix+"nobody") // which shows whether probes work at all
	inbox, answers := p.conn.NewInbox()+".", make(chan *nats.Msg, len(subjects))
	sub, err := p.conn.ChanSubscribe(inbox+"*", answers)
	if err != nil {
		return missing
	}
	defer sub.Unsubscribe() //nolint:errcheck // fails only once the connection is closed
	for i, subject := range subjects {
		_ = p.conn.PublishRequest(subject, inbox+strconv.Itoa(i), nil) // no answer is no news
	}
	// The server sends "no responders" as it reads each request, and so before it answers the flush.
	ctx, cancel := context.WithTimeout(p.ctx, renewEvery)
	defer cancel()
	if p.conn.FlushWithContext(ctx) != nil || !calm() {
		return missing
	}
	if len(answers) == 0 { // they are no longer permitted, or somebody listens to every subject
		p.mu.Lock()
		p.calmAt = time.Now().Add(waryFor)
		p.mu.Unlock()
	}
	for len(answers) > 0 {
		m := <-answers
		if i, err := strconv.ParseUint(m.Subject[len(inbox):], 10, 32); err == nil && int(i) < len(missing) {
			missing[i] = m.Header.Get("Status") == "503"
		}
	}
	return missing
}

// attend listens on the subject with this last token, until stop.
func (p *Pulse) attend(token string) (stop func()) {
	if p.subject() != "" {
		if sub, err := p.conn.Subscribe(p.prefix+token, func(*nats.Msg) {}); err == nil {
			return func() { _ = sub.Unsubscribe() }
		}
	}
	return func() {}
}
