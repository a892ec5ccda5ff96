//go:build integration

package chaos

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

// TestDuckDBReadsEveryFormat joins files, leaves shards empty, and writes no record at all.
func TestDuckDBReadsEveryFormat(t *testing.T) {
	t.Parallel()
	const columns = "id:int,key:string,amount:decimal(12,2),time:timestamp"
	for _, format := range []struct{ flags, reader string }{
		{"--format parquet --columns " + columns, "read_parquet('%s/*.parquet')"},
		{"--format parquet --compression zstd --columns " + columns, "read_parquet('%s/*.parquet')"},
		{"--format csv --columns " + columns, "read_csv('%s/*.csv', header = true)"},
		{"--format csv --compression gzip --columns " + columns, "read_csv('%s/*.csv.gz', header = true)"},
		{"--compression zstd", "read_ndjson('%s/*.jsonl.zst', columns = {id: 'BIGINT', key: 'TEXT', amount: 'INT', time: 'TIMESTAMPTZ'})"},
	} {
		name, _, _ := strings.Cut(format.flags, " --columns")
		t.Run(name, func(t *testing.T) {
			shell := proctest.NewShell(t)
			w := workload(1000, 0)
			for _, count := range []int{40_000, 3, 0} {
				out := fmt.Sprint("out", count)
				writeInput(t, shell, out+".jsonl", w.Lines(0, count))
				shell.Run("millrace", append([]string{"run", out + ".jsonl", "--to", out, "--shards", "5", "--bundle-size", "1MiB"}, strings.Fields(format.flags)...)...)

				type totals struct{ Files, Rows, Right int }
				want := totals{Files: 5, Rows: count - count/w.BadEvery, Right: count - count/w.BadEvery}
				writeInput(t, shell, "want.jsonl", slices.Concat(w.Lines(0, count), w.Line(0)))
				got := query[totals](t, shell.Dir, fmt.Sprintf(`
					CREATE VIEW got AS SELECT id::BIGINT, key::TEXT, amount::DECIMAL(12,2), time::TIMESTAMPTZ FROM %s;
					CREATE VIEW want AS FROM read_ndjson('want.jsonl', ignore_errors = true,
						columns = {id: 'BIGINT', key: 'TEXT', amount: 'DECIMAL(12,2)', time: 'TIMESTAMPTZ'});
					SELECT (SELECT count(*) FROM glob('%s/part-*')) AS Files, (SELECT count(*) FROM got) AS Rows,
						(SELECT count(*) FROM (FROM got INTERSECT FROM want)) AS "Right"`, fmt.Sprintf(format.reader, out), out))
				if got[0] != want {
					t.Errorf("of %d events DuckDB finds %+v, want %+v", count, got[0], want)
				}
			}
		})
	}
}

// TestOddDestinationValues wants the same folders on MinIO as in a directory, and
// DuckDB to read each value back from its folder's name.
func TestOddDestinationValues(t *testing.T) {
	t.Parallel()
	values := []string{
		"plain", "Plain", ".", "..", "../../up", "/", "a/b", "a//b", "a", `back\slash`, " ", " padded ", "tab\t", "new\nline", "nul\x00", "\x7f",
		"%", "%2F", "a+b", "a=b", "a&b", "?q", "#h", "*", "[x]", "{x}", "<tag>", `"'`, "~", "|", ";", ",", "$HOME",
		"é", "e\u0301", "日本語", "🙂", "\u202e", "\uffff", "_millrace", "_SUCCESS", ".hidden", ".minio.sys", "xl.meta", "part-00000-of-00001.jsonl", "CON",
	}
	long := strings.Repeat("é/", 150) // too long for a folder's name, which then ends in a hash
	var input []byte
	for id, value := range append(values, long+"a", long+"b", "") {
		line, err := json.Marshal(map[string]any{"id": id, "value": value})
		must(t, err)
		input = append(append(input, line...), '\n')
	}
	store := miniotest.Start(t)
	shell := proctest.NewShell(t, store.Env()...)
	writeInput(t, shell, "odd.jsonl", input)

	for name, destination := range map[string]string{"hive": "v={value}", "bare": "{value}"} {
		out := folder{store, name}
		for _, to := range []string{out.url(), name} {
			shell.Run("millrace", "run", "odd.jsonl", "--to", to, "--destination", destination)
			shell.Run("millrace", "verify", to)
		}
		must(t, oracle.Same(out, oracle.Dir(filepath.Join(shell.Dir, name))))
		type totals struct{ Rows, IDs, Files int }
		got := query[totals](t, out.download(t), `SELECT count(*) AS Rows, count(DISTINCT id) AS IDs, count(DISTINCT filename) AS Files
			FROM read_ndjson('*/*.jsonl', filename = true, hive_partitioning = false)`)
		if n := len(values) + 3; got[0] != (totals{n, n, n}) {
			t.Errorf("with %s DuckDB finds %+v, want %d of each", destination, got[0], n)
		}
	}

	var got []string
	for _, row := range query[struct{ V string }](t, shell.Dir, fmt.Sprintf(
		`SELECT v FROM read_ndjson('hive/*/*.jsonl', hive_partitioning = true, hive_types = {v: TEXT}) WHERE id < %d ORDER BY id`, len(values))) {
		got = append(got, row.V)
	}
	if diff := cmp.Diff(values, got); diff != "" {
		t.Errorf("the values in the folders' names (-want +got):\n%s", diff)
	}
}
