package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
)

func duckDBJobs() []job {
	w := events(3 * million)
	return []job{{
		"parquet", "3M events from a file to Parquet in 8 destinations of a directory, beside DuckDB on two threads",
		[]side{
			{"zstd", fileToParquet(w, "--compression zstd"), often},
			{"duckdb-zstd", duckDB(w, ", compression zstd"), often},
			{"default", fileToParquet(w, ""), often},
			{"duckdb", duckDB(w, ""), often},
		},
		[]figure{
			relative("zstd", "duckdb-zstd", rate, atLeast(0.7), atLeast(1)),
			relative("zstd", "duckdb-zstd", outputSize, atMost(1.1)),
			relative("default", "duckdb", rate),
			relative("default", "duckdb", outputSize, atMost(1.1)),
			absolute("zstd", peak, atMost(400)),
		},
	}}
}

func fileToParquet(full workload, settings string) func(*trial) {
	return func(t *trial) {
		w, to := t.sized(full), t.path("out")
		connection, _ := embedded(synced)(t)
		t.runMillrace(w.events, []string{t.input(w), "--to", to}, flags("--destination type={type} --format parquet "+settings), connection)
		t.record(outputSize, t.checkTarget(to, w))
	}
}

// duckDB does the same work with no promise across a crash, and so shows what the cores can do.
func duckDB(full workload, options string) func(*trial) {
	return func(t *trial) {
		if _, err := exec.LookPath("duckdb"); err != nil {
			t.must(errAbsent)
		}
		w, to := t.sized(full), t.path("out")
		query := fmt.Sprintf("set threads = 2; copy (from read_json('%s')) to '%s' (format parquet, partition_by (type)%s)",
			filepath.Join(t.input(w), "*.jsonl"), to, options)
		t.measure(w.events, func() *process { return t.exec("duckdb", "-c", query) })
		t.record(outputSize, t.checkFiles(to, w))
	}
}
