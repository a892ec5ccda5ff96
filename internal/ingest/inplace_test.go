package ingest_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/ingest"
	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/controltest"
)

// largeFile has long stretches of plain lines, between each two of which stands one of the oddities.
func largeFile(start string, oddities ...string) string {
	const size = 17 << 20
	text := []byte(start)
	for i := 0; len(text) < size; i++ {
		if text = fmt.Appendf(text, `{"k":%d,"in":{"city":"Köln"},"pad":"%0900d"}`+"\n", i, i); i%1500 == 1499 && len(oddities) > 0 {
			text, oddities = append(text, oddities[0]...), oddities[1:]
		}
	}
	return string(text)
}

func publishInPlace(t *testing.T, name string) *control.Pipeline {
	t.Helper()
	p, in := controltest.New(t, keyed("", false)), open(t, ingest.Options{}, name)
	if p.Lend(in); !in.WorthReadingInPlace() {
		t.Fatal("the file is not read in place")
	}
	in.ReadInPlace()
	if _, err := in.Publish(t.Context(), p, nil); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAFileReadInPlaceGivesTheRecordsThatItHolds(t *testing.T) {
	odd := largeFile("\ufeff", "\n", "{\"k\":1}\r\n", `{"k":1}{"k":2}`+"\n", "{\n \"k\": 3\n}\n", "{\"k\":\"\xff\"}\n", "\ufeff{\"k\":4}\n", "broken\n")
	for name, text := range map[string]string{"odd.jsonl": odd + `{"k":"last"}`, "zeros.log": "\x00\x00\x00\x00" + largeFile(strings.Repeat("text\n", 99_999))} {
		write(t, name, text)
		r, err := input.NewReader(strings.NewReader(text), name, input.Options{})
		if err != nil {
			t.Fatal(err)
		}
		p := publishInPlace(t, name)
		for _, got := range source(t, p) {
			if want, err := r.Next(); err != nil || got.Data != string(want.Data) || got.Line != want.Line || got.Rejected != (want.Rejected != "") {
				t.Fatalf("%s: got line %d, %.40q; want line %d, %.40q; error %v", name, got.Line, got.Data, want.Line, want.Data, err)
			}
		}
		if rest, err := r.Next(); !errors.Is(err, io.EOF) {
			t.Errorf("%s: line %d is missing; error %v", name, rest.Line, err)
		}
		if info, err := p.In().Info(t.Context()); err != nil || info.State.Bytes > uint64(len(text)/200) {
			t.Errorf("%s: the stream has %+v, %v; want only places in the file", name, info.State, err)
		}
	}
}

func TestAFileThatChangesUnderItsReaderIsRefusedUntilItIsBack(t *testing.T) {
	text := largeFile("")
	write(t, "a.jsonl", text)
	p := publishInPlace(t, "a.jsonl")
	want := source(t, p)
	for says, harm := range map[string]func() error{
		"have changed": func() error {
			return os.WriteFile("a.jsonl", []byte(strings.Replace(text, "Köln", "Bönn", 1)), 0o600)
		},
		"cut short":    func() error { return os.Truncate("a.jsonl", 1000) },
		"no such file": func() error { return os.Remove("a.jsonl") },
	} {
		if err := harm(); err != nil {
			t.Fatal(err)
		}
		reader := p.Source.Read(t.Context(), 1, 1)
		_, err := reader.Next(t.Context())
		reader.Close()
		if _, mistake := errors.AsType[*spec.Error](err); !mistake || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want a mistake that says %q", err, says)
		}
		if err := os.WriteFile("a.jsonl", []byte(text+"{}\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(source(t, p), want) {
		t.Error("the file is back, and gives other records")
	}
	if n, exact, err := p.Source.Count(t.Context(), 0); n != int64(len(want)) || !exact || err != nil {
		t.Errorf("counted %d, %v, %v; want %d", n, exact, err, len(want))
	}
}

func TestBytesThatChangeBeforeTheyArePublishedNeverReachTheStream(t *testing.T) {
	text := largeFile("")
	write(t, "a.jsonl", text)
	want := source(t, publishInPlace(t, "a.jsonl"))
	for _, inPlace := range []bool{false, true} {
		p, in := controltest.New(t, keyed("", false)), open(t, ingest.Options{}, "a.jsonl")
		if p.Lend(in); inPlace {
			in.ReadInPlace()
		}
		if err := os.WriteFile("a.jsonl", []byte(strings.Replace(text, `"k":5000,`, `"k":7777,`, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := in.Publish(t.Context(), p, nil); err == nil || !strings.Contains(err.Error(), "changed") {
			t.Fatalf("got %v, want to hear that the file changed", err)
		}
		if err := os.WriteFile("a.jsonl", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := in.Publish(t.Context(), p, nil); err != nil {
			t.Fatal(err)
		}
		if got := source(t, p); len(got) != len(want) || got[5000].Data != want[5000].Data {
			t.Errorf("in place %t: the file is back, and the stream has other records", inPlace)
		}
	}
}
