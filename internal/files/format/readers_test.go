//go:build integration

package format

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// compareReaders has each reader give back the records in want.jsonl. DuckDB reads
// into a file of its own, which pyarrow then hands over.
const compareReaders = `
import glob, json, subprocess, polars, pyarrow.parquet as pq
want = [json.loads(line) for line in open("want.jsonl")]
def plain(v):
    if isinstance(v, dict):
        return {k: plain(x) for k, x in v.items()}
    if isinstance(v, list):
        return [plain(dict(zip(("key", "value"), x)) if isinstance(x, tuple) else x) for x in v]
    return v if v is None or isinstance(v, (bool, int, float, str)) else str(v)[:19]
def expected(row):
    m = row["map"]
    return dict(row, map=m if m is None else [dict(key=k, value=v) for k, v in m.items()], _extra=None)
want = [expected(row) for row in want]
for name in glob.glob("*.parquet"):
    subprocess.run(["duckdb", "-c", f"copy (from '{name}') to 'duck.out' (format parquet)"], check=True)
    for reader, table in dict(pyarrow=pq.read_table(name), polars=polars.read_parquet(name).to_arrow(), duckdb=pq.read_table("duck.out")).items():
        got = table.to_pylist()
        assert len(got) == len(want), (name, reader, len(got))
        for g, w in zip(got, want):
            assert plain(g) == w, (name, reader, plain(g), w)
    for where in ["id = 77", "text = ''", "text > 'z'", "\"float\" = 0", "wide < 0"]:
        count = lambda source: subprocess.check_output(["duckdb", "-csv", "-c", f"select count(*) from read_parquet('{source}') where {where}"])
        assert count(name) == count("duck.out"), (name, where)
    print(name)
`

func TestEveryReaderGetsTheValuesBack(t *testing.T) {
	const columns = "id:int,jump:int,one,none:int,text,flag:bool,float:float,day:date,at:timestamp,small:decimal(9,2),wide:decimal(38,2)," +
		"list:list<list<int>>,map:map<bool>,struct:struct<kind,items:list<struct<n:int,tag>>>"
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var records []string
	for i := range 3000 {
		text := fmt.Sprintf("%016x%0*d", random.Uint64(), i/2000*1200, 0) // The last part is large enough to be copied.
		records = append(records, fmt.Sprintf(`{"id":%d,"jump":%d,"one":"same","none":null,"text":%s,"flag":%s,"float":%s,"day":"2026-03-%02d",`+
			`"at":"2026-03-04 10:%02d:%02d","small":%s,"wide":%s,"list":%s,"map":%s,"struct":%s}`,
			i, int64(i)+[]int64{math.MinInt64, math.MaxInt64 - 3000}[i/1500], pick(`""`, "null", `"`+strings.Repeat("é", 40)+`"`, `"`+text+`"`, `"x`+strings.Repeat(text, 4)+`"`),
			pick("true", "false", "null"), pick("0.0", "-0.0", fmt.Sprint(random.Float64())), 1+i/200, i/60, i%60,
			pick(`"-0.01"`, `"12.50"`), pick(`"-1234567890123.01"`, `"7.00"`, "null"),
			pick("null", "[]", "[[]]", "[null,[1,null],[2]]"), pick("null", "{}", `{"a":true,"":null}`),
			pick("null", `{"kind":null,"items":[]}`, `{"kind":"k","items":[null,{"n":1,"tag":null},{"n":null,"tag":"t"}]}`)))
	}
	dir := t.TempDir()
	write := func(name string, data []byte) {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("want.jsonl", []byte(strings.Join(records, "\n")))
	for _, compression := range []string{None, Snappy, Gzip, Zstd} {
		f := must(New(Config{Format: Parquet, Compression: compression, Columns: columns, Table: compression == Gzip}))
		write(compression+".parquet", join(t, f, fileOf(t, f, records[:1]...), f.Empty(), fileOf(t, f, records[1:2000]...), fileOf(t, f, records[2000:]...)))
	}
	python := exec.CommandContext(t.Context(), "python", "-c", compareReaders)
	python.Dir = dir
	if out, err := python.CombinedOutput(); err != nil || strings.Count(string(out), ".parquet\n") != 4 {
		t.Fatalf("%v: %.3000s", err, out)
	}
}
