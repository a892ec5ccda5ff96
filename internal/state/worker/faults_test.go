package worker_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/keyed"
)

func (r *rig) awaitWorkers(n int) {
	r.Helper()
	r.await(fmt.Sprint(n, " workers share the groups evenly"), func(p control.Progress) bool {
		owned := 0
		for _, w := range p.Workers {
			if owned += len(w.Groups); len(w.Groups) < r.p.Spec.KeyGroups/n {
				return false
			}
		}
		return len(p.Workers) == n && owned == r.p.Spec.KeyGroups
	})
}

func TestWorkersJoinStopAndDieWhileEventsArrive(t *testing.T) {
	bothWays(t, spec.Spec{Keyed: spec.Keyed{Handler: "echo"}}, func(r *rig) {
		traffic := func() {
			for range 10 {
				r.send(60, 30)
			}
		}
		a := r.startWith("a", echoHandler())
		traffic()
		r.awaitWorkers(1)
		b := r.startWith("b", echoHandler())
		traffic()
		r.startWith("c", echoHandler())
		traffic()
		r.awaitWorkers(3)
		traffic()
		a.kill() // it leads the stage too
		traffic()
		b.stop()
		traffic()
		r.awaitWorkers(1)
		if done := r.finish(); done.Records != 3600 || done.DeadLetters != 0 {
			r.Errorf("progress is %+v", done)
		}
		r.checkCounts()
		r.checkOutputs()
	})
}

// The process dies as the next message on a channel goes out: within a shuffle
// round, between a commit and its relay, or within a relay.
func TestACrashAtAnAppend(t *testing.T) {
	t.Parallel()
	for name, channel := range map[string]func(*control.Pipeline) layout.Channel{
		"shuffle": (*control.Pipeline).Shuffle, "state": (*control.Pipeline).States,
		"out": (*control.Pipeline).Out, "dead": (*control.Pipeline).Dead,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, spec.Spec{Keyed: spec.Keyed{Handler: "echo", KeyGroups: 32}})
			first := r.startWith("first", echoHandler())
			r.send(100, 100)
			r.wait()
			dead := make(chan struct{})
			die := sync.OnceFunc(func() { first.js.Conn().Close(); close(dead) })
			_, err := r.p.Conn().Subscribe(channel(r.p).Subject("*"), func(*nats.Msg) { die() })
			r.must(errors.Join(err, r.p.Conn().Flush()))
			r.send(2000, 100)
			r.publish(r.p.In().Subject(), `{"k":"key1","n":0}`, `{"k":"key2","n":0}`, `{}`)
			<-dead
			first.stop()

			r.startWith("second", echoHandler())
			if done := r.finish(); done.Records != 2100 || done.DeadLetters != 3 || len(r.deadLetters()) != 3 {
				t.Errorf("progress is %+v, and the dead letters are %+v", done, r.deadLetters())
			}
			r.checkCounts()
			r.checkOutputs()
		})
	}
}

func TestAWorkerThatWakesAfterATakeoverChangesNothing(t *testing.T) {
	bothWays(t, spec.Spec{Keyed: spec.Keyed{Handler: "echo", KeyGroups: 2}}, func(r *rig) {
		asleep, wake := make(chan struct{}), make(chan struct{})
		awake := sync.OnceFunc(func() { close(wake) })
		defer awake()
		sleep := sync.OnceFunc(func() { close(asleep); <-wake })
		sleeper := r.startWith("sleeper", keyed.Define("echo", keyed.Func(func(c *keyed.Context, s *counter, e event.Event) error {
			if c.Group() == 1 { // the group that a second worker gets
				sleep()
			}
			return echo(c, s, e)
		})))
		r.send(100, 10)
		<-asleep
		r.startWith("successor", echoHandler())
		r.await("the successor has applied its group", func(p control.Progress) bool { return len(p.Load) > 0 && p.Load[1] > 0 })
		awake()
		r.send(100, 10)
		if r.finish(); len(sleeper.errs) > 0 {
			r.Error(<-sleeper.errs)
		}
		r.checkCounts()
		r.checkOutputs()
	})
}

