package streams

import (
	"bufio"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/natstest"
)

func (f *fixture) wantRead(what Range, want ...string) {
	f.t.Helper()
	got, err := readAll(f.t, f.Read(f.t.Context(), what))
	check(f.t, err)
	if !slices.Equal(got, want) {
		f.t.Fatalf("read %d messages, %.200q, want %d", len(got), strings.Join(got, " "), len(want))
	}
}

func (f *fixture) wantGap(what Range, first, last uint64) {
	f.t.Helper()
	got, err := readAll(f.t, f.Read(f.t.Context(), what))
	if gap := wantError[*GapError](f.t, err); gap.First != first || gap.Last != last || len(got) >= int(first) {
		f.t.Fatalf("got %v after %q, want sequences %d to %d", gap, got, first, last)
	}
}

func (f *fixture) wantReported(what Range, want ...Gap) {
	f.t.Helper()
	what.Gaps = ReportGaps
	reader := f.Read(f.t.Context(), what)
	defer reader.Close()
	var got []Gap
	for through := uint64(0); through < what.To; {
		batch, err := reader.Next(f.t.Context())
		check(f.t, err)
		got, through = append(got, batch.Gaps...), batch.Through
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("told of the gaps %v, want %v", got, want)
	}
}

func TestReader(t *testing.T) {
	everywhere(t, map[string]func(*testing.T, *fixture){
		"a purge of one subject skips nothing of another": func(t *testing.T, f *fixture) {
			const large = 12 // far more than a reader takes ahead
			f.publishTo("a", slices.Repeat([]string{strings.Repeat("x", pullBytes/2)}, large)...)
			f.publishTo("b.b", "purged")
			f.publishTo("c", "not asked for")
			f.publishTo("b.b", "kept")
			reader := f.Read(t.Context(), Range{From: 1, To: large + 3, Subjects: []string{f.subject("a"), f.subject("b.*")}})
			first, err := reader.Next(t.Context())
			check(t, err)
			check(t, f.Purge(t.Context(), f.subject("b.>"), large+3))
			f.settle()
			rest, err := readAll(t, reader)
			if check(t, err); len(first.Messages)+len(rest) != large+1 || rest[len(rest)-1] != "kept" {
				t.Errorf("read %d messages and then %.20q, want %d large ones and the one that was kept", len(first.Messages), rest, large)
			}
		},
		"a range ends at its last sequence, matching or not": func(_ *testing.T, f *fixture) {
			f.publishTo("a", "1", "2")
			f.publishTo("b", "3")
			f.publishTo("c", "4", "5")
			f.wantRead(Range{From: 2, To: 4}, "2", "3", "4")
			f.wantRead(Range{From: 1, To: 5, Subjects: []string{f.subject("a"), f.subject("b")}}, "1", "2", "3")
			f.wantRead(Range{From: 1, To: 3, Subjects: []string{f.subject("c")}})
			f.wantRead(Range{From: 3, To: 2})
		},
		"more messages and more bytes than one request holds": func(t *testing.T, f *fixture) {
			want := append(numbers(2*pullMessages+5), slices.Repeat([]string{strings.Repeat("x", f.MaxData())}, 5)...)
			for _, body := range want {
				_, err := f.js.PublishAsync(f.subject("a"), []byte(body), jetstream.WithStallWait(natstest.Deadline))
				check(t, err)
			}
			f.wantRead(Range{From: 1, To: uint64(len(want)), Dense: true}, want...)
		},
		"what limits removed is a gap": func(t *testing.T, f *fixture) {
			f.publishTo("a", "1", "2", "3", "4")
			check(t, f.Purge(t.Context(), "", 4))
			f.settle()
			f.wantGap(Range{From: 2, To: 4}, 2, 3)
			f.wantGap(Range{From: 1, To: 2}, 1, 2)
			f.wantGap(Range{From: 1, Subjects: []string{f.subject("quiet")}}, 1, 3)
			f.wantRead(Range{From: 4, To: 4}, "4")
			f.wantRead(Range{To: 4}, "4")
			f.wantRead(Range{From: 1, To: 4, Gaps: IgnoreGaps}, "4")
			f.wantReported(Range{From: 1, To: 4}, Gap{First: 1, Last: 3})
			check(t, f.PurgeAll(t.Context(), ""))
			f.settle()
			f.wantGap(Range{From: 4}, 4, 4)
		},
		"a hole in the middle is a gap to a dense read": func(_ *testing.T, f *fixture) {
			f.publishTo("a", "1", "2", "3")
			f.deleteMessage(2)
			f.wantRead(Range{From: 1, To: 3}, "1", "3")
			f.wantGap(Range{From: 1, To: 3, Dense: true}, 2, 2)
			f.wantReported(Range{From: 1, To: 3}, Gap{2, 2, true})
			f.wantReported(Range{From: 1, To: 3, Dense: true}, Gap{2, 2, false})
			f.wantReported(Range{From: 1, To: 3, Subjects: []string{f.subject("a")}})
		},
		"an idle reader moves past other subjects": func(t *testing.T, f *fixture) {
			reader := f.Read(t.Context(), Range{From: 1, Subjects: []string{f.subject("quiet")}})
			defer reader.Close()
			f.publishTo("busy", "1", "2")
			for through := uint64(0); through < 2; {
				batch, err := reader.Next(t.Context())
				if check(t, err); len(batch.Messages) > 0 {
					t.Fatalf("read %v", batch.Messages)
				}
				through = batch.Through
			}
		},
		"a namesake stream is refused": func(t *testing.T, f *fixture) {
			info, err := f.Info(t.Context())
			check(t, err)
			check(t, f.js.DeleteStream(t.Context(), f.name))
			f.create()
			f.publishTo("a", "1")
			_, err = readAll(t, f.Read(t.Context(), Range{From: 1, Recognize: createdAs(info)}))
			_ = wantError[*LostError](t, err)
		},
	})
}

