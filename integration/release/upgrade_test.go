//go:build integration

package release

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

const (
	windowed = " --to lake --time time --window 1m --lateness 10s --bundle-interval 200ms --compression gzip"
	// byRegion is for the release to create: today's build would take its corrected folder names, and require them.
	byRegion   = " --destination region={region}"
	aggregated = " --key key --key-groups 8 --aggregate " + oracle.Aggregate
	// batch is how many events are published at a time. It ends inside a window.
	batch = 150
)

// fleet is three pipelines on one server: "both" has windowed files and
// aggregates, "timers" a handler, and "fired" writes that one's outputs.
type fleet struct {
	t               *testing.T
	released, today build
	ledger          *oracle.Ledger
	published       int
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{t: t, ledger: oracle.NewLedger(workload())}
	f.released, f.today = withTimers(t, proctest.NewShell(t, "NATS_URL="+proctest.StartNATS(t).URL()))
	return f
}

// create leaves the handler to the release, since a new pipeline with one takes corrections that the release lacks.
func (f *fleet) create(b build) {
	folders := byRegion
	if b.path == f.today.path {
		folders = " --destination dt=%F"
	}
	b.run("create both" + windowed + folders + aggregated)
	f.released.run("create timers --key key --key-groups 8 --handler timers")
	b.run("create fired --from timers --to fired")
}

// publish adds a file, and the one before it again, which must add nothing whichever build added it.
func (f *fleet) publish(b build) {
	inputs := fmt.Sprintf("%d.jsonl", f.published)
	b.write(inputs, f.ledger.Lines(f.published, f.published+batch))
	if f.published > 0 {
		inputs += fmt.Sprintf(" %d.jsonl", f.published-batch)
	}
	b.run("publish both " + inputs)
	b.run("publish timers " + inputs)
	f.ledger.Ack(f.published, f.published+batch)
	f.published += batch
}

func (f *fleet) advance(b build) {
	f.publish(b)
	b.run("wait both")
	b.run("wait timers")
}

type services []*proctest.Process

func serve(b build) services {
	return services{b.start("writer"), b.start("finalizer"), b.start("keyed-worker")}
}

func (s services) each(do func(*proctest.Process)) {
	for _, p := range s {
		do(p)
	}
}

// awaitWorkers waits until so many workers each own some key groups of "both".
func awaitWorkers(b build, n int) {
	b.await("status both --json", func(out string) bool {
		var report struct {
			Pipelines []struct {
				Stages []struct {
					Keyed struct{ Workers []struct{ Groups []int } }
				}
			}
		}
		must(b.t, json.Unmarshal([]byte(out), &report))
		workers := report.Pipelines[0].Stages[1].Keyed.Workers
		return len(workers) == n && len(workers[0].Groups) == 8/n
	})
}

// finish ends the pipelines, and has both builds read the exact results.
func (f *fleet) finish(b build) {
	t := f.t
	wantState, wantFired := map[string]int{}, map[string]int{}
	for id := range f.published {
		if !f.ledger.Bad(id) {
			wantState[f.ledger.Event(id).Key]++
			wantFired[fmt.Sprintf(`{"timer":"%d"}`+"\n", id)] = 1
		}
	}
	b.await("state timers", func(out string) bool {
		for key, n := range wantState {
			if !strings.Contains(out, fmt.Sprintf(`{"key":%q,"state":{"set":%d,"fired":%d}}`, key, n, n)) {
				return false
			}
		}
		return true
	})
	for _, name := range []string{"both", "timers", "fired"} {
		b.run("end " + name)
		b.run("wait " + name)
	}
	fired := map[string]int{}
	for _, data := range dataFiles(t, filepath.Join(b.shell.Dir, "fired")) {
		for line := range strings.Lines(data) {
			fired[line]++
		}
	}
	if !maps.Equal(fired, wantFired) {
		t.Errorf("the outputs of %d timers are %v", len(wantFired), fired)
	}
	checkBoth(f.released, f.ledger)
	checkBoth(f.today, f.ledger)
}

func checkBoth(b build, ledger *oracle.Ledger) {
	b.t.Helper()
	must(b.t, ledger.CheckFiles(oracle.Dir(filepath.Join(b.shell.Dir, "lake")), time.Minute))
	must(b.t, ledger.CheckAggregates([]byte(b.run("state both")), []byte(b.run("dead-letters both --stage keyed"))))
	b.run("verify lake")
}

