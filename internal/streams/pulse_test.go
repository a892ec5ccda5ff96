package streams

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

// No lease of these tests expires, so only a pulse can end one that is not released.

// process returns the stream as a process of its own has it.
func (f *fixture) process(opts ...nats.Option) *Stream {
	js := f.nats.JetStream(opts...)
	pulse := NewPulse(js.Conn(), "alive")
	f.t.Cleanup(pulse.Close)
	return BindLeases(js, f.name, pulse, nil)
}

// provenProcess is process, once its pulse has heard itself and every server knows of it.
func (f *fixture) provenProcess(opts ...nats.Option) *Stream {
	s := f.process(opts...)
	natstest.Eventually(f.t, "the pulse to hear itself", func() bool { return s.pulse.subject() != "" })
	f.awaitInterest(s.pulse.self, true)
	return s
}

func (f *fixture) awaitInterest(subject string, want bool) {
	for _, node := range f.nats.Servers {
		natstest.Eventually(f.t, "the servers to know who listens", func() bool { return node.GlobalAccount().SubscriptionInterest(subject) == want })
	}
}

// on connects to one server of a cluster, or to the only one.
func (f *fixture) on(node int) nats.Option {
	return func(o *nats.Options) error {
		o.Servers = []string{f.nats.Servers[node%len(f.nats.Servers)].ClientURL()}
		return nil
	}
}

func (f *fixture) take(s *Stream, tail string) *Lease {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), natstest.Deadline)
	defer cancel()
	lease, err := s.Acquire(ctx, f.subject(tail), []byte(tail))
	check(f.t, err)
	f.t.Cleanup(lease.Release)
	return lease
}

// wantKept fails if a standby gets the lease in many times the probes that a takeover needs.
func (f *fixture) wantKept(standby *Stream, tail string) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), 4*goneAfter*probeEvery)
	defer cancel()
	if _, err := standby.Acquire(ctx, f.subject(tail), nil); !errors.Is(err, context.DeadlineExceeded) {
		f.t.Fatalf("the standby got %v, and not a lease that is held", err)
	}
}

func TestPulse(t *testing.T) {
	everywhere(t, map[string]func(*testing.T, *fixture){
		"a dead holder's lease is taken, by a standby and by a newcomer": func(_ *testing.T, f *fixture) {
			holder, standby := f.provenProcess(f.on(0)), f.process(f.on(1))
			f.take(holder, "a")
			f.take(holder, "b")
			f.wantKept(standby, "a")
			time.AfterFunc(probeEvery, holder.js.Conn().Close)
			f.take(standby, "a")
			f.take(f.process(f.on(2)), "b")
		},
		"a dead peer's lease is released, and no other": func(t *testing.T, f *fixture) {
			dead := f.provenProcess(f.on(0))
			f.take(dead, "dead")
			f.take(f.provenProcess(f.on(1)), "live")
			old := f.nats.JetStream()
			f.take(Bind(old, f.name), "old")
			old.Conn().Close()
			dead.js.Conn().Close()
			stop, err := f.provenProcess(f.on(2)).WatchPeers(t.Context(), f.subject("*"), func(string, []byte) {})
			check(t, err)
			defer stop()
			natstest.Eventually(t, "the release", func() bool {
				holders, err := f.Holders(t.Context(), f.subject("*"))
				return err == nil && len(holders) == 2 && holders[f.subject("dead")] == nil
			})
		},
		"a dead taker's job is handed back, and no other": testRescue,
	})
}

func testRescue(t *testing.T, f *fixture) {
	advisories, err := f.js.Conn().SubscribeSync(server.JSAdvisoryConsumerMsgNakPre + "." + f.name + ".>")
	check(t, err)
	f.awaitInterest(server.JSAdvisoryConsumerMsgNakPre+"."+f.name+".takers", true)
	f.publishTo("job", "held", "done", "orphan")
	open := func(s *Stream) *Queue {
		queue, err := s.Queue(t.Context(), "takers")
		check(t, err)
		queue.Pulse = s.pulse
		return queue
	}
	take := func(q *Queue, want string) *Job {
		job, err := q.Take(t.Context())
		if check(t, err); string(job.Data) != want {
			t.Fatalf("took %q, want %q", job.Data, want)
		}
		t.Cleanup(job.stop)
		return job
	}
	live, dead, rescuer := open(f.provenProcess(f.on(0))), open(f.provenProcess(f.on(1))), open(f.provenProcess(f.on(2)))
	take(live, "held")
	check(t, take(live, "done").msg.DoubleAck(t.Context()))
	// It is kept from timing out through a connection that stays.
	orphan := take(dead, "orphan")
	go func() {
		for sleep(t.Context(), JobTimeout/8) == nil {
			_ = f.js.Conn().Publish(orphan.msg.Reply(), []byte("+WPI"))
		}
	}()
	dead.stream.js.Conn().Close()
	f.awaitInterest("alive."+live.jobToken(1), true)
	f.awaitInterest("alive."+live.jobToken(3), false)

	check(t, rescuer.Rescue(t.Context()))
	m, err := advisories.NextMsg(natstest.Deadline)
	check(t, err)
	var first server.JSConsumerDeliveryNakAdvisory
	if check(t, json.Unmarshal(m.Data, &first)); first.StreamSeq != orphan.Seq {
		t.Fatalf("job %d was handed back", first.StreamSeq)
	}
	if again := take(rescuer, "orphan"); again.Deliveries != 2 {
		t.Errorf("the job counts %d deliveries", again.Deliveries)
	}
}