func TestSettingsThatDisagreeAreRefused(t *testing.T) {
	r := newRig(t, spec.Spec{Keyed: spec.Keyed{Aggregate: "count"}})
	r.start("live", worker.Config{Index: 0, Parallelism: 2})
	r.await("the missing index shows", func(p control.Progress) bool { return strings.Contains(p.Waiting, "4 of the 8 key groups") })
	for mention, config := range map[string]worker.Config{
		"--key-groups 16":                      {KeyGroups: 16},
		"9":                                    {Parallelism: 9},
		"live worker live has --parallelism 2": {Index: 2, Parallelism: 3},
	} {
		err := worker.New(prometheus.NewRegistry(), "other", config).Run(t.Context(), r.p)
		if _, ok := errors.AsType[*worker.MismatchError](err); !ok || !strings.Contains(err.Error(), mention) {
			t.Errorf("%+v: got %v, want a mismatch that mentions %q", config, err, mention)
		}
	}
}

func TestAnotherParallelismIsAcceptedAfterACrash(t *testing.T) {
	r := newRig(t, spec.Spec{Keyed: spec.Keyed{Aggregate: "count"}})
	old := r.start("old", worker.Config{Parallelism: 1})
	r.send(100, 20)
	r.wait()
	old.kill()
	r.startWith("new")
	r.send(100, 20)
	r.finish()
	r.checkCounts()
}

func TestLostOrDamagedLogsHalt(t *testing.T) {
	t.Parallel()
	for mention, harm := range map[string]func(*rig) error{
		"holds 0":                        func(r *rig) error { return r.p.Out().PurgeAll(r.Context(), "") },
		"committed 0":                    func(r *rig) error { return r.p.States().PurgeAll(r.Context(), "") },
		"shuffled up to source sequence": func(r *rig) error { return r.p.Shuffle().PurgeAll(r.Context(), "") },
		"version 9": func(r *rig) error {
			log := r.p.States().Log(r.p.States().Group(0))
			position, err := log.Claim(r.Context(), "a later build")
			return errors.Join(err, log.Append(r.Context(), position, []byte{9}))
		},
		"follows 99": func(r *rig) error {
			log := r.p.Shuffle().Log(r.p.Shuffle().Group(0))
			_, err := log.Claim(r.Context(), "a shuffle whose last entry was lost")
			return errors.Join(err, log.Append(r.Context(), streams.Position{Seq: 100}, []byte{1, 99}))
		},
	} {
		t.Run(mention, func(t *testing.T) {
			r := newRig(t, spec.Spec{Keyed: spec.Keyed{Handler: "echo", KeyGroups: 1}})
			pr := r.startWith("w", echoHandler())
			for range 2 {
				r.send(5, 2)
				r.wait()
			}
			pr.stop()
			r.must(harm(r))
			r.halt(r.startWith("w", echoHandler()), mention)
		})
	}
}

func TestAClusterLosesANodeWhileEventsArrive(t *testing.T) {
	t.Parallel()
	cluster := natstest.Cluster(t)
	r := rigOn(t, cluster, spec.Spec{Keyed: spec.Keyed{Handler: "echo", KeyGroups: 40}, Storage: spec.Storage{Replicas: 3}})
	r.startWith("a", echoHandler())
	r.startWith("b", echoHandler())
	r.awaitWorkers(2)
	info, err := r.p.States().Info(t.Context())
	r.must(err)
	for range 10 {
		r.send(500, 100)
	}
	cluster.Stop(slices.IndexFunc(cluster.Servers, func(s *server.Server) bool { return s.Name() == info.Cluster.Leader }))
	r.finish()
	r.checkCounts()
	r.checkOutputs()
}

func TestRemovedSourceMessagesHalt(t *testing.T) {
	t.Parallel()
	for _, skip := range []bool{false, true} {
		n := natstest.Start(t)
		js := n.JetStream()
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.*"}, MaxMsgs: 2})
		r := rigOn(t, n, spec.Spec{Source: spec.Source{Stream: "ORDERS"}, Keyed: spec.Keyed{Aggregate: "count", KeyGroups: 1, SkipShuffle: skip}})
		r.must(err)
		for range 5 {
			_, err := js.Publish(t.Context(), "orders.0", []byte(`{"k":"a"}`))
			r.must(err)
		}
		r.halt(r.startWith("w"), "sequences 1 to 3")
		r.checkCounts()
	}
}
