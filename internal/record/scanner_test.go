package record

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
)

func header(pairs ...string) map[string][]string {
	h := map[string][]string{}
	for pair := range slices.Chunk(pairs, 2) {
		h[pair[0]] = append(h[pair[0]], pair[1])
	}
	return h
}

func newScanner(t testing.TB, paths ...string) *Scanner {
	t.Helper()
	s, err := NewScanner(paths...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// scanned returns a scanner that has read the message's only record.
func scanned(t testing.TB, m *Message, paths ...string) *Scanner {
	t.Helper()
	records := slices.Collect(Split(m))
	if len(records) != 1 {
		t.Fatalf("%q has %d records, want 1", m.Data, len(records))
	}
	s := newScanner(t, paths...)
	if err := s.Scan(&records[0]); err != nil {
		t.Fatalf("scanning %q: %v", m.Data, err)
	}
	return s
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}

func TestFieldLookUp(t *testing.T) {
	for _, c := range []struct{ doc, path, want string }{
		{`{"a":1}`, "a", `1`},
		{`{"a":1}`, "A", ``},
		{`{"a":null}`, "a", `null`},
		{`{"b":{"a":1}}`, "a", ``},
		{`{"b":"\"a\":1"}`, "a", ``},
		{`{"a":{"b":{"c":[1, 2]}}}`, "a.b.c", `[1, 2]`},
		{`{"a":7}`, "a.b", ``},
		{`{"a":[{"b":1}]}`, "a.b", ``},
		{`{"a":[{"b":1},{"b":2}]}`, "a.1.b", `2`},
		{`{"a":{"1":true}}`, "a.1", `true`},
		{`{"a":[1]}`, "a.-1", ``},
		{`{"a.b":1}`, "a.b", `1`},
		{`{"a.b":1,"a":{"b":2}}`, "a.b", `1`},
		{`{"a":{"b":2},"a.b":1}`, "a.b", `1`},
		{`{"tags":{"k8s.pod.name":"web"}}`, "tags.k8s.pod.name", `"web"`},
		{`{"a":{"b":{"c":{"d":{"e":{"f":{"g":{"h":{"i":9}}}}}}}}}`, "a.b.c.d.e.f.g.h.i", `9`},
		{`{"No.":4}`, "No.", `4`},
		{`{"unit price":2.50}`, "unit price", `2.50`},
		{`{"caf\u00e9":1}`, "café", `1`},
		{`{"\ud83d\ude00":1}`, "😀", `1`},
		{`{"a":1,"a":2}`, "a", `2`},
		{`{"a":{"b":1},"a":{"c":2}}`, "a.b", ``},
		{`{"dc:title":"x"}`, "dc:title", `"x"`},
		{`{"header:x":1}`, "field:header:x", `1`},
		{`{"data":{"a":1}}`, "a", ``},
		{"\ufeff {\r\n\t\"a\" : 1\r\n}\r\n", "a", `1`},
	} {
		if got := scanned(t, &Message{Data: []byte(c.doc)}, c.path).Value(0); string(got.Raw) != c.want {
			t.Errorf("%s in %s = %s, want %s", c.path, c.doc, got.Raw, c.want)
		}
	}
}

func TestManyFields(t *testing.T) {
	var paths []string
	object := map[string]int{"": -1, "other": -1}
	for i := range 1000 {
		paths = append(paths, "column "+strconv.Itoa(i))
		object[paths[i]] = i
	}
	doc, err := json.Marshal(object)
	if err != nil {
		t.Fatal(err)
	}
	s := scanned(t, &Message{Data: doc}, paths...)
	for i, path := range paths {
		if got := s.Value(i).Raw; string(got) != strconv.Itoa(i) {
			t.Errorf("%s = %s", path, got)
		}
	}
}

func TestHeadersAndSubjectsAreFields(t *testing.T) {
	m := &Message{Subject: "orders.eu.new", Header: header("Tenant", `a"b`, "Latin", "\xe9"), Data: []byte(`{}`)}
	want := map[string]string{
		"subject:": "orders.eu.new", "subject:1": "orders", "subject:3": "new", "subject:4": "",
		"subject:-1": "new", "subject:-3": "orders", "subject:-4": "",
		"header:Tenant": `a"b`, "header:tenant": `a"b`, "header:Latin": "é", "header:Other": "", "ce:type": "",
	}
	for path, text := range want {
		v := scanned(t, m, path).Value(0)
		if string(v.Text(nil)) != text || (v.Kind == Missing) != (text == "") {
			t.Errorf("%s = %s %s, want %q", path, v.Kind, v.Raw, text)
		}
	}
}

func TestBadPaths(t *testing.T) {
	for _, path := range []string{"", "subject:0", "subject:x", "header:", "ce:", "field:"} {
		if _, err := NewScanner(path); err == nil {
			t.Errorf("the path %q was accepted", path)
		}
	}
}

func TestScanGivesTheReason(t *testing.T) {
	nested := func(n int) string { return strings.Repeat(`{"a":`, n) + "1" + strings.Repeat("}", n) }
	s := newScanner(t, "a", "subject:")
	for doc, reason := range map[string]string{
		`{"a":1`:               "ends too soon",
		`{"a":1,}`:             `unexpected "}" at byte 8`,
		`{"a":1} x`:            `"x" follows the value`,
		`{"a":NaN}`:            `unexpected "N"`,
		"{\"a\":\"caf\xe9\"}":  "not valid UTF-8, at byte 10",
		`42`:                   "is a number, not a JSON object",
		`[{"a":1}]`:            "is an array, not a JSON object",
		"\x1f\x8b\x08":         "compressed",
		"\xff\xfeh\x00":        "UTF-16",
		nested(maxNesting + 1): "nested more than 512 deep",
		`{"a":"` + strings.Repeat("x", MaxRecordBytes) + `"}`: "over the limit",
	} {
		wantError(t, s.Scan(&Record{Msg: &Message{Subject: "s"}, Data: []byte(doc)}), reason)
		if s.Value(0).Kind != Missing || s.Value(1).Kind != Missing {
			t.Errorf("%.20q left a field behind", doc)
		}
	}
	if err := s.Scan(&Record{Data: []byte(nested(maxNesting))}); err != nil {
		t.Errorf("nesting at the limit: %v", err)
	}
	wantError(t, s.Scan(&Record{Data: []byte("caf\xe9"), Text: true}), "not valid UTF-8")
}

func TestJSONIsOneLine(t *testing.T) {
	for doc, want := range map[string]string{
		`{"a": 1.0,  "b":"\u00e9"}`:                 `{"a": 1.0,  "b":"\u00e9"}`,
		"\ufeff{\"a\": 1}\r\n":                      `{"a": 1}`,
		"{\r\n  \"a b\": [ 1.0,\n \"\\\" \" ]\r\n}": `{"a b":[1.0,"\" "]}`,
	} {
		if got := scanned(t, &Message{Data: []byte(doc)}).JSON(); string(got) != want {
			t.Errorf("JSON of %q = %s, want %s", doc, got, want)
		}
	}
}

func TestTextHasOneField(t *testing.T) {
	const line = "GET \"/a\\b\"\t\x01 é"
	m := &Message{Header: header("Content-Type", "text/plain"), Data: []byte(line + "\r\n")}
	if got := scanned(t, m, "line").Value(0).Text(nil); string(got) != line {
		t.Errorf("line = %q, want %q", got, line)
	}
	const want = `{"line":"GET \"/a\\b\"\t\u0001 é"}`
	if got := scanned(t, m).JSON(); string(got) != want {
		t.Errorf("JSON = %s, want %s", got, want)
	}
}

const order = `{"id":"0b5c1f7e-91d2-4a6e","type":"order.placed","created_at":"2026-03-04T10:15:30.123Z","user":{"name":"user-48213","tier":3},"country":"FR","amount":129.95,"paid":true,"note":"leave it at the back door"}`

func TestHotPathDoesNotAllocate(t *testing.T) {
	var pack Pack
	for line := range 10 {
		pack.Add([]byte(order), line+1)
	}
	messages := []*Message{
		{Header: pack.Header(), Data: pack.Bytes(), Subject: "a.b"},
		{Data: []byte(order), Subject: "a.b"},
		{Header: header("Nats-Msg-Id", "1", "Content-Type", "application/json"), Data: []byte(order), Subject: "a.b"},
	}
	s := newScanner(t, "user.name", "amount", "created_at", "subject:2")
	times := newTimeParser(t, "", "")
	var current Record
	allocations := testing.AllocsPerRun(10, func() {
		for _, m := range messages {
			m.SplitInto(&current, func(r *Record) bool {
				scanErr := s.Scan(r)
				_, numberErr := s.Number(1)
				_, timeErr := times.Parse(s.Value(2))
				if scanErr != nil || numberErr != nil || timeErr != nil || s.Value(3).Absent() || len(s.JSON()) != len(order) {
					t.Fatal(scanErr, numberErr, timeErr)
				}
				return true
			})
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations, want none", allocations)
	}
}

func decode(t *testing.T, data []byte) (value any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%q is not JSON: %v", data, err)
	}
	return value
}

// lookUp is the rule for paths, written plainly over decoded JSON.
func lookUp(value any, path string) (any, bool) {
	child := func(name string) (any, bool) {
		switch parent := value.(type) {
		case map[string]any:
			member, ok := parent[name]
			return member, ok
		case []any:
			if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(parent) && strconv.Itoa(i) == name {
				return parent[i], true
			}
		}
		return nil, false
	}
	if found, ok := child(path); ok {
		return found, true
	}
	for i := len(path) - 1; i >= 0; i-- {
		if next, ok := child(path[:i]); ok && path[i] == '.' {
			if found, ok := lookUp(next, path[i+1:]); ok {
				return found, true
			}
		}
	}
	return nil, false
}

func FuzzScan(f *testing.F) {
	for _, doc := range []string{
		order, `{}`, `{"a":{"b":1},"a":{"b":[-0.5e+7,{"c":null}]},"a.b":false}`, "{\n\"a\" : [ ] , \"\":\"\" }",
		`{"\u0061":{"b":"\ud83d\ude00\ud800\u0041\/\b"}}`, `{"a":"1234567\"","b":"é12345678é"}`, `{"a":01}`, `{"a":"\x"}`,
		"{\"a\":\"12345678\x1f\"}", "{\"a\":\"\xed\xa0\x80\"}", `{"a":tru}`, `{"a":[1,]}`, `{"a":1.}`, `"a"`,
	} {
		f.Add([]byte(doc), "a.b")
		f.Add([]byte(doc), "a.b.1.c")
	}
	f.Fuzz(func(t *testing.T, data []byte, path string) {
		if path == "" || strings.Count(path, ".") > mixedDots || len(data) > 2*maxNesting {
			return
		}
		paths := []string{path, "a"}
		s := newScanner(t, "field:"+path, "a")
		// An earlier record must leave nothing behind.
		if err := s.Scan(&Record{Data: []byte("{\"a\":\n{\"b\":[0,{\"c\":1}]}}")}); err != nil {
			t.Fatal(err)
		}
		err := s.Scan(&Record{Data: data})
		doc := bytes.TrimPrefix(data, []byte("\ufeff"))
		valid := json.Valid(doc) && utf8.Valid(doc) && bytes.TrimSpace(doc)[0] == '{'
		if valid != (err == nil) {
			t.Fatalf("Scan(%q) = %v, but valid = %t", data, err, valid)
		}
		if !valid {
			return
		}
		object := decode(t, doc).(map[string]any)
		if line := s.JSON(); bytes.ContainsAny(line, "\r\n") || !cmp.Equal(decode(t, line), object) {
			t.Fatalf("JSON of %q = %q", data, line)
		}
		members := map[string]any{}
		for name, v := range Members(doc) {
			members[string(name)] = decode(t, v.Raw)
		}
		if diff := cmp.Diff(object, members); diff != "" {
			t.Fatalf("members of %q: %s", data, diff)
		}
		for i, path := range paths {
			want, found := lookUp(object, path)
			if _, isEvent := object["specversion"].(string); isEvent && !found {
				continue
			}
			v := s.Value(i)
			if found != (v.Kind != Missing) || found && !cmp.Equal(decode(t, v.Raw), want) {
				t.Fatalf("%q in %q = %q, want %v", path, data, v.Raw, want)
			}
			if text, ok := want.(string); ok && (string(v.Text(nil)) != text || decode(t, AppendString(nil, text)) != text) {
				t.Fatalf("text of %q = %q, want %q", v.Raw, v.Text(nil), text)
			}
		}
	})
}

// Every byte, at every place in a word, must stop the fast path or not as it
// stops encoding/json.
func TestEveryByteInAString(t *testing.T) {
	s := newScanner(t)
	for c := range 256 {
		for place := range 17 {
			doc := []byte(`{"k":"!#!#[][]nnnnnnnnn","padding":1}`)
			doc[len(`{"k":"`)+place] = byte(c)
			if err := s.Scan(&Record{Data: doc}); (err == nil) != (json.Valid(doc) && utf8.Valid(doc)) {
				t.Fatalf("Scan(%q) = %v", doc, err)
			}
		}
	}
}

func BenchmarkScan(b *testing.B) {
	var pack Pack
	for line := range 100 {
		pack.Add([]byte(order), line+1)
	}
	for name, m := range map[string]*Message{
		"pack":       {Header: pack.Header(), Data: pack.Bytes()},
		"single":     {Data: []byte(order)},
		"message-id": {Header: header("Nats-Msg-Id", "1"), Data: []byte(order)},
		"binary-event": {Data: []byte(order), Header: header("ce-specversion", "1.0", "ce-id", "1", "ce-source", "/shop",
			"ce-type", "order.placed", "ce-datacontenttype", "application/json")},
	} {
		b.Run(name, func(b *testing.B) {
			s := newScanner(b, "user.name", "amount")
			b.SetBytes(int64(len(m.Data)))
			b.ReportAllocs()
			for b.Loop() {
				for r := range Split(m) {
					if err := s.Scan(&r); err != nil || s.Value(0).Absent() || s.Value(1).Absent() {
						b.Fatal(err)
					}
				}
			}
		})
	}
}

// BenchmarkScanBesideLibraries finds the same two fields of a validated record in each way.
func BenchmarkScanBesideLibraries(b *testing.B) {
	type fields struct {
		User   struct{ Name string }
		Amount json.Number
	}
	doc, s := []byte(order), newScanner(b, "user.name", "amount")
	for name, find := range map[string]func() bool{
		"scanner": func() bool { return s.Scan(&Record{Data: doc}) == nil && !s.Value(0).Absent() && !s.Value(1).Absent() },
		"encoding-json": func() bool {
			var f fields
			return json.Unmarshal(doc, &f) == nil && f.User.Name != "" && f.Amount != ""
		},
		"gjson": func() bool {
			return gjson.ValidBytes(doc) && gjson.GetBytes(doc, "user.name").Exists() && gjson.GetBytes(doc, "amount").Exists()
		},
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(doc)))
			b.ReportAllocs()
			for b.Loop() {
				if !find() {
					b.Fatal("a field was not found")
				}
			}
		})
	}
}