func TestAPausedHolderIsNotTakenForGone(t *testing.T) {
	t.Parallel()
	f, in := newFixture(t, natstest.Start(t)), faults.New()
	dialer := in.Dialer(nil)
	t.Cleanup(dialer.Close)
	f.take(f.provenProcess(dialer.Option()), "a")
	reached, release := in.Block(faults.On(faults.Publish, f.subject("a")))
	defer release()
	<-reached
	f.wantKept(f.provenProcess(), "a")
}

func TestAHolderKeepsItsLeaseThroughARestart(t *testing.T) {
	t.Parallel()
	f, dialer := newFixture(t, natstest.Start(t)), faults.New().Dialer(nil)
	t.Cleanup(dialer.Close)
	holder, standby := f.provenProcess(dialer.Option()), f.provenProcess()
	f.take(holder, "a")
	f.nats.Stop(0)
	defer dialer.Cut()()
	f.nats.Restart(0)
	natstest.Eventually(t, "the standby to be back", func() bool {
		return standby.js.Conn().Stats().Reconnects > 0 && standby.pulse.subject() != ""
	})
	standby.pulse.mu.Lock()
	if standby.pulse.calmAt.IsZero() {
		t.Error("the standby has not noticed that it reconnected")
	}
	standby.pulse.calmAt = time.Now().Add(natstest.Deadline) // however slow this machine is
	standby.pulse.mu.Unlock()
	f.wantKept(standby, "a")
}

// A holder that lives, but that probes do not reach, is what a split route or a leaf node's filter makes.
func TestAHolderOutOfReachIsFencedAndLosesItsLeaseOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t, natstest.Start(t))
	holder, standby := f.provenProcess(), f.provenProcess()
	lost, log := f.take(holder, "a"), holder.Log(f.subject("log"))
	_, err := log.Claim(t.Context(), "holder")
	check(t, err)
	holder.pulse.Close()

	taken := f.take(standby, "a")
	_, err = standby.Log(f.subject("log")).Claim(t.Context(), "standby")
	check(t, err)
	wantFenced(t, log.Append(t.Context(), Position{Seq: 1}, nil))
	<-lost.Context().Done()
	wantFenced(t, context.Cause(lost.Context()))

	taken.Release()
	stop, err := standby.WatchPeers(t.Context(), f.subject("a"), func(string, []byte) {})
	check(t, err)
	defer stop()
	f.take(holder, "a")
	f.wantKept(standby, "a")
}

func TestAPulseThatIsNotPermittedIsQuiet(t *testing.T) {
	t.Parallel()
	denied := &server.SubjectPermission{Deny: []string{"alive.*"}}
	users := func(probes *server.SubjectPermission) func(*server.Options) {
		return func(o *server.Options) {
			o.NoAuthUser, o.Users = "any", []*server.User{
				{Username: "any", Password: "x"},
				{Username: "old", Password: "x", Permissions: &server.Permissions{Publish: denied, Subscribe: denied}},
				{Username: "deaf", Password: "x", Permissions: &server.Permissions{Subscribe: denied}},
				{Username: "revoked", Password: "x", Permissions: &server.Permissions{Publish: probes}},
			}
		}
	}
	var options *server.Options
	f := newFixture(t, natstest.Start(t, users(nil), func(o *server.Options) { options = o }))
	var refusals atomic.Int32
	as := func(user string) []nats.Option {
		return []nats.Option{nats.UserInfo(user, "x"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) { refusals.Add(1) })}
	}
	f.take(f.process(as("deaf")...), "deaf")
	f.wantKept(f.provenProcess(), "deaf")
	f.take(f.provenProcess(), "any")
	f.wantKept(f.process(as("old")...), "any")

	revoked, next := f.provenProcess(as("revoked")...), options.Clone()
	users(denied)(next)
	check(t, f.nats.Servers[0].ReloadOptions(next))
	f.wantKept(revoked, "any")
	// The subscription of the first, that and the greeting of the second, and one round of the third.
	if n := refusals.Load(); n > 5 {
		t.Errorf("NATS refused %d messages", n)
	}
}

func TestWatchDeathsHeedsOnlyDeathsThatMatter(t *testing.T) {
	t.Parallel()
	f := newFixture(t, natstest.Start(t), func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 1 })
	processes := map[string]*Stream{"stopped": f.provenProcess(), "other": f.provenProcess(), "dead": f.provenProcess()}
	f.take(processes["stopped"], "stopped").Release()
	f.take(processes["other"], "other")
	f.take(processes["dead"], "dead")
	for _, s := range processes {
		s.js.Conn().Close()
	}
	var deaths atomic.Int32
	watcher, ended := f.process(), make(chan error)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		ended <- watcher.WatchDeaths(ctx, f.subject("*"), func(value []byte) bool { return !slices.Equal(value, []byte("other")) }, func() { deaths.Add(1) })
	}()
	natstest.Eventually(t, "the death", func() bool { return deaths.Load() > 0 })
	f.wantKept(f.Stream, "dead")
	cancel()
	if check(t, <-ended); deaths.Load() != 1 {
		t.Errorf("it counted %d deaths", deaths.Load())
	}
}
