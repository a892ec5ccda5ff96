//go:build integration

package chaos

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

var followFor = flag.Duration("follow", 15*time.Second, "how long TestFollow goes on")

// TestFollow runs a live stream into Parquet on MinIO, kills the process again and
// again, and has DuckDB read the result. The pipeline never ends: the last windows
// must close because the stream falls quiet.
func TestFollow(t *testing.T) {
	t.Parallel()
	server, store := proctest.StartNATS(t), miniotest.Start(t)
	js, orders := server.JetStream(), folder{store, "orders"}
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	must(t, err)
	load := newLoad(t, js, "orders.new", workload(*rate, *lateness*3/2))
	stopLoad, checkUnchanged := load.start(), watch(t, orders)

	shell := proctest.NewShell(t, store.Env()...)
	run := shell.Start("millrace", "run", "--server", server.URL(), "--stream", "ORDERS", "--follow", "--to", orders.url(),
		"--time", "time", "--window", window.String(), "--lateness", lateness.String(),
		"--destination", "dt=%Y-%m-%d/hour=%H", "--format", "parquet", "--file-size", "128MiB")
	proctest.Eventually(t, "the first temp object", func() bool { return orders.has("_millrace/temp/") || run.Exited() })
	kills := 0
	restart := func() {
		if run.Exited() {
			t.Fatalf("%s ended by itself, with %v", run, run.State())
		}
		run.Restart()
		kills++
	}
	start := time.Now()
	enough := func(int) bool { return time.Since(start) > *followFor && commits(orders) > 1 }
	storm(t, enough, lane{2*leaseTime + *window/8, []fault{
		{"kill -9", func(*rand.Rand) { restart() }},
		{"kill -9, and again as it recovers", func(random *rand.Rand) {
			restart()
			sleepUpTo(random, 2*leaseTime)
			restart()
		}},
		{"kill -9 within a commit", func(*rand.Rand) {
			// A plan stands only for a moment, so this may miss it.
			for waiting := time.Now(); !orders.has("_millrace/plans/") && time.Since(waiting) < leaseTime+*window; {
				time.Sleep(10 * time.Millisecond)
			}
			restart()
		}},
	}})
	stopLoad()
	t.Logf("%d kills over %d events in %s; by then %d commits", kills, load.events.Load(), time.Since(start).Round(time.Second), commits(orders))

	proctest.Eventually(t, "every event to be committed", func() bool {
		time.Sleep(*window / 10)
		return run.Exited() || committedRecords(t, orders) >= load.events.Load()
	})
	run.Stop()
	checkUnchanged()
	shell.Run("millrace", "verify", orders.url())
	if open := store.OpenUploads(); len(open) > 0 {
		t.Errorf("uploads remain open: %v", open)
	}

	type totals struct{ Rows, IDs, IDSum, Weighted, Misplaced, DeadLetters int64 }
	var want totals
	for id := range load.events.Load() {
		if load.Bad(int(id)) {
			want.DeadLetters++
			continue
		}
		want.Rows, want.IDs, want.IDSum = want.Rows+1, want.IDs+1, want.IDSum+id
		want.Weighted += id * load.Event(int(id)).Amount
	}
	got := query[totals](t, orders.download(t), fmt.Sprintf(`
		SELECT count(*) AS Rows, count(DISTINCT id) AS IDs, sum(id)::BIGINT AS IDSum, sum(id * amount)::BIGINT AS Weighted,
			count(*) FILTER (dt <> time::DATE OR hour::INT <> hour(time) OR NOT contains(filename,
				strftime(make_timestamp(epoch_us(time) // %[1]d * %[1]d), '%%Y%%m%%dT%%H%%M%%SZ'))) AS Misplaced,
			(SELECT count(*) FROM read_ndjson('_millrace/dead-letters/*')) AS DeadLetters
		FROM read_parquet('**/*.parquet', hive_partitioning = true, filename = true)`, window.Microseconds()))
	if t.Logf("DuckDB finds %+v in %d commits", got, commits(orders)); got[0] != want {
		t.Errorf("want %+v", want)
	}
}

// committedRecords counts the records and dead letters in a target's manifests.
func committedRecords(t *testing.T, f folder) (records int64) {
	for object := range f.objects("_millrace/manifests/") {
		must(t, object.Err)
		data, err := f.Read(strings.TrimPrefix(object.Key, f.name+"/"))
		must(t, err)
		var manifest struct {
			Files       []struct{ Records int64 }
			DeadLetters []struct{ Records int64 } `json:"dead_letters"`
		}
		must(t, json.Unmarshal(data, &manifest))
		for _, file := range append(manifest.Files, manifest.DeadLetters...) {
			records += file.Records
		}
	}
	return records
}