// awaitHalfDone waits until the target has both a commit and temp objects of an open window.
func awaitHalfDone(b build) {
	proctest.Eventually(b.t, "a commit and an open window", func() bool {
		return has(b, "lake/_millrace/manifests/*") && has(b, "lake/_millrace/temp/*/*/*")
	})
}

func has(b build, pattern string) bool {
	found, err := filepath.Glob(filepath.Join(b.shell.Dir, pattern))
	must(b.t, err)
	return len(found) > 0
}

func TestTodayFinishesWhatTheReleaseLeftHalfDone(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.create(f.released)
	holding := f.released
	holding.shell = holding.shell.With("HOLD_TIMERS=1")
	old := serve(holding)
	f.advance(f.released)
	awaitHalfDone(f.released)
	f.publish(f.released)
	old.each((*proctest.Process).Kill)
	f.publish(f.released)
	if state := f.today.run("state timers"); state == "" || strings.Count(state, `"fired":0`) != strings.Count(state, "\n") {
		t.Fatalf("the release was to leave every timer set:\n%s", state)
	}

	serve(f.today)
	f.advance(f.today)
	f.finish(f.today)
}

// The lead of each stage passes from the release to today's build and back, while both serve.
func TestBothBuildsServeOnePipelineAtOnce(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.create(f.released)
	old := serve(f.released)
	f.advance(f.released)
	current := serve(f.today)
	for _, leaders := range []services{old, current} {
		awaitWorkers(f.today, 2)
		f.advance(f.today)
		f.publish(f.released)
		leaders.each((*proctest.Process).Kill)
		f.advance(f.released)
		leaders.each((*proctest.Process).Restart)
	}
	awaitWorkers(f.released, 2)
	f.released.run("update both --file-size 1MiB")
	f.today.run("update both --commit-interval 20ms")
	f.advance(f.today)
	f.finish(f.released)
}

func TestTheReleaseServesWhatUsesNothingNew(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.create(f.today)
	serve(f.released)
	f.advance(f.today)
	f.advance(f.released)
	f.finish(f.today)
}

func TestTodayResumesTheReleasesDataDirectory(t *testing.T) {
	t.Parallel()
	released, today := builds(t, proctest.NewShell(t))
	ledger := oracle.NewLedger(workload())
	released.write("a.jsonl", ledger.Lines(0, batch))
	released.write("b.jsonl", ledger.Lines(batch, 2*batch))
	ledger.Ack(0, 2*batch)
	const command = "run --name both" + windowed + byRegion + aggregated

	old := released.start(command + " --follow")
	released.awaitPipeline("both")
	released.run("publish both a.jsonl")
	today.run("wait both") // on the server inside the release's process
	awaitHalfDone(released)
	old.Kill()

	today.run("publish both a.jsonl b.jsonl")
	today.run(command)
	checkBoth(today, ledger)
	checkBoth(released, ledger)
}

func TestTodayResumesAKilledRunToTheSameBytes(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"--compression gzip", "--format csv --shards 2", "--format parquet --shards 2"} {
		t.Run(format, func(t *testing.T) { resumeKilledRun(t, format) })
	}
}

func resumeKilledRun(t *testing.T, format string) {
	released, today := builds(t, proctest.NewShell(t))
	released.write("in.jsonl", workload().Lines(0, 30_000))
	command := "run in.jsonl --destination region={region} --bundle-size 64KiB " + format + " --to "
	released.run(command + "whole")

	var to string
	proctest.Eventually(t, "a run to be killed before its end", func() bool {
		to += "o"
		old := released.start(command + to)
		proctest.Eventually(t, "a temp object", func() bool { return old.Exited() || has(released, to+"/_millrace/temp/*/*/*") })
		old.Kill()
		_, err := os.Stat(filepath.Join(released.shell.Dir, to, "_SUCCESS"))
		return err != nil
	})
	today.run(command + to)
	today.run(command + "whole") // which is finished, and stays so
	sameFiles(t, filepath.Join(released.shell.Dir, "whole"), filepath.Join(released.shell.Dir, to))
}
