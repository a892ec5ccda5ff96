//go:build integration

package chaos

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

var (
	lifeFor  = flag.Duration("life", 10*time.Second, "how long TestAPipelinesLife just runs, between all its steps")
	lifeRate = flag.Int("life-rate", 200, "events a second in TestAPipelinesLife")
)

// TestAPipelinesLife does to one pipeline all that years bring, on a cluster and MinIO, under load and
// kills. An odd -seed backs NATS up during a pause, and an even one while the pipeline runs.
func TestAPipelinesLife(t *testing.T) {
	t.Parallel()
	store := miniotest.Start(t)
	o := &operator{t: t, shell: proctest.NewShell(t, store.Env()...), target: folder{store, "orders"}, random: dice("operator"), chances: make(chan struct{})}
	o.run("--help") // which builds it, before the load begins
	o.moveTo(proctest.StartCluster(t))
	_, err := o.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{ordersSubject}, Replicas: 3})
	must(t, err)
	w := workload(*lifeRate, time.Second)
	w.BadEvery, w.Regions = 97, 2
	load := newLoad(t, o.js, ordersSubject, w)

	o.step("backfill from a time")
	load.send(ordersSubject, 200)
	first, start := load.events.Load(), time.Now()
	stateFrom, stopLoad := load.messages+1, load.start()
	o.stay()
	o.run("create", "orders", "--stream", "ORDERS", "--start", start.Format(time.RFC3339Nano), "--replicas", "3",
		"--to", o.target.url(), "--destination", "region={region}", "--time", "time", "--window", "2s", "--lateness", "1s",
		"--format", "parquet", "--set", `seq=field("message:sequence")`, "--columns", "id:int,seq:int,time:timestamp",
		"--key", "key", "--aggregate", "count,sum(id)", "--key-groups", "4")
	checkUnchanged := watch(t, o.target)

	var revisions []uint64
	o.serveUnderFaults(func() {
		o.stay()
		o.step("add a column")
		o.revise("--columns", "id:int,seq:int,time:timestamp,amount:int")
		o.stay()
		o.step("change the folders and the window")
		revisions = o.revise("--destination", "dt=%Y-%m-%d/region={region}", "--window", "4s")
		o.stay()
		o.step("replay mended letters")
		o.mend(w)
		o.step("pause, back up and resume")
		o.checkState(stateFrom, o.pause())
		if *seed%2 == 0 {
			o.run("resume", "orders")
			o.stay()
		}
		o.backUp()
		o.run("resume", "orders")
		o.stay()
		o.mend(w)
		// What only NATS has is lost with it, so all goes to the bucket, which is then ahead of the backup.
		stopLoad()
		o.pause()
	})

	o.step("restore on new servers")
	for _, node := range o.cluster.Nodes {
		node.Kill()
	}
	o.moveTo(proctest.StartCluster(t))
	o.restore()
	load.js, load.messages = o.js, o.lastSequence()
	stopLoad = load.start()
	o.serveUnderFaults(func() {
		o.run("resume", "orders")
		stateFrom = max(stateFrom, o.heedHalts())
		o.stay()
		o.mend(w)
		o.checkState(stateFrom, o.pause())
		o.run("resume", "orders")
		o.stay()

		o.step("delete, and continue from the bucket")
		o.mend(w)
		o.delete()
		o.stay()
		stateFrom = numberAfter(t, "begins empty, at sequence ", o.run("create", "orders", "--continue", "--to", o.target.url(), "--fresh-state"))
		o.stay()
		stopLoad()
		o.mend(w)
		o.run("end", "orders")
		o.run("wait", "orders", "--timeout", patience.String())
	})

	o.step("check")
	checkUnchanged()
	o.checkState(stateFrom, o.lastSequence())
	if pending := o.run("dead-letters", "orders", "--pending") + o.run("dead-letters", o.target.url(), "--pending"); pending != "" {
		t.Errorf("letters are pending:\n%s", pending)
	}
	verified := o.run("verify", o.target.url())
	if t.Log(verified); strings.Count(verified, "with a seam") != 1 {
		t.Errorf("want one seam, where the restored stream lacks what the bucket has")
	}
	checkLife(t, o.target, w, first, load.events.Load(), revisions)
}

// checkLife has DuckDB find the events from one ID up to another once each, under the revision of their sequence.
func checkLife(t *testing.T, target folder, w oracle.Workload, from, to int64, revisions []uint64) {
	type totals struct{ Rows, IDs, First, Last, Weighted, Misplaced, Revisions int64 }
	want := totals{Rows: to - from, IDs: to - from, First: from, Last: to - 1, Revisions: 3}
	for id := from; id < to; id++ {
		want.Weighted += id * w.Event(int(id)).Amount
	}
	// A mended letter is written under the revision of its replay, which is the last.
	got := query[totals](t, target.download(t), fmt.Sprintf(`
		CREATE VIEW events AS SELECT *, CASE WHEN id %% %[1]d = %[1]d - 1 OR seq >= %[3]d THEN 3 WHEN seq >= %[2]d THEN 2 ELSE 1 END AS revision
			FROM read_parquet(['region=*/*.parquet', 'dt=*/*/*.parquet'], union_by_name = true, hive_partitioning = false, filename = true);
		SELECT count(*) AS Rows, count(DISTINCT id) AS IDs, min(id) AS First, max(id) AS Last, count(DISTINCT revision) AS Revisions,
			sum(id * coalesce(amount, regexp_extract(_extra::TEXT, '"amount":(\d+)', 1)::BIGINT))::BIGINT AS Weighted,
			count(*) FILTER ((amount IS NULL) <> (revision = 1) OR contains(filename, 'dt=') <> (revision = 3) OR NOT contains(filename,
				strftime(make_timestamp(epoch_us(time) - epoch_us(time) %% if(revision = 3, 4000000, 2000000)), '%%Y%%m%%dT%%H%%M%%SZ'))) AS Misplaced
		FROM events`, w.BadEvery, revisions[1], revisions[2]))
	if t.Logf("DuckDB finds %+v in %d commits", got, commits(target)); !slices.Equal(got, []totals{want}) {
		t.Errorf("want %+v", want)
	}
}
