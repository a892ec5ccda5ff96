package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestSplit(t *testing.T) {
	for _, c := range []struct {
		name, contentType, body string
		want                    []string
	}{
		{"one object", "", `{"a":"}{"}`, []string{`{"a":"}{"}`}},
		{"blank", "", "\ufeff \r\n", nil},
		{"lines with no label", "", "{\"a\":1}\r\n{\"a\":2}\r\n", []string{`{"a":1}`, `{"a":2}`}},
		{"joined objects", "application/json", `{"a":{}}{}`, []string{`{"a":{}}`, `{}`}},
		{"joined objects, one broken", "", `{"a":1}{"a"}{}`, []string{`{"a":1}{"a"}{}`}},
		{"array", "", "[ {\"a\":1} ,\n{} , 3 ]", []string{`{"a":1}`, `{}`, `3`}},
		{"empty array", "", "[ ]", nil},
		{"array of numbers", "", "[1,2]", []string{"[1,2]"}},
		{"array cut short", "", `[{"a":1},{`, []string{`[{"a":1},{`}},
		{"UTF-16", "", "\xff\xfe{\x00\"\x00\xe9\x00\"\x00:\x001\x00}\x00\r\x00\n\x00", []string{`{"é":1}`}},
		{"UTF-16 pack", ContentTypePack, "\xfe\xff\x00{\x00}\x00\n\x00{\x00}", []string{`{}`, `{}`}},
		{"UTF-16 cut short", "", "\xff\xfe{\x00}", []string{"\xff\xfe{\x00}"}},
		{"pack", ContentTypePack, "\ufeff{}\r\n\r\n \nbad\n{}", []string{`{}`, `bad`, `{}`}},
		{"pack with a charset", "Application/X-NDJSON; charset=utf-8", "bad\n{}", []string{`bad`, `{}`}},
		{"pack that starts badly", ContentTypePack, "{\"a\":\n{}\n{}", []string{`{"a":`, `{}`, `{}`}},
		{"pretty pack", ContentTypePack, "{\n\"a\":1\n}\n{\n}", []string{"{\n\"a\":1\n}", "{\n}"}},
		{"pack with CR alone", ContentTypePack, "{}\r{\"a\":1}\r", []string{`{}`, `{"a":1}`}},
		{"array as a pack", ContentTypePack, "[\n{},\n{}\n]", []string{`{}`, `{}`}},
		{"text", "text/plain", "  one\r\n\ntwo ", []string{"text   one", "text two "}},
		{"JSON labelled text", "text/plain", `{"a":1}`, []string{`{"a":1}`}},
	} {
		m := &Message{Data: []byte(c.body)}
		if c.contentType != "" {
			m.Header = header("content-type", c.contentType)
		}
		var got []string
		for r := range Split(m) {
			if r.Text {
				got = append(got, "text "+string(r.Data))
			} else {
				got = append(got, string(r.Data))
			}
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s: %s", c.name, diff)
		}
	}
}

func TestPackKeepsEachRecordsPlace(t *testing.T) {
	type placed struct {
		Data string
		Line int
	}
	rapid.Check(t, func(t *rapid.T) {
		pack := Pack{Input: rapid.String().Draw(t, "input"), Text: rapid.Bool().Draw(t, "text")}
		pack.Add([]byte("before the reset"), 99)
		pack.Reset()
		var want, got []placed
		for range rapid.IntRange(0, 12).Draw(t, "adds") {
			first := rapid.IntRange(1, 6).Draw(t, "line")
			lines := rapid.SliceOfN(rapid.SampledFrom([]string{"{}", "x", " "}), 1, 4).Draw(t, "lines")
			for i, line := range lines {
				pack.Add([]byte(line+rapid.SampledFrom([]string{"", "\r"}).Draw(t, "ending")), first+i)
				if line != " " {
					want = append(want, placed{line, first + i})
				}
			}
		}
		for r := range Split(&Message{Header: pack.Header(), Data: pack.Bytes()}) {
			file, line := r.Place()
			if file != pack.Input || r.Text != pack.Text {
				t.Fatalf("got file %q and text %t from %+v", file, r.Text, pack)
			}
			got = append(got, placed{string(r.Data), line})
		}
		if diff := cmp.Diff(want, got); diff != "" || pack.Len() != len(want) {
			t.Fatalf("Len = %d: %s", pack.Len(), diff)
		}
	})
}

