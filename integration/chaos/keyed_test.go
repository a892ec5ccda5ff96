//go:build integration

package chaos

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

// createTotals makes the pipeline "totals" on a new server.
func createTotals(t *testing.T) (proctest.Shell, *load) {
	server := proctest.StartNATS(t)
	shell := proctest.NewShell(t, "NATS_URL="+server.URL())
	shell.Run("millrace", "create", "totals", "--key", "key", "--aggregate", oracle.Aggregate)
	return shell, newLoad(t, server.JetStream(), "millrace.totals.in", workload(2000, 0))
}

func startFixedWorker(shell proctest.Shell, index, parallelism int) *proctest.Process {
	return shell.Start("keyed-worker", "--index", strconv.Itoa(index), "--parallelism", strconv.Itoa(parallelism))
}

func wantMentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in:\n%s", word, text)
		}
	}
}

func TestWorkersThatShareTheGroupsOut(t *testing.T) {
	t.Parallel()
	shell, load := createTotals(t)
	workers := startService(t, shell, "keyed worker", 3, "keyed-worker")
	stopLoad := load.start()
	shell.Run("millrace", "wait", "totals")
	storm(t, func(faults int) bool { return faults >= 6 }, workers.lane(leaseTime/2))
	stopLoad()

	// State needs neither the pipeline's end nor a running worker.
	shell.Run("millrace", "wait", "totals")
	workers.resize(0)
	must(t, load.CheckAggregates(keyedResults(shell, "totals")))
}

func TestWorkersWithFixedIndexes(t *testing.T) {
	t.Parallel()
	shell, load := createTotals(t)
	parallelism := 3
	workers := startFleet(t, "keyed worker", parallelism, func(index int) *proctest.Process { return startFixedWorker(shell, index, parallelism) })
	stopLoad := load.start()
	shell.Run("millrace", "wait", "totals")

	wantMentions(t, startFixedWorker(shell, 0, 2).Want(2).Stderr(), "parallelism", "2", "3")
	wantMentions(t, startFixedWorker(shell, 0, 129).Want(2).Stderr(), "129", "128")
	wantMentions(t, shell.Start("keyed-worker", "--key-groups", "64").Want(2).Stderr(), "64", "128")

	storm(t, once, lane{leaseTime / 2, []fault{workers.kill(), workers.pause()}})
	shell.Run("millrace", "wait", "totals")
	workers.resize(0)
	parallelism = 5
	workers.resize(parallelism)
	shell.Run("millrace", "wait", "totals")

	// The leases of the dead must not make the newcomers take them for workers that disagree.
	for _, p := range workers.members {
		p.Kill()
	}
	workers.members, parallelism = nil, 2
	workers.resize(parallelism)
	stopLoad()
	finish(shell, "totals")
	workers.resize(0)
	must(t, load.CheckAggregates(keyedResults(shell, "totals")))
}

func TestStreamThatTheServerPartitions(t *testing.T) {
	t.Parallel()
	server := proctest.StartNATS(t)
	shell, js := proctest.NewShell(t, "NATS_URL="+server.URL()), server.JetStream()
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: "ORDERS", Subjects: []string{"orders.*"},
		SubjectTransform: &jetstream.SubjectTransformConfig{Source: "orders.*", Destination: "orders.{{wildcard(1)}}.{{partition(16,1)}}"},
	})
	must(t, err)
	load := newLoad(t, js, "orders.any", workload(1000, 0))
	sendNext := func() { load.send("orders."+load.Event(int(load.events.Load())).Key, 1) }
	for range 1000 {
		sendNext()
	}

	source := []string{"--stream", "ORDERS", "--key", "key", "--key-groups", "16"}
	audit := func(partitioner string) *proctest.Process {
		return shell.Start("millrace", append([]string{"audit", "--partitioner", partitioner}, source...)...)
	}
	audit("nats").Want(0)
	wantMentions(t, audit("flink").Want(3).Stdout(), "fit partitioner nats with 16 groups")

	shell.Run("millrace", append([]string{"create", "totals", "--partitioner", "nats", "--skip-shuffle", "--aggregate", oracle.Aggregate}, source...)...)
	workers := startService(t, shell, "keyed worker", 3, "keyed-worker")
	stopLoad := background(t, func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(load.Step) {
			sendNext()
		}
	})
	storm(t, once, workers.lane(leaseTime/2))
	stopLoad()
	shell.Run("millrace", "wait", "totals")
	must(t, load.CheckAggregates(keyedResults(shell, "totals")))

	// A publisher puts the wrong key in the subject: k1 and k2 are in different groups.
	ack, err := js.Publish(t.Context(), "orders.k2", []byte(`{"id":-1,"key":"k1","amount":5}`))
	must(t, err)
	wantMentions(t, shell.Start("millrace", "wait", "totals").Want(1).Stderr(), "halted", `"k1"`, fmt.Sprint(ack.Sequence))
	audit("nats").Want(3)
	shell.Run("millrace", "update", "totals", "--on-misaligned", "drop")
	for load.messages++; load.messages < ack.Sequence+100; {
		sendNext()
	}
	finish(shell, "totals")
	workers.resize(0)
	must(t, load.CheckAggregates(keyedResults(shell, "totals")))
}
