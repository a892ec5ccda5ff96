package streams

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

// A server that syncs every write syncs an atomic batch once, but it stages the
// batch in a file of its own first. So a batch pays only for many small messages.
const (
	minBatch      = 16
	maxBatch      = 1000 // the server's limit
	togetherSize  = 64 << 10
	maxBatchBytes = 4 << 20
	// singlesBetweenBatches bounds what is spent on batches where they keep failing.
	singlesBetweenBatches = 250
)

// logsAtOnce is how many logs are read or claimed at once, where each takes a request.
const logsAtOnce = 64

// A Run is messages to append to one fence, whose subject has no wildcard.
type Run struct {
	Fence    *Fence
	Messages []Message
	// Landed is how many of them are known to have landed.
	Landed int
}

// Finish appends the messages that are not known to have landed. It soon tries batches again,
// since a long run that one failed batch left to single appends would take minutes.
func (r *Run) Finish(ctx context.Context) error {
	for singles := 1; r.Landed < len(r.Messages); singles++ {
		if _, err := r.Fence.Append(ctx, r.Messages[r.Landed]); err != nil {
			return err
		}
		if r.Landed++; singles%singlesBetweenBatches == 0 {
			rest := &Run{Fence: r.Fence, Messages: r.Messages[r.Landed:]}
			r.Fence.stream.AppendBatch(ctx, []*Run{rest})
			r.Landed += rest.Landed
		}
	}
	return nil
}

// AppendBatch is a short cut for appends to many fences of this stream, which
// must allow atomic publishing. It lands what it can, and reports no error: the
// caller goes on with Finish, and so with Append of the first message that is not
// known to have landed. If that one has, Append finds so or returns ErrFenced, as
// after any lost reply, so nothing lands twice.
func (s *Stream) AppendBatch(ctx context.Context, runs []*Run) {
	if s.tight() {
		return
	}
	var batch []*nats.Msg
	var owners []*Run // of each message
	size := 0
	flush := func() bool {
		last, ok := s.publishBatch(ctx, batch)
		for i := 0; ok && i < len(owners); i++ {
			run := owners[i]
			run.Landed++
			run.Fence.appends++
			run.Fence.last = last - uint64(len(owners)-1-i)
		}
		batch, owners, size = batch[:0], owners[:0], 0
		return ok
	}
	for _, run := range runs {
		f := run.Fence
		for i, m := range run.Messages {
			if !f.synced || len(m.Data) > togetherSize {
				break
			}
			ahead := uint64(i - run.Landed) // messages of this run in the batch
			out := &nats.Msg{Subject: f.subject, Header: s.headers(m.Header), Data: m.Data}
			out.Header.Set(appendHeader, f.token(f.appends+1+ahead))
			if ahead == 0 { // nothing can come between it and the others
				out.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(f.last, 10))
			}
			batch, owners, size = append(batch, out), append(owners, run), size+len(m.Data)
			if (len(batch) == maxBatch || size >= maxBatchBytes) && !flush() {
				return
			}
		}
	}
	if len(batch) >= minBatch {
		flush()
	}
}

// tight rules batches out: a server that runs out of room within one never answers it.
func (s *Stream) tight() bool {
	conn, ok := s.js.(interface{ Tight() bool })
	return ok && conn.Tight()
}

// publishBatch makes one try at an atomic batch, and returns its last sequence.
func (s *Stream) publishBatch(ctx context.Context, batch []*nats.Msg) (last uint64, ok bool) {
	ctx, stop := s.untilReconnect(ctx)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, firstTimeout)
	defer cancel()
	id, end, conn := rand.Text(), len(batch)-1, s.js.Conn()
	for i, m := range batch {
		m.Header.Set("Nats-Batch-Id", id)
		m.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
	}
	batch[end].Header.Set("Nats-Batch-Commit", "1")

	// Only an empty reply shows that the server stages the batch. One that knows
	// no batches would store the rest one by one, and not all of them are fenced.
	if reply, err := conn.RequestMsgWithContext(ctx, batch[0]); err != nil || len(reply.Data) > 0 {
		return 0, false
	}
	for _, m := range batch[1:end] {
		if conn.PublishMsg(m) != nil {
			return 0, false
		}
	}
	reply, err := conn.RequestMsgWithContext(ctx, batch[end])
	var ack struct {
		Seq   uint64 `json:"seq"`
		Count int    `json:"count"`
	}
	if err != nil || json.Unmarshal(reply.Data, &ack) != nil {
		return 0, false
	}
	return ack.Seq, ack.Count == len(batch) && ack.Seq >= uint64(len(batch))
}

