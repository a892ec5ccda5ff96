//go:build integration

package chaos

import (
	"context"
	"flag"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

var (
	chaosFaults = flag.Int("faults", 0, "TestChaos goes on until this many faults have struck, and each kind once")
	chaosRest   = flag.Duration("rest", 4*time.Second, "TestChaos's longest pause between faults of one role; twice that for workers")
	chaosCalm   = flag.Duration("calm", 8*time.Second, "TestChaos's longest pause between faults of NATS, or of the network")
	chaosEvents = flag.Int64("events", 0, "TestChaos goes on until this many events are published")
)

// TestChaos runs windowed files, a keyed handler and a pipeline on that handler's
// outputs, while every role, the NATS cluster and the network fail at once.
func TestChaos(t *testing.T) {
	t.Parallel()
	cluster, store := proctest.StartCluster(t), miniotest.Start(t)
	events, outputs := folder{store, "events"}, folder{store, "outputs"}
	user := proctest.NewShell(t, store.Env()...).With("NATS_URL=" + cluster.URL())
	user.Run("millrace", "create", "events", "--replicas", "3",
		"--to", events.url(), "--destination", "region={region}", "--compression", "gzip", "--file-size", "16MiB", "--bundle-size", "4MiB",
		"--time", "time", "--window", window.String(), "--lateness", lateness.String(),
		"--key", "key", "--handler", "tally", "--key-groups", "8", "--commit-interval", (*window / 10).String())
	user.Run("millrace", "create", "outputs", "--replicas", "3", "--from", "events",
		"--to", outputs.url(), "--shards", "2", "--bundle-size", "4MiB", "--window", window.String())

	toNATS, toStore := newNetwork(t), newNetwork(t)
	var servers []string
	for _, node := range cluster.Nodes {
		servers = append(servers, "nats://"+toNATS.route(node.Address))
	}
	endpoint := store.Endpoint
	endpoint.URL = "http://" + toStore.route(strings.TrimPrefix(store.URL, "http://"))
	services := user.With(endpoint.Env()...).With("NATS_URL=" + strings.Join(servers, ","))
	writers := startService(t, services, "writer", 2, "writer")
	finalizers := startService(t, services, "finalizer", 2, "finalizer")
	workers := startService(t, services, "keyed worker", 3, "./integration/chaos/tally", "keyed-worker")

	js := cluster.JetStream()
	load := newLoad(t, js, "millrace.events.in", workload(*rate, 2**lateness))
	stopLoad, checkEvents, checkOutputs := load.start(), watch(t, events), watch(t, outputs)
	proctest.Eventually(t, "the first commits", func() bool {
		return events.has("_millrace/manifests/") && outputs.has("_millrace/manifests/")
	})

	start := time.Now()
	counts := storm(t, func(faults int) bool { return faults >= *chaosFaults && load.events.Load() >= *chaosEvents },
		writers.lane(*chaosRest), finalizers.lane(*chaosRest), workers.lane(2**chaosRest),
		lane{*chaosCalm, slices.Concat(toNATS.faults("NATS"), toStore.faults("MinIO"))},
		lane{*chaosCalm, clusterFaults(t, cluster)})
	stopLoad()
	total, calm := 0, time.Now()
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%4d times: %s", counts[name], name)
		total += counts[name]
	}
	t.Logf("%d faults over %d events in %s; by then %d events and %d outputs were in committed files", total, load.events.Load(),
		calm.Sub(start).Round(time.Second), committedRecords(t, events), committedRecords(t, outputs))

	finish(user, "events")
	finish(user, "outputs")
	t.Logf("done %s after the last fault, with %d and %d commits", time.Since(calm).Round(time.Second), commits(events), commits(outputs))
	for _, f := range []*fleet{writers, finalizers, workers} {
		f.resize(0)
	}

	checkEvents()
	checkOutputs()
	must(t, load.CheckFiles(events, *window))
	must(t, load.CheckChained(outputs))
	state, deadLetters := keyedResults(user, "events")
	must(t, load.CheckKeyed(state, deadLetters, stored(t, js, "millrace.events.out.0")))
	for _, target := range []folder{events, outputs} {
		must(t, oracle.CheckAnnounced(target, slices.Collect(stored(t, js, "millrace."+target.name+".committed"))))
		user.Run("millrace", "verify", target.url())
	}
}

func commits(f folder) int { return len(slices.Collect(f.objects("_millrace/manifests/"))) }

// watch keeps looking at a target. Its check fails if a committed file has changed or gone.
func watch(t *testing.T, target oracle.Bucket) (check func()) {
	var witness oracle.Witness
	stop := background(t, func(ctx context.Context) {
		for ctx.Err() == nil {
			start := time.Now()
			if err := witness.Look(target); err != nil {
				t.Logf("a look at the target failed: %v", err)
			}
			select {
			case <-time.After(time.Second + 10*time.Since(start)): // a look grows with the target
			case <-ctx.Done():
			}
		}
	})
	return func() {
		t.Helper()
		stop()
		must(t, witness.Look(target))
		must(t, witness.Err())
	}
}
