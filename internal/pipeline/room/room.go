// Package room lets pipelines work a backlog off when JetStream's quota is full.
//
// A source is trimmed only after progress is stored, and storing takes room. So
// each account keeps a reserve: a few MiB of filler. A stage whose write is refused
// deletes a slice of it and tries again at once, and the reserve is laid again
// when trimming has made room. Events never draw on it.
//
// Nothing that is stored depends on the reserve. Without it, a full quota stops
// the pipelines until somebody frees room.
package room

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/streams"
)

const (
	// The reserve is in the stream of specs, which keeps one message a subject.
	slicePrefix  = "millrace._.progress.reserve."
	probeSubject = "millrace._.progress.probe.room"

	sliceBytes = 32 << 10
	mostSlices = 128
	// leastFree is the room below which an account counts as full: one more message may not fit.
	leastFree = 2 << 20

	// tightFor is how long after a refusal a process goes on saving room.
	tightFor = 15 * time.Second
	// The reserve is checked often while room is tight, to come before the publishers.
	tightCheck, usualCheck = 250 * time.Millisecond, time.Minute
	// shufflePatience outlasts a trim of the shuffle stream, and not a write's time-out.
	shufflePatience = 1500 * time.Millisecond
	// patience bounds a write that may be forbidden, and then gets no answer.
	patience = 2 * time.Second
)

// JetStream is a connection whose refused writes draw on the reserve. The nil
// JetStream has no reserve, and is never tight.
type JetStream struct {
	jetstream.JetStream
	reserve   *streams.Stream
	refusedAt atomic.Int64 // Unix nanoseconds
	refused   chan struct{}
	forbidden atomic.Bool
	drawing   sync.Mutex
	draws     atomic.Uint64
	whole     atomic.Int64 // the number of slices, as last worked out
}

// With returns js with the account's reserve behind it.
func With(js jetstream.JetStream) *JetStream {
	return &JetStream{JetStream: js, reserve: streams.Bind(js, layout.Registry), refused: make(chan struct{}, 1)}
}

// Of returns the JetStream that With has made, or nil.
func Of(js jetstream.JetStream) *JetStream {
	j, _ := js.(*JetStream)
	return j
}

type bulkKey struct{}

// Bulk marks writes that are too large for the reserve, and can be made in smaller steps.
func Bulk(ctx context.Context) context.Context { return context.WithValue(ctx, bulkKey{}, true) }

const noDraw, leaseFloor, shuffleFloor = 4, 3, 1

// floor returns the quarters of the reserve that a write must leave. The nearer it
// comes to freeing room, the more it may take: a stage that is held up goes on
// renewing its leases, and the shuffle would copy the whole backlog.
func floor(subject string) int {
	tokens := strings.SplitN(subject, ".", 4)
	switch {
	case len(tokens) < 3 || tokens[1] == "_":
		return noDraw
	case slices.Contains([]string{"in", "input", "blob"}, tokens[2]):
		return noDraw
	case tokens[2] == "lease" && !strings.HasSuffix(subject, ".finalizer"):
		return leaseFloor
	case tokens[2] == "shuffle":
		return shuffleFloor
	}
	return 0
}

// PublishMsg is the connection's, with as many slices freed as the message needs.
func (j *JetStream) PublishMsg(ctx context.Context, m *nats.Msg, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	quarters, start := floor(m.Subject), time.Now()
	for need := 1 + m.Size()/sliceBytes; ; {
		draws := j.draws.Load()
		ack, err := j.JetStream.PublishMsg(ctx, m, opts...)
		if !streams.QuotaFull(err) {
			return ack, err
		}
		if j.tighten(); quarters == noDraw || ctx.Value(bulkKey{}) != nil {
			return nil, err
		}
		switch mine, freed := j.draw(ctx, draws, need, quarters); {
		case mine && freed:
			need *= 2 // a server lets a message of any size take it past its quota
		case freed:
		case quarters == shuffleFloor && time.Since(start) < shufflePatience:
			time.Sleep(tightCheck) // the workers' commits will free room, and a new start would cost some
		default:
			return nil, err
		}
	}
}

func (j *JetStream) tighten() {
	j.refusedAt.Store(time.Now().UnixNano())
	select {
	case j.refused <- struct{}{}:
	default:
	}
}

// draw deletes up to n slices above the floor, unless this process has drawn since
// the write began: the writes of one round are refused together.
func (j *JetStream) draw(ctx context.Context, seen uint64, n, quarters int) (mine, freed bool) {
	j.drawing.Lock()
	defer j.drawing.Unlock()
	if j.draws.Load() != seen {
		return false, true
	}
	laid, err := j.reserve.Subjects(ctx, slicePrefix+"*")
	if err != nil {
		return true, false
	}
	if j.whole.Load() == 0 {
		_, _ = j.size(ctx) // without it, there is no floor
	}
	subjects := slices.Collect(maps.Keys(laid))
	n = min(n, len(subjects)-int(j.whole.Load())*quarters/4)
	for _, subject := range subjects[:max(n, 0)] {
		if j.reserve.PurgeAll(ctx, subject) != nil {
			return true, false
		}
		j.draws.Add(1)
	}
	return true, n > 0
}

