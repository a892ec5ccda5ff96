package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
)

const asTable = "--table iceberg --destination type={type} "

func tableJobs() []job {
	base := events(million)
	var flatness []figure
	for _, name := range []string{"ms a commit", "CPU ms a commit", "KiB of metadata", "live files", "finalizer MiB"} {
		flatness = append(flatness, figure{
			name: "Last ÷ first: " + name, of: cell{"millrace", "Last: " + name}, over: cell{"millrace", "First: " + name}, must: atMost(flat),
		})
	}
	return []job{{
		"table", "1M events from a file to Parquet in a directory, as plain files and as a table",
		[]side{{"plain", toParquet(base, "--format parquet --destination type={type}"), often}, {"table", toParquet(base, asTable), often}},
		[]figure{relative("table", "plain", rate, atLeast(0.9))},
	}, {
		"table-visible", "From a window's end to its snapshot on MinIO, at 10,000 events a second",
		[]side{{"2s-windows", tableVisible, once}}, []figure{absolute("2s-windows", worst, atMost(2000))},
	}, {
		"table-commits", "The second and the last 1,000 of 10,000 snapshots, each kept for 5 s",
		[]side{{"millrace", manySnapshots, once}}, flatness,
	}, {
		"table-compaction", "10M events in small files of two partitions on MinIO, compacted",
		[]side{{"millrace", compaction, once}}, []figure{absolute("millrace", peak, atMost(400))},
	}}
}

// checkTable has verify hold the table against the manifests, and returns its number of files.
func (t *trial) checkTable(to string, events int) (files float64) {
	var report struct{ Table struct{ Files, Records int } }
	t.must(json.Unmarshal(t.exec(t.millrace, "verify", to, "--json").output(), &report))
	t.require(report.Table.Records == events, "the table has %d records of %d", report.Table.Records, events)
	return float64(report.Table.Files)
}

func toParquet(full workload, settings string) func(*trial) {
	return func(t *trial) {
		w, to := t.sized(full), t.path("out")
		connection, _ := embedded(synced)(t)
		t.runMillrace(w.events, []string{t.input(w), "--to", to}, flags(settings), connection)
		if settings == asTable {
			t.checkTable(to, w.events)
		}
		t.record(outputSize, t.checkTarget(to, w))
	}
}

// tableVisible is as visible: a committed event comes only once its snapshot can be read.
func tableVisible(t *trial) {
	c, to := t.startNATS(1, synced), t.s3Target()
	t.command(c, "create", pipeline, append(flags(asTable+"--window 2s"), "--to", to)...)
	writer, finalizer := t.service(c, control.Writer).awaitReady(), t.service(c, control.Finalizer).awaitReady()
	commits, f := watchFiles(c), t.newFeed(c, pipeline)
	f.until(func() bool { return len(commits.read()) >= t.scaled(20) }) // enough for two compactions
	t.recordDelays(commits.read())
	f.finish()
	writer.stop()
	finalizer.stop()
	t.checkTable(to, f.events)
}

// manySnapshots gives each event a window and a round of its own. The first tenth fills the retention.
// The rounds keep a pace, or the number of snapshots that are retained would follow the machine's speed.
func manySnapshots(t *trial) {
	const pace = 60 * time.Millisecond
	c, to := t.startNATS(1, synced), t.path("out")
	t.command(c, "create", pipeline, append(flags("--table iceberg --snapshot-retention 5s --time at --window 1s --bundle-interval 10ms"), "--to", to)...)
	writer, finalizer := t.service(c, control.Writer), t.service(c, control.Finalizer)
	commits, f := watchFiles(c), t.newFeed(c, pipeline)
	f.step = time.Second
	tenth := t.scaled(1000)
	advance := func(observed string) {
		var took, size, files float64
		cpu := finalizer.cpu()
		for range tenth {
			start := time.Now()
			f.send(1, start)
			t.await("the commit", func() bool { return len(commits.read()) >= f.events-1 })
			if f.events > 1 && observed != "" {
				took += millis(commits.read()[f.events-2].at.Sub(start))
				bytes, live := t.readHead(to)
				size, files = size+bytes, files+live
			}
			t.sleep(time.Until(start.Add(pace)))
		}
		if n := float64(tenth); observed != "" {
			t.record(observed+": ms a commit", took/n)
			t.record(observed+": CPU ms a commit", (finalizer.cpu()-cpu)*1000/n)
			t.record(observed+": KiB of metadata", size/n/1024)
			t.record(observed+": live files", files/n)
			t.record(observed+": finalizer MiB", finalizer.resident())
		}
	}
	for _, observed := range []string{1: "First", 9: "Last"} {
		advance(observed)
	}
	f.finish()
	writer.stop()
	finalizer.stop()
	t.checkTable(to, f.events)
}

// readHead returns the size of a table's current metadata file, and the number of files that it gives.
func (t *trial) readHead(to string) (size, files float64) {
	hint, err := os.ReadFile(filepath.Join(to, "metadata", "version-hint.text"))
	t.must(err)
	data, err := os.ReadFile(filepath.Join(to, "metadata", "v"+strings.TrimSpace(string(hint))+".metadata.json"))
	t.must(err)
	var head struct {
		Snapshots []struct {
			Summary struct {
				Files float64 `json:"total-data-files,string"`
			}
		}
	}
	t.must(json.Unmarshal(data, &head))
	return float64(len(data)), head.Snapshots[len(head.Snapshots)-1].Summary.Files
}

func compaction(t *trial) {
	w, to := t.sized(events(10*million).withDestinations(2)), t.s3Target()
	connection, _ := embedded(unsynced)(t)
	t.exec(t.millrace, slices.Concat([]string{"run", t.input(w), "--to", to}, flags(asTable+"--bundle-size 8MiB"), connection)...)
	t.record("Files before", t.checkTable(to, w.events))
	t.measure(w.events, func() *process { return t.exec(t.millrace, t.profiled("compact", to)...) })
	t.record("Files after", t.checkTable(to, w.events))
}
