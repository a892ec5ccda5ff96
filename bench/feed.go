package main

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// pipeline is the name of a pipeline that has its servers to itself.
	pipeline = "bench"

	feedTick    = 10 * time.Millisecond
	feedPerTick = 100 // 10,000 events a second
)

// A feed publishes a workload's events to a pipeline as time passes, each once.
// Its workload counts the events so far.
type feed struct {
	workload
	t    *trial
	c    *cluster
	name string
	// partitioned sends an event a message, on its group's subject, in place of packs.
	partitioned bool
	sent        []sent // for each event
}

type sent struct {
	due time.Time // when it should have been sent, so that a stalled publisher hides no delay
	seq uint64
	// late is how long after that it was stored.
	late time.Duration
}

func (t *trial) newFeed(c *cluster, name string) *feed {
	return &feed{workload: events(0), t: t, c: c, name: name}
}

// during publishes at the feed's pace for a while.
func (f *feed) during(d time.Duration) {
	ticks := d / feedTick
	f.until(func() bool { ticks--; return ticks < 0 })
}

func (f *feed) until(done func() bool) {
	for due := time.Now(); !done(); due = due.Add(feedTick) {
		f.t.sleep(time.Until(due))
		f.send(feedPerTick, due)
	}
}

// send returns once the next n events are stored.
func (f *feed) send(n int, due time.Time) {
	subject, first := "millrace."+f.name+".in", f.events
	f.events += n
	var messages []*nats.Msg
	var lines []byte
	for i := first; i < f.events; i++ {
		if lines = append(f.appendJSON(lines, i), '\n'); f.partitioned {
			group := defaultScheme().GroupOfBytes(appendKey(nil, f.key(i)))
			messages, lines = append(messages, message(subject+"."+strconv.Itoa(group), lines, false)), nil
		}
	}
	if !f.partitioned {
		messages = append(messages, message(subject, lines, true))
	}
	seqs := f.store(messages, first)
	for i := range n {
		f.sent = append(f.sent, sent{due, seqs[min(i, len(seqs)-1)], time.Since(due)})
	}
}

// store outlasts a server's death: it sends again, under the same ID, whatever has no ack.
func (f *feed) store(messages []*nats.Msg, firstID int) []uint64 {
	const patience = 250 * time.Millisecond
	seqs := make([]uint64, len(messages))
	acks := make([][]jetstream.PubAckFuture, len(messages))
	for slices.Contains(seqs, 0) {
		for i, m := range messages {
			if seqs[i] == 0 {
				fresh := &nats.Msg{Subject: m.Subject, Data: m.Data, Header: maps.Clone(m.Header)}
				ack, err := f.c.js.PublishMsgAsync(fresh, jetstream.WithMsgID(strconv.Itoa(firstID+i)))
				f.t.must(err)
				acks[i] = append(acks[i], ack)
			}
		}
		ctx, cancel := context.WithTimeout(f.t.ctx, patience)
		for i := range messages {
			if seqs[i] == 0 {
				seqs[i] = storedAt(ctx, acks[i])
			}
		}
		cancel()
		f.t.must(f.t.ctx.Err())
	}
	return seqs
}

// storedAt waits for the ack of a message's latest try. An earlier try's counts
// too, since a slow server may never answer in time. It returns 0 for none.
func storedAt(ctx context.Context, tries []jetstream.PubAckFuture) uint64 {
	select {
	case stored := <-tries[len(tries)-1].Ok():
		return stored.Sequence
	case <-ctx.Done():
	}
	for _, try := range tries {
		if len(try.Ok()) > 0 {
			return (<-try.Ok()).Sequence
		}
	}
	return 0
}

// finish ends the pipeline, and waits until it is done.
func (f *feed) finish() {
	f.t.command(f.c, "end", f.name)
	f.t.command(f.c, "wait", f.name)
}

func (f *feed) checkState() { f.t.checkState(f.t.command(f.c, "state", f.name).output(), f.workload) }