func TestReaderResumesAfterARestart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, natstest.Start(t))
	info, err := f.Info(t.Context())
	check(t, err)
	reader := f.Read(t.Context(), Range{From: 1, To: 2, Recognize: createdAs(info)})
	f.publishTo("a", "1")
	_, err = reader.Next(t.Context())
	check(t, err)
	f.nats.Restart(0)
	f.publishTo("a", "2")
	if got, err := readAll(t, reader); err != nil || !slices.Equal(got, []string{"2"}) {
		t.Fatalf("read %q, %v", got, err)
	}
}

func TestBothFormsOfReplySubject(t *testing.T) {
	var p replyParser
	for _, reply := range []string{"$JS.ACK.S.C.1.20.3.400.5", "$JS.ACK.S.C.1.20.3.400.4", "$JS.ACK._.hash.S.C.1.20.3.400.5", "$JS.ACK.hub.hash.S.C.1.20.3.400.5.x"} {
		if seq, delivery, stamp := p.parse(reply); seq != 20 || delivery != 3 || stamp != 400 {
			t.Errorf("%s gave %d %d %d", reply, seq, delivery, stamp)
		}
	}
}

func TestQueueHandsAJobOutAgainUnlessItIsDone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, natstest.Start(t))
	f.publishTo("job", "done", "released", "abandoned")
	queue, err := f.Queue(t.Context(), "takers")
	check(t, err)
	var jobs []*Job
	take := func(want string) {
		job, err := queue.Take(t.Context())
		if check(t, err); string(job.Data) != want {
			t.Fatalf("took %q, want %q", job.Data, want)
		}
		jobs = append(jobs, job)
	}
	take("done")
	jobs[0].Done()
	take("released")
	jobs[1].Release()
	natstest.Eventually(t, "the released job", func() bool {
		job, err := queue.Take(t.Context())
		check(t, err)
		if string(job.Data) == "released" {
			job.Done()
			return true
		}
		job.stop() // as if its taker had died
		return false
	})
	for job := (&Job{}); job.Deliveries < 2; job.stop() {
		take("abandoned")
		job = jobs[len(jobs)-1]
	}
}

func TestQueueOutlastsARestartButNotItsRemoval(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t)
	f := newFixture(t, server)
	js := server.JetStream(nats.ReconnectBufSize(-1))
	queue, err := Bind(js, f.Name()).Queue(t.Context(), "takers")
	check(t, err)
	server.Stop(0)
	natstest.Eventually(t, "the connection to drop", js.Conn().IsReconnecting)
	taken := make(chan error)
	go func() {
		job, err := queue.Take(t.Context())
		if err == nil {
			job.Done()
		}
		taken <- err
	}()
	server.Restart(0)
	f.publishTo("job", "after the restart")
	check(t, <-taken)

	check(t, js.DeleteConsumer(t.Context(), f.Name(), "takers"))
	if _, err := queue.Take(t.Context()); !errors.Is(err, jetstream.ErrConsumerNotFound) {
		t.Errorf("taking from a removed queue: %v", err)
	}
}

