package streams

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// appendHeader names one append, so that its sender knows it again.
const appendHeader = "Millrace-Append"

// lossConfirmed is how long a server must deny an acknowledged message before
// it is believed: a deposed leader can answer from the past for a moment.
const lossConfirmed = 2 * time.Second

// Fence is a subject that grows only by compare-and-set: an append lands once,
// and only directly after the message that this Fence saw last. Never purge the
// subject's last message, or an append that expects none would land again.
//
// A Fence is not safe for concurrent use.
type Fence struct {
	stream  *Stream
	subject string
	id      string
	appends uint64
	last    uint64
	synced  bool
}

// Fence returns a fence on the subject. If that has wildcards, the fence spans
// all that match, and each append names its own.
func (s *Stream) Fence(subject string) *Fence {
	return &Fence{stream: s, subject: subject, id: rand.Text()[:13]}
}

// Sync returns the last message, or nil, and makes the next append follow it.
// Call it first, and again after any error from Append.
func (f *Fence) Sync(ctx context.Context) (*Message, error) {
	m, err := f.stream.Last(ctx, f.subject)
	if f.last, f.synced = 0, err == nil; m != nil {
		f.last = m.Seq
	}
	return m, err
}

// Append stores m and returns its sequence. Its Nats-* headers are left out.
// After any error, ErrFenced included, m may have landed or may land yet.
func (f *Fence) Append(ctx context.Context, m Message) (uint64, error) {
	if !f.synced {
		return 0, fmt.Errorf("appending to %s before reading its last message: %w", f.subject, ErrFenced)
	}
	f.appends++
	token := f.token(f.appends)
	out := &nats.Msg{Subject: cmp.Or(m.Subject, f.subject), Header: f.stream.headers(m.Header), Data: m.Data}
	out.Header.Set(appendHeader, token)
	out.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(f.last, 10))
	if out.Subject != f.subject {
		out.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, f.subject)
	}

	var deniedSince time.Time
	seq, err := retry(ctx, "appending to "+out.Subject, func(ctx context.Context) (uint64, error) {
		seq, err := f.stream.publish(ctx, out)
		if c := code(err); c != jetstream.JSErrCodeStreamWrongLastSequence && c != jetstream.JSErrCodeStreamWrongLastSequenceConstant {
			return seq, err
		}
		return f.readBack(ctx, token, &deniedSince)
	})
	f.last, f.synced = seq, err == nil
	return seq, err
}

// token names the fence's nth append.
func (f *Fence) token(n uint64) string { return f.id + "-" + strconv.FormatUint(n, 10) }

// readBack finds out why an append was refused: an earlier try of it landed,
// another write is in flight, someone else appended, or the server lost writes.
func (f *Fence) readBack(ctx context.Context, token string, deniedSince *time.Time) (uint64, error) {
	last, err := f.stream.Last(ctx, f.subject)
	switch {
	case err != nil:
		return 0, err
	case last == nil && f.last == 0, last != nil && last.Seq == f.last:
		return 0, errUnsure
	case last != nil && last.Get(appendHeader) == token:
		return last.Seq, nil
	case last != nil && last.Seq > f.last:
		return 0, ErrFenced
	case last == nil:
		info, err := f.stream.Info(ctx)
		if err != nil {
			return 0, err
		}
		if info.State.LastSeq >= f.last {
			return 0, ErrFenced // purged, or expired
		}
	}
	if deniedSince.IsZero() {
		*deniedSince = time.Now()
	}
	if time.Since(*deniedSince) < lossConfirmed {
		return 0, errUnsure
	}
	return 0, &LostError{f.stream.name, fmt.Sprintf("message %d on %s is gone", f.last, f.subject)}
}
