//go:build integration

package chaos

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

// workload is events whose times rise from now at a rate a second, and come out of order.
func workload(rate int, disorder time.Duration) oracle.Workload {
	return oracle.Workload{
		Seed: *seed, Keys: 1000, Regions: 3, BadEvery: 997,
		Start: time.Now().Truncate(time.Second), Step: time.Second / time.Duration(rate), Disorder: disorder,
	}
}

// load is the only publisher to a stream, and a plain NATS client. Each message
// expects the one before it, so that it lands once however often it is sent.
type load struct {
	*oracle.Ledger
	t        *testing.T
	js       jetstream.JetStream
	stream   string
	subject  string
	messages uint64
	// events is how many the stream has taken.
	events atomic.Int64
}

func newLoad(t *testing.T, js jetstream.JetStream, subject string, w oracle.Workload) *load {
	t.Helper()
	stream, err := js.StreamNameBySubject(t.Context(), subject)
	must(t, err)
	return &load{Ledger: oracle.NewLedger(w), t: t, js: js, stream: stream, subject: subject}
}

// send publishes the next events as one message: a pack, if there are several.
func (l *load) send(subject string, count int) {
	from := int(l.events.Load())
	message := &nats.Msg{Subject: subject, Data: l.Line(from), Header: nats.Header{}}
	if count > 1 {
		message.Data = l.Lines(from, from+count)
		message.Header.Set("Content-Type", "application/x-ndjson")
	}
	proctest.Eventually(l.t, "stream "+l.stream+" to take a message", func() bool { return l.landed(message) })
	l.messages++
	l.Ack(from, from+count)
	l.events.Add(int64(count))
}

func (l *load) landed(message *nats.Msg) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if _, err := l.js.PublishMsg(ctx, message, jetstream.WithExpectLastSequence(l.messages)); err == nil {
		return true
	}
	stream, err := l.js.Stream(ctx, l.stream)
	return err == nil && stream.CachedInfo().State.LastSeq > l.messages
}

// burst publishes packs of 1,000 events as fast as the stream takes them.
func (l *load) burst(packs int) {
	for range packs {
		l.send(l.subject, 1000)
	}
}

// start publishes each event when its time has come, in packs and now and then alone, until stop.
func (l *load) start() (stop func()) {
	const largestPack = 10_000 // just under the default limit of 1 MiB
	return background(l.t, func(ctx context.Context) {
		for ctx.Err() == nil {
			switch due := int(time.Since(l.Start)/l.Step) - int(l.events.Load()); {
			case due < 2:
			case l.messages%8 == 0:
				l.send(l.subject, 1)
				continue
			default:
				if l.send(l.subject, min(due, largestPack)); due > largestPack {
					continue
				}
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
}