// Tight reports whether this process has lately been refused for want of room.
// Package streams asks too, and then sends no atomic batch.
func (j *JetStream) Tight() bool {
	return j != nil && time.Since(time.Unix(0, j.refusedAt.Load())) < tightFor
}

// Probe is Tight for a process that has written nothing lately: it asks.
func (j *JetStream) Probe(ctx context.Context) bool {
	if j == nil || j.Tight() {
		return j.Tight()
	}
	if quota, used, err := j.quota(ctx); err == nil && quota >= 0 && quota-used < min(leastFree, quota/4) {
		j.tighten()
	} else if err := j.put(ctx, probeSubject, nil); streams.QuotaFull(err) { // a server does not show its own quota
		j.tighten()
	}
	return j.Tight()
}

// quota returns the account's limit on files, which is negative if it has none, and their size.
func (j *JetStream) quota(ctx context.Context) (quota, used int64, err error) {
	account, err := j.AccountInfo(ctx)
	if err != nil {
		return 0, 0, err
	}
	tier := account.Tier
	for _, t := range account.Tiers {
		if t.Store >= tier.Store || tier.Limits.MaxStore == 0 {
			tier = t // the one in use
		}
	}
	return tier.Limits.MaxStore, int64(tier.Store), nil
}

// size returns how many slices the reserve should have.
func (j *JetStream) size(ctx context.Context) (int, error) {
	info, err := j.reserve.Info(ctx)
	if err != nil || info.Config.MaxBytes > 0 {
		return 0, err // every stream has its own share of the quota
	}
	quota, _, err := j.quota(ctx)
	if err != nil {
		return 0, err
	}
	n := int64(mostSlices)
	if quota >= 0 {
		n = min(n, quota/4/sliceBytes/int64(max(info.Config.Replicas, 1)))
	}
	j.whole.Store(n)
	return int(n), nil
}

// put stores a message of the reserve, unless the user has turned out not to be allowed to.
func (j *JetStream) put(ctx context.Context, subject string, data []byte) error {
	if j.forbidden.Load() {
		return nats.ErrPermissionViolation
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := j.Publish(ctx, subject, data, jetstream.WithExpectStream(layout.Registry), jetstream.WithRetryAttempts(0))
	if last := j.Conn().LastError(); err != nil && errors.Is(last, nats.ErrPermissionViolation) && strings.Contains(last.Error(), subject) {
		j.forbidden.Store(true)
	}
	return err
}

// missing lists the slices that the reserve lacks.
func (j *JetStream) missing(ctx context.Context) (subjects []string) {
	if j == nil || j.forbidden.Load() {
		return nil
	}
	whole, err := j.size(ctx)
	if err != nil {
		return nil
	}
	laid, err := j.reserve.Subjects(ctx, slicePrefix+"*")
	for i := 0; i < whole && err == nil; i++ {
		if subject := slicePrefix + strconv.Itoa(i); laid[subject] == 0 {
			subjects = append(subjects, subject)
		}
	}
	return subjects
}

func (j *JetStream) filler() []byte { return make([]byte, min(sliceBytes, j.reserve.MaxData())) }

// Lay stores the slices that the reserve lacks, as far as there is room.
func (j *JetStream) Lay(ctx context.Context) {
	for _, subject := range j.missing(ctx) {
		if j.put(ctx, subject, j.filler()) != nil {
			return
		}
	}
}

// Reclaim is for a trim to call before it frees room. The function that it returns
// lays the reserve in one burst, before waiting publishers have taken that room.
func (j *JetStream) Reclaim(ctx context.Context) (afterwards func()) {
	if !j.Tight() {
		return func() {}
	}
	missing, filler := j.missing(ctx), j.filler()
	return func() {
		var puts sync.WaitGroup
		defer puts.Wait()
		for _, subject := range missing {
			puts.Go(func() { _ = j.put(ctx, subject, filler) }) // those that fit
		}
	}
}

// Keep lays the reserve again whenever it can, until ctx ends.
func (j *JetStream) Keep(ctx context.Context) {
	for j != nil && ctx.Err() == nil {
		j.Lay(ctx)
		wait, refused := usualCheck, j.refused
		if j.Tight() {
			wait, refused = tightCheck, nil
		}
		select {
		case <-time.After(wait/2 + rand.N(wait)):
		case <-refused:
			time.Sleep(tightCheck) // the refused write comes first
		case <-ctx.Done():
		}
	}
}
