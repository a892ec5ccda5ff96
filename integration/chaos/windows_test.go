//go:build integration

package chaos

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

var windowsFor = flag.Duration("windows", 10*time.Second, "how long TestWindowsByKey goes on")

// TestWindowsByKey aggregates a live stream that has events out of order and twice, while its
// process is killed and other workers come and go. DuckDB holds the rows against the events.
func TestWindowsByKey(t *testing.T) {
	t.Parallel()
	server, store := proctest.StartNATS(t), miniotest.Start(t)
	js, revenue := server.JetStream(), folder{store, "revenue"}
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	must(t, err)
	events := workload(*rate/4, *lateness*2)
	events.Keys = 50
	load, twice := newLoad(t, js, "orders.new", events), int64(0)
	stopLoad := background(t, func(ctx context.Context) {
		for random := dice("duplicates"); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			load.send(load.subject, max(2, min(int(time.Since(load.Start)/load.Step)-int(load.events.Load()), 5000)))
			if id := random.IntN(int(load.events.Load())); !load.Bad(id) {
				again := &nats.Msg{Subject: load.subject, Data: load.Line(id), Header: nats.Header{}}
				proctest.Eventually(t, "the stream to take a duplicate", func() bool { return load.landed(again) })
				load.messages, twice = load.messages+1, twice+1
			}
		}
	})

	shell := proctest.NewShell(t, append(store.Env(), "NATS_URL="+server.URL())...)
	run := shell.Start("millrace", "run", "--name", "revenue", "--server", server.URL(), "--stream", "ORDERS", "--follow", "--key", "key", "--key-groups", "16",
		"--time", "time", "--lateness", lateness.String(), "--dedupe", "id", "--aggregate-window", window.String(),
		"--aggregate", "count, sum(amount) as revenue, count(distinct region) as regions, p95(amount)",
		"--write", "outputs", "--to", revenue.url(), "--format", "parquet")
	proctest.Eventually(t, "the first commit", func() bool { return commits(revenue) > 0 || run.Exited() })
	workers, start := startService(t, shell, "keyed worker", 1, "keyed-worker"), time.Now()
	faults := storm(t, func(int) bool { return time.Since(start) > *windowsFor }, workers.lane(leaseTime), lane{2 * leaseTime, []fault{
		{"kill -9 of the run", func(*rand.Rand) {
			if run.Exited() {
				t.Fatalf("%s ended by itself, with %v", run, run.State())
			}
			run.Restart()
		}},
	}})
	stopLoad()
	finish(shell, "revenue")
	run.Want(0)
	workers.resize(0)
	shell.Run("millrace", "verify", revenue.url())
	wantMentions(t, shell.Run("millrace", "status", "revenue", "--json"), fmt.Sprintf(`"duplicates":%d`, twice))

	dir := revenue.download(t)
	var good []byte
	for id := range int(load.events.Load()) {
		if !load.Bad(id) {
			good = append(append(good, load.Line(id)...), '\n')
		}
	}
	must(t, os.WriteFile(filepath.Join(dir, "events.json"), good, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "letters.json"), []byte(shell.Run("millrace", "dead-letters", "revenue")), 0o600))
	type verdict struct{ Rows, Wanted, Matching, Late, OtherLetters int64 }
	got := query[verdict](t, dir, fmt.Sprintf(`
		WITH letters AS (SELECT reason, regexp_extract(data, '[0-9]+')::BIGINT AS id FROM read_ndjson('letters.json', columns = {reason: 'VARCHAR', data: 'VARCHAR'})),
		late AS (SELECT id FROM letters WHERE reason LIKE 'late%%'),
		wanted AS (
			SELECT key, epoch_us(time) // %[1]d * %[1]d AS start, count(*) AS n, sum(amount) AS revenue, count(DISTINCT region) AS regions, quantile_disc(amount, 0.95) AS p95
			FROM read_ndjson('events.json', columns = {id: 'BIGINT', key: 'VARCHAR', region: 'VARCHAR', amount: 'BIGINT', time: 'TIMESTAMP'}) ANTI JOIN late USING (id) GROUP BY ALL),
		written AS (FROM read_parquet('*.parquet'))
		SELECT (SELECT count(*) FROM written) AS Rows, (SELECT count(*) FROM wanted) AS Wanted,
			(SELECT count(*) FROM wanted a SEMI JOIN written b ON a.key = b.key AND a.start = epoch_us(b.window_start) AND a.start + %[1]d = epoch_us(b.window_end)
				AND a.n = b."count" AND a.revenue = b.revenue AND a.regions = b.regions AND a.p95 = b."p95(amount)") AS Matching,
			(SELECT count(*) FROM late) AS Late, (SELECT count(*) FROM letters WHERE reason NOT LIKE 'late%%') AS OtherLetters`, window.Microseconds()))[0]
	t.Logf("%v over %d events and %d duplicates; DuckDB finds %+v", faults, load.events.Load(), twice, got)
	// Half of the delays are beyond the lateness, but a window's length saves most of those.
	if got.Rows != got.Wanted || got.Matching != got.Wanted || got.Late == 0 || got.Late > load.events.Load()/2 || got.OtherLetters != load.events.Load()/int64(load.BadEvery) {
		t.Error("the rows are not those of the events that were in time")
	}
}
