package main

import (
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/wire"
)

const (
	lookUpP99  = "p99 ms"
	exportMore = "MiB more than status"
	stall      = "Stall s"
	// lookUpClients ask at once where the rate is measured.
	lookUpClients = 32
)

func lastingJobs() []job {
	small, large := events(million), events(million).withKeys(million)
	return []job{{
		"look-up", "Look-ups among 100k keys: one client's latency, and the rate of 32, beside a KV bucket's gets",
		[]side{
			{"idle", lookUps(small, false), once}, {"saturated", lookUps(small, true), often}, {"kv", kvGets(small, false), once},
			{"kv-saturated", kvGets(small, true), once},
		},
		[]figure{absolute("idle", lookUpP99, atMost(2)), absolute("saturated", lookUpP99, atMost(20)), relative("idle", "kv", rate, atLeast(0.5))},
	}, {
		"export", "1M keys are exported and restored, and go from 128 key groups to 256",
		[]side{{"export", exportKeys(large), once}, {"key-groups", regroupKeys(large), once}},
		[]figure{absolute("export", seconds, atMost(5)), absolute("export", exportMore, atMost(100)), absolute("key-groups", stall, atMost(10))},
	}}
}

// withState returns a server whose pipeline has applied a workload, and its worker.
func (t *trial) withState(w workload) (*cluster, *process) {
	c := t.startNATS(1, synced)
	t.command(c, "create", pipeline, flags(countAndSum)...)
	worker := t.service(c, control.KeyedWorker)
	t.command(c, "publish", pipeline, t.input(w))
	t.command(c, "wait", pipeline)
	return c, worker
}

// timeGets measures a way to read keys, after it has read some in every group. A latency counts only
// if it was taken before the load has ended; nil is none.
func (t *trial) timeGets(w workload, loadEnded <-chan struct{}, get func(key string) error) {
	ask := func(i int) error { return get(string(appendKey(nil, w.key(i%w.events)))) }
	const warmUp = 200
	var took []float64
	for i := range warmUp + t.scaled(5000) {
		start := time.Now()
		t.must(ask(i))
		select {
		case <-loadEnded:
			if len(took) > 0 {
				continue
			}
		default:
		}
		if i >= warmUp {
			took = append(took, millis(time.Since(start)))
		}
	}
	t.require(len(took) >= 300 || t.scale < 1, "the load ended after %d look-ups, too few for a p99", len(took))
	t.record("Latencies taken", float64(len(took)))
	slices.Sort(took)
	t.record("p50 ms", median(took))
	t.record(lookUpP99, percentile(took, 99))
	gets := t.scaled(200_000)
	t.measure(gets, func() *process {
		var clients errgroup.Group
		var next atomic.Int64
		for range lookUpClients {
			clients.Go(func() (err error) {
				for i := int(next.Add(1)); i <= gets && err == nil; i = int(next.Add(1)) {
					err = ask(i)
				}
				return err
			})
		}
		t.must(clients.Wait())
		return nil
	})
}

// saturate publishes a backlog to a pipeline that has applied a workload.
func (t *trial) saturate(c *cluster, worker *process, w workload) *process {
	backlog := t.spawn(true, t.millrace, append([]string{"publish", pipeline, t.input(t.sized(events(10 * million)))}, c.flags()...))
	t.await("the load to reach the worker", func() bool { return worker.metric("millrace_keyed_records_total") > float64(w.events) })
	return backlog
}

func lookUps(full workload, saturated bool) func(*trial) {
	return func(t *trial) {
		w := t.sized(full)
		c, worker := t.withState(w)
		var loadEnded <-chan struct{}
		if saturated {
			backlog := t.saturate(c, worker, w)
			defer backlog.kill()
			loadEnded = backlog.exited
		}
		before, start := worker.metric("millrace_keyed_records_total"), time.Now()
		t.timeGets(w, loadEnded, func(key string) error {
			answer, err := wire.LookUp(t.ctx, c.js.Conn(), pipeline, key)
			if err == nil && string(answer.State) == "null" {
				err = errors.New("key " + key + " has no state")
			}
			return err
		})
		t.record("Events committed a second meanwhile", (worker.metric("millrace_keyed_records_total")-before)/time.Since(start).Seconds())
	}
}

func kvGets(full workload, saturated bool) func(*trial) {
	return func(t *trial) {
		w := t.sized(full)
		c, worker := t.withState(w)
		bucket, err := c.js.CreateKeyValue(t.ctx, jetstream.KeyValueConfig{Bucket: "state", Storage: jetstream.MemoryStorage})
		t.must(err)
		for key := range w.keys {
			_, err := bucket.PutString(t.ctx, string(appendKey(nil, key)), `{"count":10,"sum(amount)":`+strconv.Itoa(key)+"}")
			t.must(err)
		}
		var loadEnded <-chan struct{}
		if saturated {
			backlog := t.saturate(c, worker, w)
			defer backlog.kill()
			loadEnded = backlog.exited
		}
		t.timeGets(w, loadEnded, func(key string) error {
			_, err := bucket.Get(t.ctx, key)
			return err
		})
	}
}

func exportKeys(full workload) func(*trial) {
	return func(t *trial) {
		w, file := t.sized(full), t.path("export")
		c, _ := t.withState(w)
		var export *process
		t.measure(w.keys, func() *process {
			export = t.command(c, "export", pipeline, file)
			return export
		})
		t.record(exportMore, export.peak()-t.command(c, "status", pipeline).peak())
		start := time.Now()
		t.command(c, "create", "restored", "--restore", file, "--key-groups", "100")
		t.record("Restore s", time.Since(start).Seconds())
		state := t.command(c, "state", "restored")
		t.record("Peak MiB of state", state.peak())
		t.checkState(state.output(), w)
	}
}

// regroupKeys times the change from its command until a worker has all the keys again.
func regroupKeys(full workload) func(*trial) {
	return func(t *trial) {
		const groups = 256
		w := t.sized(full)
		c, worker := t.withState(w)
		start := time.Now()
		t.command(c, "update", pipeline, "--key-groups", strconv.Itoa(groups))
		t.await("the new groups to be recovered", func() bool {
			return worker.metric("millrace_keyed_groups") == groups && worker.metric("millrace_keyed_keys") == float64(w.keys)
		})
		t.record(stall, time.Since(start).Seconds())
		t.record(peak, worker.peak())
		t.checkState(t.command(c, "state", pipeline).output(), w)
	}
}