// An Append is an entry for a log, to be written beside those of other logs.
type Append struct {
	Log      *Log
	Position Position
	Data     []byte
	Snapshot bool

	claim, landed bool
}

// TryAppends is AppendBatch for different logs of this stream. Call Finish on
// each of the appends afterwards.
func (s *Stream) TryAppends(ctx context.Context, appends []*Append) {
	if len(appends) < minBatch {
		return
	}
	runs, frames := make([]*Run, len(appends)), make([]frame, len(appends))
	for i, a := range appends {
		runs[i] = &Run{Fence: a.Log.fence}
		if !a.Log.claimed || len(a.Data) > min(togetherSize, s.MaxData()) {
			continue
		}
		f := a.Log.head
		f.Counter++
		f.Kind, f.Part, f.Parts, f.Prev, f.Position = kindData, 0, 1, a.Log.fence.last, a.Position
		if a.claim {
			f.Kind = kindClaim
		} else if a.Snapshot {
			f.Kind, f.Base = kindSnapshot, 0
		}
		if m, err := f.message(a.Data); err == nil {
			runs[i].Messages, frames[i] = []Message{m}, f
		}
	}
	s.AppendBatch(ctx, runs)
	for i, a := range appends {
		if a.landed = runs[i].Landed > 0; a.landed {
			a.Log.head = frames[i]
			a.Log.head.Base = cmp.Or(frames[i].Base, a.Log.fence.last)
		}
	}
}

// Finish is Log.Append or Log.Snapshot, unless TryAppends has landed the entry.
func (a *Append) Finish(ctx context.Context) error {
	switch {
	case a.landed && a.Snapshot:
		return a.Log.compact(ctx)
	case a.landed:
		return nil
	case a.Snapshot:
		return a.Log.Snapshot(ctx, a.Position, a.Data)
	}
	return a.Log.Append(ctx, a.Position, a.Data)
}

// ClaimAll is Log.Claim for different logs of this stream.
func (s *Stream) ClaimAll(ctx context.Context, logs []*Log, owner string) error {
	unclaimed := logs
	if len(logs) >= minBatch {
		if err := s.peekAll(ctx, logs); err != nil {
			return err
		}
		claims := make([]*Append, len(logs))
		for i, l := range logs {
			l.own(owner)
			claims[i] = &Append{Log: l, Position: l.Position(), claim: true}
		}
		s.TryAppends(ctx, claims)
		unclaimed = nil
		for _, c := range claims {
			if c.Log.claimed = c.landed; !c.landed {
				unclaimed = append(unclaimed, c.Log)
			}
		}
	}
	return eachLog(ctx, unclaimed, func(ctx context.Context, l *Log) error {
		_, err := l.Claim(ctx, owner)
		return err
	})
}

// Heads returns the position and the time of each log's last message, which may be a claim. It gives up any claim.
func (s *Stream) Heads(ctx context.Context, logs []*Log) ([]Entry, error) {
	if err := s.peekAll(ctx, logs); err != nil {
		return nil, err
	}
	heads := make([]Entry, len(logs))
	for i, l := range logs {
		heads[i] = Entry{Position: l.Position(), Time: l.peeked}
	}
	return heads, nil
}

// peekAll is Log.Peek for different logs of this stream.
func (s *Stream) peekAll(ctx context.Context, logs []*Log) error {
	if len(logs) >= minBatch {
		info, err := s.Info(ctx)
		if err != nil {
			return err
		}
		if info.State.LastSeq == 0 {
			for _, l := range logs {
				l.claimed, l.head, l.fence.last, l.fence.synced = false, frame{}, 0, true
			}
			return nil
		}
	}
	return eachLog(ctx, logs, func(ctx context.Context, l *Log) error {
		_, err := l.Peek(ctx)
		return err
	})
}

func eachLog(ctx context.Context, logs []*Log, do func(context.Context, *Log) error) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(logsAtOnce)
	for _, l := range logs {
		tasks.Go(func() error { return do(ctx, l) })
	}
	return tasks.Wait()
}