func TestPackHeadersStayBounded(t *testing.T) {
	pack := Pack{Styles: map[string]Style{}}
	for i := range 50_000 {
		pack.Add([]byte(`{"z":"1.234"}`), 1+i*3+i%2)
		pack.Styles[fmt.Sprint("column ", i)] = DecimalPoint
	}
	pack.Styles["z"] = DecimalComma
	m := &Message{Header: pack.Header(), Data: pack.Bytes()}
	if size := len(fmt.Sprint(m.Header)); size > maxPackLinesBytes+maxPackStylesBytes+1024 || !pack.Full(1<<30) {
		t.Errorf("the headers have %d bytes, and Full = %t", size, pack.Full(1<<30))
	}
	records := slices.Collect(Split(m))
	_, second := records[1].Place()
	_, last := records[len(records)-1].Place()
	if second != 5 || last != 0 {
		t.Errorf("lines %d and %d, want 5 and unknown", second, last)
	}
	s := newScanner(t, "z")
	if err := s.Scan(&records[0]); err != nil {
		t.Fatal(err)
	}
	_, err := s.Number(0)
	wantError(t, err, "decimal point or a decimal comma")
}

func TestEndMarkerHoldsNoRecord(t *testing.T) {
	m := &Message{Header: EndHeader("a.jsonl")}
	if records := slices.Collect(Split(m)); len(records) != 0 || m.Check() != nil {
		t.Errorf("records %v, Check %v", records, m.Check())
	}
}

func TestNewerPackIsNotRead(t *testing.T) {
	m := &Message{Seq: 4, Subject: "millrace.p.input.id.hash.0", Header: header("Millrace-Pack", "json/2"), Data: []byte("{}\n{}\n")}
	wantError(t, m.Check(), `message 4 is a pack in the unknown format "json/2"`)
	if records := slices.Collect(Split(m)); len(records) != 1 || records[0].Rejected == "" {
		t.Errorf("got %+v, want one rejected record", records)
	}
}

func TestAClientsPackHeaderCostsOnlyItsOwnMessage(t *testing.T) {
	for _, kind := range []string{"json/2", "end/1"} {
		m := &Message{Subject: "millrace.p.in.input", Header: header("Millrace-Pack", kind), Data: []byte("{}")}
		if records := slices.Collect(Split(m)); m.Check() != nil || len(records) != 1 || records[0].Rejected == "" {
			t.Errorf("%s gave %v and %+v, want one rejected record", kind, m.Check(), records)
		}
	}
}

// FuzzSplit checks that no message loses a byte other than space and the
// punctuation between records, whatever its headers say.
func FuzzSplit(f *testing.F) {
	for _, body := range []string{"{}\r\n\n{\"a\":\"1,5\"}\nx", `[{"a":1},{}]`, `{} {}`, "{\n}\n{", "\xff\xfe{\x00}\x00", `{"specversion":"1.0","data_base64":"eyJhIjoxfQ=="}`} {
		f.Add([]byte(body), "Millrace-Pack", "json/1", "3,1x9", "a=comma")
		f.Add([]byte(body), "content-type", ContentTypePack, "x", "%")
		f.Add([]byte(body), "content-type", "text/plain", "-1x-1", "=point")
		f.Add([]byte(body), "ce-specversion", "%31", "", "")
	}
	content := func(b []byte) []byte {
		return bytes.Map(func(r rune) rune {
			if strings.ContainsRune(" \t\r\n[],\ufeff", r) {
				return -1
			}
			return r
		}, bytes.ToValidUTF8(b, []byte(string(unicode.ReplacementChar))))
	}
	f.Fuzz(func(t *testing.T, body []byte, name, value, lines, numbers string) {
		m := &Message{Header: header(name, value, headerLines, lines, headerNumbers, numbers), Data: body}
		s := newScanner(t, "a", "ce:id")
		var kept []byte
		last := -1
		for r := range Split(m) {
			if _, line := r.Place(); r.Index <= last || line < 0 {
				t.Fatalf("index %d after %d, line %d", r.Index, last, line)
			}
			kept, last = append(append(kept, r.Data...), '\n'), r.Index
			if s.Scan(&r) != nil {
				continue
			}
			if line := s.JSON(); !json.Valid(line) || bytes.ContainsAny(line, "\r\n") {
				t.Fatalf("JSON of %q = %q", r.Data, line)
			}
			if number, err := s.Number(0); err == nil && number != nil && !json.Valid(number) {
				t.Fatalf("the number in %q is %q", r.Data, number)
			}
		}
		if !isUTF16(body) && !bytes.Equal(content(kept), content(body)) {
			t.Fatalf("%q became %q", body, kept)
		}
	})
}
