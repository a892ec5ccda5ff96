//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

// readFolder prints, for each reader, the values of the column v in the order of the column id.
const readFolder = `
import json, subprocess, sys, polars, pyarrow.parquet as pq
folder = sys.argv[1]
duckdb = subprocess.check_output(["duckdb", "-json", "-c", f"select id, v::varchar as v from '{folder}/**/*.parquet'"])
tables = dict(
    pyarrow=pq.read_table(folder).to_pylist(),
    polars=polars.read_parquet(folder + "/**/*.parquet", hive_partitioning=True).to_dicts(),
    duckdb=json.loads(duckdb))
print(json.dumps({reader: [row["v"] and str(row["v"]) for row in sorted(rows, key=lambda row: row["id"])] for reader, rows in tables.items()}))
`

func wantFromEveryReader(t *testing.T, name, input string, want []*string, flags ...string) {
	t.Helper()
	shell := proctest.NewShell(t)
	if err := os.WriteFile(filepath.Join(shell.Dir, name), []byte(input), 0o600); err != nil {
		t.Fatal(err)
	}
	shell.Run("millrace", append([]string{"run", name, "--to", "out", "--format", "parquet"}, flags...)...)
	var got map[string][]*string
	if err := json.Unmarshal([]byte(shell.Exec("python", "-c", readFolder, "out").Want(0).Stdout()), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(map[string][]*string{"pyarrow": want, "polars": want, "duckdb": want}, got); diff != "" {
		t.Errorf("values (-want +got):\n%s", diff)
	}
}

func TestAwkwardValuesComeBackFromFolders(t *testing.T) {
	t.Parallel()
	values := []*string{nil}
	for _, v := range []string{
		"FR", "NULL", "null", "Null", "None", "NaN", "true", "007", "1.50", "2026-03-04", " a", "a ", "a b", "a+b", "a%20b", "100%", "a=b", "a/b", `a\b`,
		"a\nb", "a\tb", "*", "a?b", "[a]", "{a}", "a:b", "a#b", `"'`, "a,b;c&d|e<f>", "~a", "_a", ".a", "..", "a.", "_SUCCESS", "a.parquet", "é", "日本",
	} {
		values = append(values, &v)
	}
	var records strings.Builder
	for id, v := range values {
		line, _ := json.Marshal(map[string]any{"id": id, "v": v})
		fmt.Fprintf(&records, "%s\n", line)
	}
	for name, flags := range map[string][]string{"named": {"--destination", "v={v}", "--drop", "v"}, "bare": {"--destination", "{v}"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantFromEveryReader(t, "in.jsonl", records.String(), values, flags...)
		})
	}
}

func TestAnInferredTypeKeepsEveryDigit(t *testing.T) {
	t.Parallel()
	wantFromEveryReader(t, "in.jsonl", `{"id":1,"v":12345678901234567.89}`, []*string{new("12345678901234567.890000000")})
}

func TestACodeFarDownACSVColumnKeepsItAString(t *testing.T) {
	t.Parallel()
	input, want := []string{"id;v"}, []*string{}
	for id := range 12_000 {
		input, want = append(input, fmt.Sprint(id, ";7")), append(want, new("7"))
	}
	wantFromEveryReader(t, "in.csv", strings.Join(input, "\n")+"\n12000;007\n", append(want, new("007")), "--infer-types")
}
