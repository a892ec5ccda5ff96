package input_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/ingest/input"
)

func cells(t rapid.TB, rec input.Record) map[string]string {
	var row map[string]string
	if err := json.Unmarshal(rec.Data, &row); err != nil || !utf8.Valid(rec.Data) {
		t.Fatalf("row %q is not an object of strings: %v", rec.Data, err)
	}
	return row
}

func TestCSV(t *testing.T) {
	const ab = `{"a":"1","b":"2"}`
	examples := []example{
		{name: "header alone", text: "a,b\n"},
		{name: "pipe", text: "a|b\n1|2", want: list("2 " + ab)},
		{name: "decimal commas", text: "a;b\n1,5;2,5\n3,5;4,5\n", want: list(`2 {"a":"1,5","b":"2,5"}`, `3 {"a":"3,5","b":"4,5"}`)},
		{name: "one column", text: "a\nx\ny\n", want: list(`2 {"a":"x"}`, `3 {"a":"y"}`)},
		{name: "one column of decimal commas", text: "a\n1,5\n2\n3,5\n", want: list(`2 {"a":"1,5"}`, `3 {"a":"2"}`, `4 {"a":"3,5"}`)},
		{name: "one column of prose", text: "a\nwell, yes\nno\n", want: list(`2 {"a":"well, yes"}`, `3 {"a":"no"}`)},
		{name: "no header, and a word among values", text: "n/a,1,2\n3,4,5\n", refusal: "--header"},
		{name: "two delimiters fit", text: "a;b,c\nx;y,z\n", refusal: "--delimiter"},
		{name: "two delimiters fit, told", opt: input.Options{Delimiter: ";"}, text: "a;b,c\nx;y,z\n", want: list(`2 {"a":"x","b,c":"y,z"}`)},
		{name: "two delimiters fit, one more often", text: "Name, first;Sum, EUR\nKurz, Bo;2,5\n", refusal: "--delimiter"},
		{name: "comment as wide as the table", text: "# made by x, v2\na,b\nx,y\n", want: list(`3 {"a":"x","b":"y"}`)},
		{name: "title as wide as the table, with no gap", text: "Sales, March\na,b\n1,2\n", refusal: "line 1 or line 2"},
		{name: "header behind a comment sign", text: "# a, b\n1,2\n", want: list(`2 {"# a":"1","b":"2"}`)},
		{name: "quoted sep", text: "\"sep=:\"\r\na:b\r\n1:2\r\n", want: list("3 " + ab)},
		{name: "title", text: "\nSales\n\na,b\n1,2\n", want: list("5 " + ab)},
		{name: "title with a comma", text: "Sales, 2026\na;b\n1;2\n", want: list("3 " + ab)},
		{name: "title as wide as the table", text: "Sales, March\n\na,b\n1,2\n", want: list("4 " + ab)},
		{name: "title of two cells", text: "Made,2026-01-01\na,b,c\n1,2,3\n", want: list(`3 {"a":"1","b":"2","c":"3"}`)},
		{name: "many titles of two cells", text: "Account;12\nFrom;Ann\nTo;Bob\n\na;b;c\n1;2;3\n", want: list(`6 {"a":"1","b":"2","c":"3"}`)},
		{name: "a sentence above words", text: "Made today, by Ann\na,b,c\nx,y,z\n", want: list(`3 {"a":"x","b":"y","c":"z"}`)},
		{name: "comments", text: "# one, two, three\na,b\n1,2\n", want: list("3 " + ab)},
		{name: "title or short header", text: "a,b\nx,y,z\nu,v,w\n", refusal: "--header"},
		{name: "header line told", opt: input.Options{Header: "2"}, text: "x,y\na,b\n1,2\n", want: list("3 " + ab)},
		{name: "header line beyond the end", opt: input.Options{Header: "9"}, text: "a,b\n", refusal: "--header"},
		{name: "no header", text: "ann,1\nbob,2\n", refusal: "--header none"},
		{name: "no header, told", opt: input.Options{Header: "none"}, text: "1,2\n", want: list(`1 {"column_1":"1","column_2":"2"}`)},
		{name: "names told", opt: input.Options{Header: "a, b"}, text: "1;2\n", want: list("1 " + ab)},
		{name: "years as names", text: "land,2019,2020\nFR,1,2\n", want: list(`2 {"land":"FR","2019":"1","2020":"2"}`)},
		{name: "repeated and empty names", text: "a,,a,a_2\n1,2,3,4\n", want: list(`2 {"a":"1","column_2":"2","a_3":"3","a_2":"4"}`)},
		{name: "empty name above words", text: "a,,c\nx,y,z\nu,v,1\nu,v,2\n",
			want: list(`2 {"a":"x","column_2":"y","c":"z"}`, `3 {"a":"u","column_2":"v","c":"1"}`, `4 {"a":"u","column_2":"v","c":"2"}`)},
		{name: "index column", text: ",b\n0,x\n", want: list(`2 {"column_1":"0","b":"x"}`)},
		{name: "trailing delimiters", text: "a,b,\n1,2,\n1,2,,\n", want: list("2 "+ab, "3 "+ab)},
		{name: "trailing delimiters in the rows", text: "a,b\nx,y,\nu,v,\n", want: list(`2 {"a":"x","b":"y"}`, `3 {"a":"u","b":"v"}`)},
		{name: "ragged", text: "a,b\n1\n1,2,3\n1,2\n", want: list(`2 {"a":"1","b":null}`, "3! 1,2,3", "4 "+ab)},
		{name: "spaces after every comma", text: "a, b\n1, 2\n1, \"2\"\n", want: list("2 "+ab, "3 "+ab)},
		{name: "spaces in a cell", text: "a,b\n 1, 2 \n", want: list(`2 {"a":" 1","b":" 2 "}`)},
		{name: "quote inside a cell", text: "a,b\n5\" pipe,\\\x01\n", want: list(`2 {"a":"5\" pipe","b":"\\\u0001"}`)},
		{name: "quote never closed", text: "a,b\n1,\"2\n1,2\n1,\"2\"\n1,\"2\n1,2", want: list(`2! 1,"2`, "3 "+ab, "4 "+ab, `5! 1,"2`, "6 "+ab)},
		{name: "unquoted TSV", text: "a\tb\n\"x\" y\t2\n\"z\t2\n", want: list(`2 {"a":"\"x\" y","b":"2"}`, `3 {"a":"\"z","b":"2"}`)},
		{name: "joined files", text: "a,b\n1,2\n\xef\xbb\xbfa,b\n1,2\n", want: list("2 "+ab, "3! a,b", "4 "+ab)},
		{name: "comments and no header", opt: input.Options{Header: "a,b"}, text: "#Version: 1.0\n#Fields: a b\n1\t2\n#Version: 1.0\n#f00\t2\n",
			want: list("3 "+ab, "4! #Version: 1.0", `5 {"a":"#f00","b":"2"}`)},
		{name: "a short row that is no comment", text: "a,b\n1,2\n#1\n", want: list("2 "+ab, `3 {"a":"#1","b":null}`)},
		{name: "a database's rule and count", text: "a,b\n---,--\n1,2\n\n(1 rows affected)\n", want: list("2! ---,--", "3 "+ab, "5! (1 rows affected)")},
		{name: "spaces, but none before a quote", text: "a, b\n1, 2\n1,\"2\"\n", want: list("2 "+ab, "3 "+ab)},
		{name: "fenced", text: "```csv\na,b\n1,2\n```\n", want: list("3 "+ab, "4! ```")},
		{name: "too many columns", text: strings.Repeat("a,", 20000) + "\n", refusal: "limit"},
	}
	for i := range examples {
		examples[i].file = "a.CSV"
	}
	runExamples(t, examples)
}