func TestLeases(t *testing.T) {
	t.Parallel()
	f := newFixture(t, natstest.Start(t), func(c *jetstream.StreamConfig) {
		c.MaxAge, c.MaxMsgsPerSubject, c.Storage = LeaseTTL, 1, jetstream.MemoryStorage
	})
	ctx, cancel := context.WithTimeout(t.Context(), natstest.Deadline)
	defer cancel()
	subject := f.subject("leader")
	holderIs := func(want string) {
		t.Helper()
		natstest.Eventually(t, "the holder to be "+want, func() bool {
			holders, err := f.Holders(ctx, f.subject("*"))
			return err == nil && string(holders[subject]) == want
		})
	}

	first, err := f.TryAcquire(ctx, subject, []byte("first"))
	check(t, err)
	if _, err := f.TryAcquire(ctx, subject, nil); !errors.Is(err, ErrHeld) {
		t.Fatalf("a held lease gave %v", err)
	}
	first.Set([]byte("changed"))
	holderIs("changed")
	time.AfterFunc(50*time.Millisecond, first.Release)

	dying := f.nats.JetStream()
	second, err := Bind(dying, f.name).Acquire(ctx, subject, []byte("second"))
	check(t, err)
	defer second.Release()
	dying.Conn().Close()
	third, err := f.Acquire(ctx, subject, []byte("third"))
	check(t, err)
	defer third.Release()
	holderIs("third")

	f.publishTo("leader", "usurper")
	<-third.Context().Done()
	wantFenced(t, context.Cause(third.Context()))
}

func TestALeaseIsFreedAfterAWriteThatItGaveUp(t *testing.T) {
	t.Parallel()
	f := newFixture(t, natstest.Start(t)) // in which no lease expires
	natstest.Eventually(t, "a release that has its second", func() bool {
		subject := f.subject(time.Now().Format("150405.000000"))
		lease := &Lease{fence: f.Fence(subject)}
		check(t, lease.write(t.Context()))
		_, err := f.js.PublishMsg(t.Context(), &nats.Msg{Subject: subject, Header: nats.Header{appendHeader: {lease.fence.token(99)}}})
		check(t, err)
		lease.free()
		holders, err := f.Holders(t.Context(), subject)
		return err == nil && len(holders) == 0
	})
}

// deaf is a connection that drops the first delivery of a body, as a route or a
// socket does when it breaks with messages under way.
type deaf struct {
	net.Conn
	from    *bufio.Reader
	body    string
	dropped bool
	passed  []byte
}

func (d *deaf) Dial(network, address string) (conn net.Conn, err error) {
	d.Conn, err = net.Dial(network, address)
	d.from = bufio.NewReader(d.Conn)
	return d, err
}

func (d *deaf) Read(into []byte) (int, error) {
	for len(d.passed) == 0 {
		line, err := d.from.ReadString('\n')
		if err != nil {
			return 0, err
		}
		if !d.dropped && strings.Contains(line, "$JS.ACK.") {
			body, _ := d.from.ReadString('\n')
			if d.dropped = strings.TrimSpace(body) == d.body; d.dropped {
				continue
			}
			line += body
		}
		d.passed = []byte(line)
	}
	n := copy(into, d.passed)
	d.passed = d.passed[n:]
	return n, nil
}

func TestReaderNoticesThatItsLastDeliveryWasDropped(t *testing.T) {
	t.Parallel()
	f := newFixture(t, natstest.Start(t))
	for _, body := range []string{"first", "last"} {
		_, err := f.js.Publish(t.Context(), f.subject("a"), []byte(body))
		check(t, err)
	}
	f.Stream = Bind(f.nats.JetStream(nats.SetCustomDialer(&deaf{body: "last"})), f.name)
	f.wantRead(Range{From: 1, To: 2}, "first", "last")
}

// createdAs recognizes the stream that has this state by its creation time.
func createdAs(first *jetstream.StreamInfo) func(context.Context, *jetstream.StreamInfo) error {
	return func(_ context.Context, info *jetstream.StreamInfo) error {
		if !info.Created.Equal(first.Created) {
			return &LostError{Stream: info.Config.Name}
		}
		return nil
	}
}
