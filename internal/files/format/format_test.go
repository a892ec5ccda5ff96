package format

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// An encoder is an Encoder with the program that feeds it.
type encoder struct {
	*Encoder
	program *program.Program
}

func newEncoder(f *Format, fields ...string) encoder {
	p := must(program.Compile(program.Config{Fields: append(f.Fields(), fields...), Lines: f.name == Text}))
	return encoder{must(f.NewEncoder(Times{}, p.Fields())), p}
}

func encode(e encoder, dst []byte, body string) ([]byte, error) {
	m := &record.Message{Subject: "orders.eu", Data: []byte(body)}
	if err := e.program.Read(&record.Record{Msg: m, Data: m.Data}); err != nil {
		return dst, err
	}
	return e.Append(dst)
}

func fileOf(t *testing.T, f *Format, records ...string) []byte {
	t.Helper()
	e := newEncoder(f)
	var rows []byte
	for _, r := range records {
		rows = must(encode(e, rows, r))
	}
	var file bytes.Buffer
	if err := f.Write(&file, [][]byte{rows}); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// rowsOf reads a file back, a string for each row. A CSV file's header is its first row.
func rowsOf(t *testing.T, f *Format, file []byte) []string {
	t.Helper()
	var out []string
	if f.name == Parquet {
		r := parquet.NewReader(must(parquet.OpenFile(bytes.NewReader(file), int64(len(file)))))
		rows := make([]parquet.Row, 1)
		for range r.NumRows() {
			if n, err := r.ReadRows(rows); n != 1 {
				t.Fatal(err)
			}
			var cells []string
			for _, v := range rows[0] {
				if v.Kind() == parquet.FixedLenByteArray {
					cells = append(cells, fmt.Sprintf("%x", v.ByteArray()))
				} else {
					cells = append(cells, v.String())
				}
			}
			out = append(out, strings.Join(cells, "|"))
		}
		return out
	}
	text := must(io.ReadAll(must(f.codec.decompress(bytes.NewReader(file)))))
	if f.name == CSV {
		for _, row := range must(csv.NewReader(bytes.NewReader(text)).ReadAll()) {
			out = append(out, strings.Join(row, "|"))
		}
		return out
	}
	for line := range strings.Lines(string(text)) {
		out = append(out, line)
	}
	return out
}

func partsOf(files ...[]byte) iter.Seq2[Part, error] {
	return func(yield func(Part, error) bool) {
		for _, file := range files {
			if !yield(Part{bytes.NewReader(file), int64(len(file))}, nil) {
				return
			}
		}
	}
}

func join(t *testing.T, f *Format, files ...[]byte) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := f.Join(&out, partsOf(files...)); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func eachFormat(t *testing.T, test func(*testing.T, Config)) {
	for _, name := range []string{JSONL, Text, CSV, Parquet} {
		for _, compression := range []string{None, Gzip, Zstd} {
			c := Config{Format: name, Compression: compression}
			if HasColumns(name) {
				c.Columns = "n:int,s:string,even:bool"
			}
			t.Run(name+"-"+compression, func(t *testing.T) { test(t, c) })
			if name == Parquet {
				c.Version, c.Compression = Version2, strings.Replace(compression, Gzip, Snappy, 1)
				t.Run("parquet2-"+c.Compression, func(t *testing.T) { test(t, c) })
			}
		}
	}
}

func numbered(from, to int) []string {
	var records []string
	for n := from; n < to; n++ {
		records = append(records, fmt.Sprintf(`{"n":%d,"s":"line\n%0400d","even":%t,"x":[%d]}`, n, n*n, n%2 == 0, n%7))
	}
	return records
}

func TestJoinHoldsEveryRowOnceInOrder(t *testing.T) {
	eachFormat(t, func(t *testing.T, c Config) {
		f := must(New(c))
		// The large part's row group is copied; the others are merged.
		files := [][]byte{f.Empty(), fileOf(t, f, numbered(0, 3)...), fileOf(t, f, numbered(3, 9)...),
			fileOf(t, f, numbered(9, 3000)...), f.Empty(), fileOf(t, f, numbered(3000, 3005)...)}
		joined := join(t, f, files...)
		want := rowsOf(t, f, fileOf(t, f, numbered(0, 3005)...))
		if diff := cmp.Diff(want, rowsOf(t, f, joined)); diff != "" || len(want) < 3005 {
			t.Fatalf("%d rows: %.2000s", len(want), diff)
		}
		if !bytes.Equal(joined, join(t, must(New(c)), files...)) {
			t.Error("two joins differ")
		}
		if f.Concatenates() && !bytes.Equal(joined, bytes.Join(files, nil)) {
			t.Error("a join is not a concatenation")
		}
		if f.name == Parquet {
			if n := len(must(parquet.OpenFile(bytes.NewReader(joined), int64(len(joined)))).RowGroups()); n != 3 {
				t.Errorf("%d row groups, want 3", n)
			}
		}
	})
}

func TestEmptyFilesAreValid(t *testing.T) {
	eachFormat(t, func(t *testing.T, c Config) {
		f := must(New(c))
		var want []string
		if c.Format == CSV {
			want = []string{"n|s|even|_extra"}
		}
		for _, file := range [][]byte{f.Empty(), join(t, f), join(t, f, f.Empty(), f.Empty())} {
			if got := rowsOf(t, f, file); !cmp.Equal(got, want) || c.Compression != None && len(file) == 0 {
				t.Errorf("%d bytes hold %q", len(file), got)
			}
		}
	})
}

func TestBytesDoNotDependOnEarlierFiles(t *testing.T) {
	eachFormat(t, func(t *testing.T, c Config) {
		used := must(New(c))
		fileOf(t, used, numbered(500, 1500)...)
		if !bytes.Equal(fileOf(t, used, numbered(0, 1000)...), fileOf(t, must(New(c)), numbered(0, 1000)...)) {
			t.Error("a used compressor gave other bytes than a new one")
		}
	})
}

// The Parquet library prints a warning of its own for a wider one.
func TestDecimalsTakeTheNarrowestType(t *testing.T) {
	for precision, want := range map[int]parquet.Kind{9: parquet.Int32, 10: parquet.Int64, 18: parquet.Int64, 19: parquet.FixedLenByteArray} {
		if got := parquetNode(Column{Type: Decimal, Precision: precision}).Type().Kind(); got != want {
			t.Errorf("%d digits are stored as %v, want %v", precision, got, want)
		}
	}
}

func TestJoinRefusesOtherColumns(t *testing.T) {
	for _, name := range []string{CSV, Parquet} {
		a, b := must(New(Config{Format: name, Columns: "a"})), must(New(Config{Format: name, Columns: "b"}))
		if err := a.Join(io.Discard, partsOf(a.Empty(), b.Empty())); !errors.Is(err, ErrMismatch) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestJoinOfForeignCSV(t *testing.T) {
	got := join(t, must(New(Config{Format: CSV})), []byte("\"a\nb\",c"), nil, []byte("\"a\nb\",c\r\n1,2"), []byte("\"a\nb\",c\n3,4\n"))
	if want := "\"a\nb\",c\n1,2\n3,4\n"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLines(t *testing.T) {
	for _, c := range []struct{ format, field, body, want string }{
		{JSONL, "a", `{"a": 1.0 }`, "{\"a\": 1.0 }\n"},
		{JSONL, "a", "{\n \"a\": 1\n}\n", "{\"a\":1}\n"},
		{JSONL, "subject:", "hello", ""},
		{Text, "subject:", "hello\r\n", "hello\n"},
		{Text, "subject:", "two\nlines", ""},
		{Text, "a", `{"a":`, ""},
		{Text, "a", `{"a":1}`, "{\"a\":1}\n"},
	} {
		got, err := encode(newEncoder(must(New(Config{Format: c.format})), c.field), nil, c.body)
		if string(got) != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestRowsTakeNoAllocation(t *testing.T) {
	for _, c := range []Config{{}, {Format: CSV}, {Format: Parquet}} {
		if c.Format != "" {
			c.Columns = "n:int,f:float,d:decimal(9,2),s,t:timestamp,b:bool"
		}
		e := newEncoder(must(New(c)))
		m := &record.Message{Data: []byte(`{"n":1,"f":2.5,"d":"3.10","s":"\u00e9","t":"2026-01-02T03:04:05Z","b":true,"x":[]}`)}
		r := record.Record{Msg: m, Data: m.Data}
		var row []byte
		allocations := testing.AllocsPerRun(50, func() {
			if err := e.program.Read(&r); err != nil {
				t.Fatal(err)
			}
			row = must(e.Append(row[:0]))
		})
		if allocations > 0 {
			t.Errorf("%+v: %v allocations a record", c, allocations)
		}
	}
}

func TestBadConfig(t *testing.T) {
	for want, c := range map[string]Config{
		"unknown format":      {Format: "avro"},
		"unknown compression": {Compression: "lz4"},
		"needs --format":      {Columns: "a"},
		"unknown type":        {Format: CSV, Columns: "a:day"},
		"needs a name":        {Format: CSV, Columns: "a,,b"},
		"one column":          {Format: CSV, Columns: "a,A"},
		"leave it out":        {Format: CSV, Columns: "_extra:int"},
		"1 to 38":             {Format: CSV, Columns: "a:decimal(39,2)"},
		"first token":         {Format: CSV, Columns: "subject:x:int"},
	} {
		if _, err := New(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", c, err, want)
		}
	}
}

func TestNamesKeepTheEscapesOfVersion1(t *testing.T) {
	got := fileOf(t, must(New(Config{Format: CSV, Columns: "a:int"})), `{"a":1,"b\n\t\"\\":2}`)
	if want := "a,_extra\n" + `1,"{""b\u000a\u0009\""\\"":2}"` + "\n"; string(got) != want {
		t.Errorf("got %s", got)
	}
	if got := (Column{Name: "b\n", Type: Int}).String(); got != `"b\u000a":int` {
		t.Errorf("got %s", got)
	}
}