func TestRowsOfUnitsAndTotalsAreNamed(t *testing.T) {
	for text, want := range map[string][2]int{
		"name,weight\n,kg\na,1\nb,2\nTOTAL:,3\n\n": {2, 5},
		"name,weight\nTotal,n/a\na,1\nb,2\n":       {0, 0},
	} {
		if _, info, err := read(strings.NewReader(text), "a.csv", input.Options{}); err != nil || [2]int{info.Units, info.Total} != want {
			t.Errorf("%q: got lines %d and %d, %v; want %v", text, info.Units, info.Total, err, want)
		}
	}
}

func TestWhatEncodingCSVWritesIsReadBack(t *testing.T) {
	cell := rapid.StringOf(rapid.RuneFrom([]rune("a1é ,;|\t\"\n\\")))
	rapid.Check(t, func(t *rapid.T) {
		var text bytes.Buffer
		w := csv.NewWriter(&text)
		w.Comma, w.UseCRLF = rapid.SampledFrom([]rune(",;|\t")).Draw(t, "delimiter"), rapid.Bool().Draw(t, "crlf")
		_ = w.Write(list("id", "x", "y"))
		var want, got []map[string]string
		for range rapid.IntRange(0, 9).Draw(t, "rows") {
			x, y := cell.Draw(t, "x"), cell.Draw(t, "y")
			_ = w.Write(list("7", x, y))
			want = append(want, map[string]string{"id": "7", "x": x, "y": y})
		}
		w.Flush()
		records, _, err := read(&text, "a.csv", input.Options{})
		if err != nil {
			t.Fatal(err)
		}
		for _, rec := range records {
			got = append(got, cells(t, rec))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("rows (-want +got):\n%s", diff)
		}
	})
}
