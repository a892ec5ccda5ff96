package ingest_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/ingest"
	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// write makes files, given as pairs of name and content, in a new working directory.
func write(t *testing.T, files ...string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for i := 0; i < len(files); i += 2 {
		if err := errors.Join(os.MkdirAll(filepath.Dir(files[i]), 0o700), os.WriteFile(files[i], []byte(files[i+1]), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func open(t *testing.T, opt ingest.Options, paths ...string) *ingest.Inputs {
	t.Helper()
	in, err := ingest.Open(t.Context(), paths, strings.NewReader("piped\n"), opt)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(in.Close)
	return in
}

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func normalized(t *testing.T, s spec.Spec) spec.Spec {
	t.Helper()
	if s.Name = "test"; s.Key == "" && s.To == "" {
		s.To = t.TempDir()
	}
	if err := s.Normalize(); err != nil {
		t.Fatal(err)
	}
	return s
}

func wantRefusal(t *testing.T, err error, says string) {
	t.Helper()
	if !errors.Is(err, input.ErrUnreadable) || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want a refusal that says %q", err, says)
	}
}

func TestPaths(t *testing.T) {
	write(t, "d/b é.log", "b", "d/a.log", "a", "d/sub/c.txt", "c", "d/.hidden", "h", "d/_SUCCESS", "s", "d/out/x.log", "x", "d/empty.log", "", "e[1].log", "e",
		"d/~$a.log", "lock", "{f}/g.txt", "g")
	if err := os.Symlink("..", "d/sub/ring"); err != nil {
		t.Fatal(err)
	}
	for paths, want := range map[string]string{
		"d":               "a b c",
		"e[1].log - d/s*": "e piped c",
		"d/*.log":         "a b",
		"**/*.log":        "a b e",
		"d/**":            "a b c",
		"{f}/*.txt":       "g",
		"d/*/r*/a.log":    "a",
		"*/*/c.txt":       "c",
		"d/.h* d/out":     "h x",
	} {
		spool := t.TempDir()
		in := open(t, ingest.Options{Skip: []string{"d/out"}, SpoolDir: spool}, strings.Fields(paths)...)
		var got []string
		for _, r := range in.Sample() {
			got = append(got, string(r.Data))
		}
		if strings.Join(got, " ") != want || !in.Text() {
			t.Errorf("%s: got %q, want %q", paths, got, want)
		}
		in.Close()
		if left, _ := os.ReadDir(spool); len(left) > 0 {
			t.Errorf("%s: %v is left behind", paths, left)
		}
	}
}

func TestOpenRefuses(t *testing.T) {
	long := gzipped(strings.Repeat("line\n", 1<<20))
	write(t, "cut.gz", long[:len(long)-4], "plain.csv", "1,2\n3,4\n")
	for paths, says := range map[string]string{
		"missing.log": "input missing.log: ",
		"*.json":      "no file matches *.json",
		"[a":          "valid pattern",
		"- -":         "twice",
		"s3://b/k":    "local files",
		"cut.gz":      "input cut.gz: its gzip data is damaged or cut short",
		"plain.csv":   "--header",
	} {
		_, err := ingest.Open(t.Context(), strings.Fields(paths), strings.NewReader(""), ingest.Options{})
		wantRefusal(t, err, says)
	}
}

func TestAnInputIsKnownByItsContent(t *testing.T) {
	write(t, "a.csv", "x,y\n1,2\n", "copy.csv.gz", gzipped("x,y\n1,2\n"), "b.csv", "y;z\n1;2\n")
	in := open(t, ingest.Options{}, "a.csv", "copy.csv.gz", "b.csv")
	if diff := cmp.Diff([]string{"copy.csv.gz has the same content as a.csv: its records are added once"}, in.Notes()); diff != "" {
		t.Error(diff)
	}
	columns, err := in.Columns(t.Context(), spec.Spec{Files: spec.Files{Format: "csv"}})
	if in.Size() != 16 || len(in.Sample()) != 2 || columns != "x:string,y:string,z:string" || err != nil {
		t.Errorf("got size %d, %d records and columns %q, %v", in.Size(), len(in.Sample()), columns, err)
	}
	if in.Fingerprint() != open(t, ingest.Options{}, "b.csv", "copy.csv.gz").Fingerprint() {
		t.Error("names or order change the fingerprint")
	}
	asText := ingest.Options{Options: input.Options{Format: "text"}}
	if in.Fingerprint() == open(t, ingest.Options{}, "a.csv").Fingerprint() || in.Fingerprint() == open(t, asText, "a.csv", "b.csv").Fingerprint() {
		t.Error("other content, or another reading, has the same fingerprint")
	}
}

func TestCheck(t *testing.T) {
	write(t, "a.csv", "country,day,at,amount,mixed\nFR,03/04/2026,never,\"1,234\",1.5\nDE,04/04/2026,2026-04-03,7,\"1,5\"\n", "b.jsonl", `{"land":1}`)
	for says, s := range map[string]spec.Spec{
		"no `Country`; the records have `country`": {Files: spec.Files{Destination: "{Country}"}},
		"no `contry`":     {Keyed: spec.Keyed{Key: "contry", Aggregate: "count"}},
		"--time-format":   {EventTime: spec.EventTime{Time: "day"}, Files: spec.Files{Destination: "%Y"}},
		"column `amount`": {Keyed: spec.Keyed{Key: "country", Aggregate: "sum(amount)"}},
		"--decimal":       {Files: spec.Files{Format: "parquet", Columns: "mixed:float"}},
	} {
		wantRefusal(t, open(t, ingest.Options{}, "a.csv").Check(t.Context(), normalized(t, s)), says)
	}

	in := open(t, ingest.Options{Options: input.Options{Decimal: "comma"}}, "a.csv", "b.jsonl")
	s := spec.Spec{Files: spec.Files{To: t.TempDir(), Destination: "%Y"}, EventTime: spec.EventTime{Time: "at"}, Keyed: spec.Keyed{Key: "country", Aggregate: "sum(amount)"}}
	if err := in.Check(t.Context(), normalized(t, s)); err != nil {
		t.Fatal(err)
	}
	if notes := in.Notes(); len(notes) != 1 || !strings.Contains(notes[0], "b.jsonl have no `country`") {
		t.Errorf("got notes %q, want one on the file that lacks the key", notes)
	}
}

func TestCheckDoubtsSmallEpochTimes(t *testing.T) {
	write(t, "serial.csv", "id,at\n1,46085.5\n2,46086\n", "epoch.csv", "id,at\n1,0\n2,1772619330\n")
	for _, c := range []struct {
		file, format string
		notes        int
	}{{"serial.csv", "", 1}, {"serial.csv", "unix", 0}, {"epoch.csv", "", 0}} {
		in := open(t, ingest.Options{}, c.file)
		if err := in.Check(t.Context(), normalized(t, spec.Spec{EventTime: spec.EventTime{Time: "at", TimeFormat: c.format}, Files: spec.Files{Destination: "%Y"}})); err != nil {
			t.Fatal(err)
		}
		if notes := in.Notes(); len(notes) != c.notes || c.notes > 0 && !strings.Contains(notes[0], "1970-01-01") {
			t.Errorf("%+v: got notes %q", c, notes)
		}
	}
}

func TestCheckDoubtsAFileForEachRecord(t *testing.T) {
	var text strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&text, `{"id":%d,"shop":%d}`+"\n", i, i%500)
	}
	write(t, "a.jsonl", text.String())
	for destination, want := range map[string]int{"{id}": 1, "{shop}": 0} {
		in := open(t, ingest.Options{}, "a.jsonl")
		if err := in.Check(t.Context(), normalized(t, spec.Spec{Files: spec.Files{Destination: destination}})); err != nil {
			t.Fatal(err)
		}
		if notes := in.Notes(); len(notes) != want || want > 0 && !strings.Contains(notes[0], "a file of its own") {
			t.Errorf("%s: got notes %q", destination, notes)
		}
	}
}

func TestPreview(t *testing.T) {
	late := strings.Repeat("42;2026-04-03;1\n", 3000) + "42;2026-04-03;0,5\n"
	write(t, "a.csv", "Sales\nid;at;amount\n42;2026-04-03 10:30:00;1.234\n42;soon;1\n42;2026-04-03;much\n"+late)
	s := spec.Spec{Files: spec.Files{To: t.TempDir(), Destination: "dt=%Y-%m-%d"}, EventTime: spec.EventTime{Time: "at"}, Keyed: spec.Keyed{Key: "id", Aggregate: "sum(amount)"}}
	preview, err := open(t, ingest.Options{}, "a.csv").Preview(t.Context(), normalized(t, s))
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	if err := preview.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`a.csv: csv, utf-8, delimiter ";", header on line 2`,
		"amount: numbers with a decimal comma",
		"3 42 13 2026-04-03T10:30:00Z amount=1234 dt=2026-04-03/part-00000-of-00001.jsonl",
		"dead letter: time field `at`",
		"dead letter: field `amount`",
	} {
		if !strings.Contains(strings.Join(strings.Fields(text.String()), " "), want) {
			t.Errorf("the preview lacks %q:\n%s", want, &text)
		}
	}
}
