package input_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/record"
)

// read returns copies of all records.
func read(src io.Reader, name string, opt input.Options) ([]input.Record, input.Info, error) {
	r, err := input.NewReader(src, name, opt)
	if err != nil {
		return nil, input.Info{}, err
	}
	defer r.Close()
	var records []input.Record
	for {
		rec, err := r.Next()
		if errors.Is(err, io.EOF) {
			return records, r.Info(), nil
		} else if err != nil {
			return records, r.Info(), err
		}
		rec.Data = bytes.Clone(rec.Data)
		records = append(records, rec)
	}
}

// show writes each record as "LINE DATA", with "!" after the line of a rejected one.
func show(records []input.Record) (lines []string) {
	for _, rec := range records {
		mark := ""
		if rec.Rejected != "" {
			mark = "!"
		}
		lines = append(lines, fmt.Sprintf("%d%s %s", rec.Line, mark, rec.Data))
	}
	return lines
}

type example struct {
	name, file, text string
	opt              input.Options
	want             []string
	refusal          string
}

func runExamples(t *testing.T, examples []example) {
	t.Helper()
	for _, e := range examples {
		t.Run(e.name, func(t *testing.T) {
			records, _, err := read(iotest.OneByteReader(strings.NewReader(e.text)), e.file, e.opt)
			if e.refusal != "" {
				if !errors.Is(err, input.ErrUnreadable) || !strings.Contains(err.Error(), e.refusal) {
					t.Fatalf("got %q and error %v, want a refusal that says %q", show(records), err, e.refusal)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(e.want, show(records)); diff != "" {
				t.Errorf("records (-want +got):\n%s", diff)
			}
		})
	}
}

func list(s ...string) []string { return s }

func gzipped(b []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(b)
	_ = w.Close()
	return out.Bytes()
}

func zstded(b []byte) []byte { return zstd.EncodeTo(nil, b) }

func TestEveryGuiseGivesTheSameRecords(t *testing.T) {
	want := list(`{"name":"Zoë €","n":"007"}`, `{"name":"a \"b\"\nc","n":null}`)
	containers := map[string]string{
		"jsonl":        want[0] + "\n\n" + want[1],
		"array":        "[" + want[0] + "," + want[1] + "]\n",
		"concatenated": want[0] + want[1],
		"pretty":       "{\n \"name\": \"Zoë €\",\n \"n\": \"007\"\n}\n{\n \"name\": \"a \\\"b\\\"\\nc\",\n \"n\": null\n}\n",
		"csv":          "name,n\nZoë €,007\n\"a \"\"b\"\"\nc\",\n",
		"tsv":          "name\tn\nZoë €\t007\n\"a \"\"b\"\"\nc\"\t",
		"excel":        "sep=;\nReport;\n;\n name ; n \nZoë €;007\n\"a \"\"b\"\"\nc\";\n;\n",
	}
	encodings := map[string]encoding.Encoding{
		"utf-8": unicode.UTF8, "bom": unicode.UTF8BOM, "1252": charmap.Windows1252,
		"16le": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), "16be": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		"16le unmarked": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), "32": utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
	}
	compressions := map[string]func([]byte) []byte{
		"none": bytes.Clone, "gzip": gzipped, "zstd": zstded,
		"two members": func(b []byte) []byte { return append(gzipped(b[:9]), gzipped(b[9:])...) },
	}
	for container, text := range containers {
		for encName, enc := range encodings {
			for _, end := range list("\n", "\r\n", "\r") {
				data, err := enc.NewEncoder().Bytes([]byte(strings.ReplaceAll(text, "\n", end)))
				if err != nil {
					t.Fatal(err)
				}
				for compression, compress := range compressions {
					records, _, err := read(bytes.NewReader(compress(data)), "", input.Options{})
					var got []string
					for _, rec := range records {
						got = append(got, rec.Rejected+string(rec.Data))
					}
					if err != nil || !cmp.Equal(got, want) {
						t.Errorf("%s, %s, %q, %s: got %q, %v", container, encName, end, compression, got, err)
					}
				}
			}
		}
	}
}

