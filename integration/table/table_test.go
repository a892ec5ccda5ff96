//go:build integration

// Package table tests Iceberg tables with built binaries and with readers that are not Millrace's.
package table

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/catalogtest"
	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

var (
	length = flag.Duration("length", 12*time.Second, "how long events are published under kills; from a minute on, windows are 10s")
	rate   = flag.Int("rate", 500, "events a second")
)

type rig struct {
	*testing.T
	proctest.Shell
	server string
	js     jetstream.JetStream
	events int
}

// newRig gives its processes a proxy that refuses everything, so that no reader leaves this machine.
func newRig(t *testing.T, env ...string) *rig {
	t.Parallel()
	nats, proxy := proctest.StartNATS(t), httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(proxy.Close)
	shell := proctest.NewShell(t, "NATS_URL="+nats.URL(), "http_proxy="+proxy.URL, "https_proxy="+proxy.URL, "no_proxy=127.0.0.1")
	r := &rig{T: t, Shell: shell.With(env...), server: nats.URL(), js: nats.JetStream()}
	if _, err := r.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}}); err != nil {
		t.Fatal(err)
	}
	return r
}

// publish sends the next events, each with more fields, and one in a hundred late.
func (r *rig) publish(n int, more string) {
	var acks []jetstream.PubAckFuture
	for range n {
		at := time.Now()
		if r.events%100 == 99 {
			at = at.Add(-time.Minute)
		}
		country := []string{`"FR"`, `"DE"`, `"a/b #1"`, `""`, `null`}[r.events%5]
		ack, err := r.js.PublishAsync("orders", fmt.Appendf(nil, `{"id":%d,"created_at":%d,"country":%s%s}`, r.events, at.UnixMilli(), country, more))
		if err != nil {
			r.Fatal(err)
		}
		acks, r.events = append(acks, ack), r.events+1
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			r.Fatal(err)
		}
	}
}

func (r *rig) millrace(command string) string {
	r.Helper()
	return r.Shell.Run("millrace", strings.Fields(command)...)
}

func (r *rig) python(script string, args ...string) string {
	r.Helper()
	path, err := filepath.Abs(filepath.Join("testdata", script))
	if err != nil {
		r.Fatal(err)
	}
	return r.Exec("python", append([]string{path}, args...)...).Want(0).Stdout()
}

