//go:build integration

package chaos

import (
	"bytes"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
	"github.com/millrace/millrace/internal/testkit/storetest"
)

// writeEvents makes events.jsonl in the shell's directory.
func writeEvents(t *testing.T, shell proctest.Shell, count int) *oracle.Ledger {
	ledger := oracle.NewLedger(workload(1000, time.Minute))
	ledger.Ack(0, count)
	writeInput(t, shell, "events.jsonl", ledger.Lines(0, count))
	return ledger
}

func TestRunAndVerifyOnMinIO(t *testing.T) {
	t.Parallel()
	store := miniotest.Start(t)
	shell, out := proctest.NewShell(t, store.Env()...), folder{store, "out"}
	ledger := writeEvents(t, shell, 20_000)
	command := []string{"run", "events.jsonl", "--to", out.url(), "--destination", "region={region}", "--compression", "gzip"}
	shell.Run("millrace", command...)
	must(t, ledger.CheckFiles(out, 0))
	shell.Run("millrace", "verify", out.url())

	before, err := out.List()
	must(t, err)
	shell.Run("millrace", command...)
	after, err := out.List()
	if must(t, err); !maps.Equal(before, after) {
		t.Errorf("a second run changed the target from %v to %v", before, after)
	}

	const name = "/part-00000-of-00001.jsonl.gz"
	put := func(key string, data []byte) {
		_, err := store.Client.Client.PutObject(t.Context(), storetest.Bucket, "out/"+key, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
		must(t, err)
	}
	data, err := out.Read("region=r0" + name)
	must(t, err)
	put("region=r3"+name, data)
	data[len(data)/2]++
	put("region=r0"+name, data)
	must(t, store.Client.RemoveObject(t.Context(), storetest.Bucket, "out/region=r1"+name, minio.RemoveObjectOptions{}))

	var report struct{ Problems []struct{ Kind, Name string } }
	must(t, json.Unmarshal([]byte(shell.Start("millrace", "verify", out.url(), "--json").Want(3).Stdout()), &report))
	got := map[string]string{}
	for _, problem := range report.Problems {
		got[strings.TrimSuffix(problem.Name, name)] = problem.Kind
	}
	if want := map[string]string{"region=r0": "changed", "region=r1": "missing", "region=r3": "unlisted"}; !maps.Equal(got, want) {
		t.Errorf("verify finds %v, want %v", got, want)
	}
}

// TestKilledRunGivesTheSameFiles kills a run, with its embedded NATS, at random
// moments and as it reaches each step. The files are large enough to be written in parts.
func TestKilledRunGivesTheSameFiles(t *testing.T) {
	t.Parallel()
	store := miniotest.Start(t)
	shell, out := proctest.NewShell(t, store.Env()...), folder{store, "out"}
	ledger := writeEvents(t, shell, 600_000)
	command := []string{"run", "events.jsonl", "--destination", "region={region}", "--bundle-size", "4MiB", "--file-size", "12MiB",
		"--key", "key", "--aggregate", oracle.Aggregate}
	proctest.Binary(t, "millrace")
	start := time.Now()
	shell.Run("millrace", slices.Concat(command, []string{"--name", "calm", "--to", "calm", "--data-dir", "calm-data"})...)
	whole, random := time.Since(start), dice(t.Name())

	run := shell.Start("millrace", slices.Concat(command, []string{"--name", "killed", "--to", out.url()})...)
	kills := 0
	restart := func() {
		if run.Kill(); run.Wait() == proctest.Killed {
			kills++
		} else {
			run.Want(0)
		}
		run.Restart()
	}
	for _, step := range []string{"_millrace/owner", "_millrace/temp/", "_millrace/plans/", "region=", "_millrace/manifests/", "_SUCCESS"} {
		sleepUpTo(random, whole/4)
		restart()
		for waiting := time.Now(); !out.has(step) && !run.Exited(); time.Sleep(2 * time.Millisecond) {
			if time.Since(waiting) > proctest.Deadline {
				t.Fatalf("the run never wrote %s", step)
			}
		}
		restart()
	}
	run.Want(0)
	if t.Logf("killed %d times", kills); kills == 0 {
		t.Error("the run was never killed")
	}

	must(t, oracle.Same(out, oracle.Dir(filepath.Join(shell.Dir, "calm"))))
	must(t, ledger.CheckFiles(out, 0))
	must(t, ledger.CheckAggregates(keyedResults(shell, "killed")))
	shell.Run("millrace", "verify", out.url())
}

// TestSeparateServices starts writers and finalizers before their pipeline exists.
// One of each dies for good, and the publisher is killed and run again.
func TestSeparateServices(t *testing.T) {
	t.Parallel()
	server, store := proctest.StartNATS(t), miniotest.Start(t)
	shell, out := proctest.NewShell(t, store.Env()...).With("NATS_URL="+server.URL()), folder{store, "out"}
	ledger := writeEvents(t, shell, 200_000)
	writers, finalizers := startService(t, shell, "writer", 2, "writer"), startService(t, shell, "finalizer", 1, "finalizer")

	shell.Run("millrace", "create", "events", "--to", out.url(), "--destination", "region={region}",
		"--shards", "4", "--compression", "gzip", "--bundle-size", "1MiB")
	publish := shell.Start("millrace", "publish", "events", "events.jsonl")
	proctest.Eventually(t, "the first temp object", func() bool { return out.has("_millrace/temp/") })
	writers.alive(0).Kill()
	publish.Restart()
	publish.Want(0)
	shell.Run("millrace", "wait", "events")
	if out.has("region=") {
		t.Error("a file has its final name before the end")
	}
	finalizers.resize(2)
	shell.Run("millrace", "end", "events")
	finalizers.alive(0).Kill()
	finish(shell, "events")
	writers.alive(1).Stop()
	finalizers.alive(1).Stop()

	must(t, ledger.CheckFiles(out, 0))
	must(t, oracle.CheckAnnounced(out, slices.Collect(stored(t, server.JetStream(), "millrace.events.committed"))))
	shell.Run("millrace", "verify", out.url())
	if files := slices.Collect(out.objects("region=")); len(files) != 4*ledger.Regions {
		t.Errorf("there are %d files, want 4 for each of %d regions", len(files), ledger.Regions)
	}
}