func TestFillerIsNoRecord(t *testing.T) {
	zeros := func(n int) string { return strings.Repeat("\x00", n) }
	const bzipped = "\x42\x5a\x68\x39\x31\x41\x59\x26\x53\x59\x46\xd0\xb8\x2b\x00\x00\x07\xd9\x80\x00\x10\x10\x00\x30\x10\x20\x00\x00\x0a\x20\x00\x21\x2a\x69\x8d\xa8\x43\x02\x1d\x20\x91\x4f\x47\xe7\x0b\xb9\x22\x9c\x28\x48\x23\x68\x5c\x15\x80"
	want := list(`{"a":"1"}`, `{"a":"2"}`)
	check := func(name, data string) {
		t.Helper()
		records, _, err := read(strings.NewReader(data), name, input.Options{})
		var got []string
		for _, rec := range records {
			got = append(got, rec.Rejected+string(rec.Data))
		}
		if err != nil || !cmp.Equal(got, want) {
			t.Errorf("%s, %.60q: got %.200q, %v", name, data, got, err)
		}
	}
	lines := want[0] + "\n" + want[1]
	for name, text := range map[string]string{"a.jsonl": lines, "a.json": "[" + want[0] + ",\n" + want[1] + "]", "a.csv": "a\n1\n\"2\""} {
		for _, end := range list("\x1a", "\r\n\x1a", zeros(3), "\n"+zeros(100_000)) {
			check(name, text+end)
		}
		check(name, zeros(input.HeadBytes+2)+text)
		if name != "a.json" {
			check(name, strings.Replace(text, "\n", "\n"+zeros(4096), 1))
		}
	}
	for _, packed := range list(string(gzipped([]byte(lines))), string(zstded([]byte(lines))), bzipped) {
		check("", packed+zeros(500))
		if _, _, err := read(strings.NewReader(packed+zeros(500)+"more"), "", input.Options{}); !errors.Is(err, input.ErrUnreadable) {
			t.Errorf("%.4q with more after its padding: got %v", packed, err)
		}
	}
	check("", string(gzipped([]byte(lines[:4])))+zeros(7)+string(gzipped([]byte(lines[4:])))+"\n")
}

func TestText(t *testing.T) {
	late := strings.Repeat("\n", input.HeadBytes)
	runExamples(t, []example{
		{name: "empty"},
		{name: "empty csv", file: "a.csv", text: "\r\n \n"},
		{name: "only a mark", text: "\xef\xbb\xbf"},
		{name: "lines keep their spaces", text: " a \n\n\tb\r\nc", want: list("1  a ", "3 \tb", "4 c")},
		{name: "bracketed log", text: "[2026-01-01] up\n[1] down\n", want: list("1 [2026-01-01] up", "2 [1] down")},
		{name: "braced log", text: "{main} up\n", want: list("1 {main} up")},
		{name: "log with commas", text: "2026-01-01 10:00:00,123 up\n2026-01-01 10:00:01,456 down\n",
			want: list("1 2026-01-01 10:00:00,123 up", "2 2026-01-01 10:00:01,456 down")},
		{name: "log with levels", text: "INFO|up\nINFO|down\n", want: list("1 INFO|up", "2 INFO|down")},
		{name: "prose", text: "Hello, world\nGoodbye, moon\n", want: list("1 Hello, world", "2 Goodbye, moon")},
		{name: "named a log", file: "a.log.1.gz", text: "a,b\n1,2\n", want: list("1 a,b", "2 1,2")},
		{name: "told text", opt: input.Options{Format: "text"}, text: "{\n}", want: list("1 {", "2 }")},
		{name: "a CR inside a line", text: "a\nb\rc\n", want: list("1 a", "2 b\rc")},
		{name: "late accent", text: "a" + late + "caf\xe9", want: list("1 a", fmt.Sprint(len(late)+1, " café"))},
		{name: "UTF-8 after 1252", text: "\xe4 \n\xf6 \nȘ ș ٣", want: list("1 ä ", "2 ö ", "3 Ș ș ٣")},
		{name: "damaged UTF-8 keeps its bytes", text: "é\n\xe9\n", want: list("1 é", "2 \xe9")},
		{name: "Cyrillic", text: "\xcf\xf0\xe8\xe2\xe5\xf2\n\xcf\xf0\xe8\xe2\xe5\xf2\n", refusal: "--encoding"},
		{name: "Cyrillic, told", opt: input.Options{Encoding: "cp1251"}, text: "\xcf\xf0\xe8\xe2\xe5\xf2", want: list("1 Привет")},
		{name: "binary", text: "\x00\x01\x02\x03abc\x00\x00\x07", refusal: "binary"},
		{name: "all zeros", text: strings.Repeat("\x00", 9), refusal: "zero bytes"},
		{name: "workbook", file: "a.csv", text: "PK\x03\x04abc", refusal: "Excel"},
		{name: "cut gzip", text: string(gzipped([]byte("a\nb\n"))[:15]), refusal: "cut short"},
		{name: "bad format", opt: input.Options{Format: "xml"}, refusal: "--input-format"},
		{name: "bad encoding", opt: input.Options{Encoding: "klingon"}, refusal: "--encoding"},
		{name: "bad delimiter", opt: input.Options{Delimiter: "ab"}, refusal: "--delimiter"},
		{name: "bad decimal", opt: input.Options{Decimal: ";"}, refusal: "--decimal"},
	})
}