func (r *rig) wantIn(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func (r *rig) awaitStatus(text string) {
	r.Helper()
	proctest.Eventually(r, "status to say "+text, func() bool {
		status := r.Start("millrace", "status", "orders", "--json")
		status.Wait()
		return strings.Contains(status.Stdout(), text)
	})
}

// commit returns once all that was published is in the table.
func (r *rig) commit() {
	r.millrace("pause orders")
	r.millrace("resume orders")
}

func TestEveryEventOnceUnderLoadAndKills(t *testing.T) {
	const tick = 100 * time.Millisecond
	r := newRig(t, miniotest.Start(t).Env()...)
	window := time.Second
	if *length >= time.Minute {
		window = 10 * time.Second
	}
	run := r.Start("millrace", "run", "--server", r.server, "--stream", "ORDERS", "--follow", "--to", "s3://lake/orders", "--table", "iceberg",
		"--time", "created_at", "--window", window.String(), "--destination", "dt=%F/country={country}", "--evolve", "--name", "orders")
	r.awaitStatus(`"open"`)
	standBy, dice := r.Start("millrace", "finalizer"), rand.New(rand.NewPCG(1, 1))

	ticks, withCoupon, kills := int(*length/tick), 0, 0
	for i, next := 0, time.Tick(tick); i < ticks; i++ {
		more := ""
		if i == ticks/2 {
			r.commit() // so that the table has had the old columns, however slow the machine
			withCoupon = r.events
		}
		if <-next; i >= ticks/2 {
			more = `,"coupon":"spring"`
		}
		r.publish(*rate/int(time.Second/tick), more)
		if run.Exited() || standBy.Exited() {
			t.Fatal("a process has exited by itself")
		}
		switch dice.IntN(int(6 * window / tick)) {
		case 0:
			run.Restart()
			kills++
		case 1:
			standBy.Restart()
			kills++
		case 2:
			standBy.Pause()
		case 3, 4:
			standBy.Resume()
		}
	}
	standBy.Resume()
	r.millrace("compact orders") // beside the finalizer
	r.millrace("end orders")
	r.millrace("wait orders")
	r.millrace("compact orders")
	r.wantIn(r.millrace("verify s3://lake/orders"), "OK", " 0 dead letters")
	read := r.python("read.py", "s3://lake/orders", fmt.Sprint(r.events), "coupon", fmt.Sprint(withCoupon))
	r.wantIn(read, "created_at_day: day(2)", "country: identity(3)", "append", "replace")
	t.Logf("%d events and %d kills: %s", r.events, kills, read)
}

func TestACatalogGoesDownAndAnotherEngineMaintainsTheTable(t *testing.T) {
	catalog := catalogtest.Start(t)
	catalog.RequireToken.Store(true)
	r := newRig(t, "MILLRACE_CATALOG_CREDENTIAL="+catalogtest.Credential, "MILLRACE_LOG_LEVEL=debug")
	create := "create orders --stream ORDERS --to out --table iceberg --window 1s --destination country={country} --catalog " + catalog.URL + " --table-name sales.orders --warehouse lake"
	r.millrace(create)
	r.Start("millrace", "writer")
	finalizer := r.Start("millrace", "finalizer")
	r.publish(5, "")
	r.commit()

	catalog.Down.Store(true)
	r.publish(5, "")
	r.awaitStatus("down for maintenance")
	catalog.Down.Store(false)
	r.millrace("pause orders")
	r.python("engine.py", catalog.URL, "sales.orders", "rewrite", "append", "expire")
	r.millrace("delete orders")
	r.publish(5, "")
	r.millrace("create orders --continue --to out")
	r.millrace("end orders")
	r.millrace("wait orders")
	r.millrace("compact orders")
	r.wantIn(r.python("engine.py", catalog.URL, "sales.orders"), "[-1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]")
	r.wantIn(r.millrace("verify out"), "OK: 15 records", "The table has 16 records", "Other engines have replaced")

	other := r.Start("millrace", strings.Fields(strings.NewReplacer("create orders", "create other", "--to out", "--to other").Replace(create))...).Want(2)
	r.wantIn(other.Stderr(), "has the location")
	if seen := finalizer.Stderr() + r.millrace("spec orders") + r.millrace("status orders --json"); strings.Contains(seen, "dummy-") {
		t.Errorf("a secret shows in:\n%s", seen)
	}
}

func TestAnExpiryHidesNoRollbackAndOverwriteAsksForOthersRecords(t *testing.T) {
	catalog := catalogtest.Start(t)
	r := newRig(t)
	r.millrace("create orders --stream ORDERS --to out --table iceberg --window 1h --catalog " + catalog.URL + " --table-name sales.orders")
	r.Start("millrace", "writer")
	r.Start("millrace", "finalizer")
	r.publish(5, "")
	r.commit()
	r.python("engine.py", catalog.URL, "sales.orders", "append", "expire")
	r.publish(1, "")
	r.commit()
	r.python("engine.py", catalog.URL, "sales.orders", "rollback", "append", "append", "expire")
	r.publish(1, "")
	r.Start("millrace", "pause", "orders")
	r.awaitStatus("was rolled back")

	r.millrace("delete orders")
	overwrite := "run --name orders --stream ORDERS --to out --overwrite"
	r.wantIn(r.Start("millrace", strings.Fields(overwrite)...).Want(2).Stderr(), "with 5 records in", "3 records that other engines wrote", "--yes")
}

func TestALostTableHaltsUntilItIsRestored(t *testing.T) {
	r := newRig(t)
	r.millrace("create orders --stream ORDERS --to out --table iceberg --window 1s")
	r.Start("millrace", "writer")
	r.Start("millrace", "finalizer")
	r.publish(5, "")
	r.millrace("pause orders")
	r.wantIn(r.millrace("status orders"), "5 records in ", "; snapshot ")
	r.Exec("mv", "out/metadata", "lost").Want(0)
	r.millrace("resume orders")
	r.publish(5, "")
	r.awaitStatus("restore the folder")
	r.Exec("mv", "lost", "out/metadata").Want(0)
	r.millrace("update orders")
	r.millrace("end orders")
	r.millrace("wait orders")
	r.wantIn(r.millrace("verify out"), "The table has 10 records")
}

func TestRetainAsThePipelineRuns(t *testing.T) {
	for name, settings := range map[string]string{"plain": "--format parquet", "table": "--table iceberg --snapshot-retention 1s"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.millrace("create orders --stream ORDERS --to out --window 1s --time at --retain 24h --destination dt=%F " + settings)
			r.Start("millrace", "writer")
			r.Start("millrace", "finalizer")
			r.publish(3, `,"at":"2020-01-01T00:00:00Z"`)
			r.publish(5, fmt.Sprintf(`,"at":%q`, time.Now().Format(time.RFC3339)))
			r.commit()
			proctest.Eventually(t, "the old files to go", func() bool {
				old, _ := filepath.Glob(filepath.Join(r.Dir, "out/dt=2020-01-01/*.parquet"))
				return len(old) == 0
			})
			r.wantIn(r.millrace("verify out"), "OK: 8 records", "--retain has removed 3 records")
		})
	}
}