func TestDecodeText(t *testing.T) {
	for _, text := range list("a: é\nb: 1\n", "\xef\xbb\xbfa: é\r\nb: 1", "a: \xe9\rb: 1\r", "\xff\xfea\x00:\x00 \x00\xe9\x00\n\x00b\x00:\x00 \x001\x00") {
		if got, err := input.DecodeText([]byte(text)); err != nil || string(got) != "a: é\nb: 1\n" {
			t.Errorf("DecodeText(%q) = %q, %v", text, got, err)
		}
	}
}

func TestHugeRecords(t *testing.T) {
	fits, over := strings.Repeat("x", 5<<20), strings.Repeat("x", record.MaxRecordBytes+1<<20)
	for _, c := range []struct{ file, before, after string }{
		{"a.log", "a\n", "\nb\n"},
		{"a.jsonl", "{}\n{\"a\":\"", "\"}\n{}\n"},
		{"a.json", `[{},{"a":["`, `"]},{}]`},
		{"a.csv", "a,b\n1,2\n3,", "\n5,6\n"},
		{"quoted.csv", "a,b\n1,2\n3,\"x\ny\n", "\nz\"\n5,6\n"},
	} {
		for _, cell := range list(fits, over) {
			records, _, err := read(strings.NewReader(c.before+cell+c.after), c.file, input.Options{})
			if err != nil || len(records) != 3 || records[0].Rejected+records[2].Rejected != "" {
				t.Fatalf("%s: got %d records and %v, want a huge one between two good ones", c.file, len(records), err)
			}
			huge := records[1]
			if len(cell) == len(fits) && (huge.Rejected != "" || !bytes.Contains(huge.Data, []byte(fits))) {
				t.Errorf("%s: the record within the limit is not whole: %q", c.file, huge.Rejected)
			}
			if len(cell) == len(over) && (!strings.Contains(huge.Rejected, "16 MiB") || len(huge.Data) != input.ExcerptBytes) {
				t.Errorf("%s: the record over the limit has %d bytes and reason %q", c.file, len(huge.Data), huge.Rejected)
			}
		}
	}
}

// endless repeats its bytes for ever.
type endless struct{ all, left []byte }

func (e *endless) Read(p []byte) (int, error) {
	if len(e.left) == 0 {
		e.left = e.all
	}
	n := copy(p, e.left)
	e.left = e.left[n:]
	return n, nil
}

func TestALongFirstLine(t *testing.T) {
	for text, want := range map[string]input.Format{
		`{"a":"` + strings.Repeat("x", input.HeadBytes) + "\"}\n{}\n": input.JSONLines,
		strings.Repeat(`{"a":1}`, input.HeadBytes):                    input.JSON,
	} {
		if _, info, err := read(strings.NewReader(text), "", input.Options{}); err != nil || info.Format != want {
			t.Errorf("got %s and %v, want %s", info.Format, err, want)
		}
	}
}

func TestEndlessExpansionIsRefused(t *testing.T) {
	_, _, err := read(&endless{all: zstded(bytes.Repeat([]byte("x"), 8<<20))}, "", input.Options{})
	if !errors.Is(err, input.ErrUnreadable) || !strings.Contains(err.Error(), "--max-expansion") {
		t.Errorf("got %v, want a refusal that names --max-expansion", err)
	}
}

func TestAFailedReadIsNotAnEnd(t *testing.T) {
	failure := errors.New("disk on fire")
	for _, text := range list("{\"a\":1}\n", "{\n\"a\":1}", "a,\"b\nc\"\n", "word\n") {
		start := strings.Repeat(text, input.HeadBytes)
		records, _, err := read(io.MultiReader(strings.NewReader(start+text[:4]), iotest.ErrReader(failure)), "", input.Options{})
		if !errors.Is(err, failure) || errors.Is(err, input.ErrUnreadable) {
			t.Errorf("%q: got error %v", text, err)
		}
		if last := records[len(records)-1]; !bytes.Equal(last.Data, records[1].Data) {
			t.Errorf("%q: the cut record %q came through", text, last.Data)
		}
	}
}

func TestLiveInputIsNotWaitedFor(t *testing.T) {
	for text, want := range map[string]string{"{\"a\":1}\n": `{"a":1}`, "up\n": "up", "a,b\n1,2\n": `{"a":"1","b":"2"}`} {
		waited := errors.New("read on")
		records, _, err := read(io.MultiReader(strings.NewReader(text), iotest.ErrReader(waited)), "", input.Options{Live: true})
		if !errors.Is(err, waited) || len(records) != 1 || string(records[0].Data) != want {
			t.Errorf("%q: got %q and %v", text, show(records), err)
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, seed := range list("{\"a\":1}\n{\"a\":\n{}{}", "[{\"a\":[1,{}]},\n{\n\"b\":\"\\\"\"}", "T\n\na;b;;a\n\"1\n\"\"\";2;3;4;5\n\"", "sep=\t\n\"a\tb\n", "\xff\xfea\x00\r\x00", "a\xe9\rb") {
		for format := range uint8(6) {
			f.Add([]byte(seed), format)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, format uint8) {
		opt := input.Options{Format: list("", "jsonl", "json", "csv", "tsv", "text")[format%6]}
		records, info, err := read(bytes.NewReader(data), "", opt)
		if err != nil && !errors.Is(err, input.ErrUnreadable) {
			t.Fatal(err)
		}
		line := 1
		for _, rec := range records {
			if rec.Line < line {
				t.Fatalf("line %d comes after %d", rec.Line, line)
			}
			line = rec.Line
			if rec.Rejected != "" {
				continue
			}
			if len(bytes.Trim(rec.Data, " \t\r")) == 0 || bytes.Contains(rec.Data, []byte("\n")) {
				t.Fatalf("record %q is not one line", rec.Data)
			}
			if info.Format == input.CSV && len(cells(t, rec)) < len(info.Columns) {
				t.Fatalf("row %s lacks some of %q", rec.Data, info.Columns)
			}
		}
	})
}

func BenchmarkReader(b *testing.B) {
	pad := strings.Repeat("lorem ipsum ", 10)
	object := `{"id":123456,"user":"user-12345","amount":12.5,"geo":{"country":"FR"},"note":"` + pad + `"}`
	for _, c := range [][3]string{
		{"jsonl", "", object + "\n"},
		{"array", "[", object + ","},
		{"csv", "id,user,amount,country,note\n", "123456,user-12345,12.5,FR," + pad + "\n"},
	} {
		b.Run(c[0], func(b *testing.B) {
			r, err := input.NewReader(io.MultiReader(strings.NewReader(c[1]), &endless{all: bytes.Repeat([]byte(c[2]), 1000)}), "", input.Options{})
			if err != nil {
				b.Fatal(err)
			}
			b.SetBytes(int64(len(c[2])))
			b.ReportAllocs()
			for b.Loop() {
				if rec, err := r.Next(); err != nil || rec.Rejected != "" {
					b.Fatal(rec.Rejected, err)
				}
			}
		})
	}
}
