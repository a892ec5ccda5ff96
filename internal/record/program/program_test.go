package program

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/partition"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func message(body string, headers ...string) *record.Message {
	m := &record.Message{Seq: 9, Subject: "in.eu", Time: time.Unix(60, 0), Data: []byte(body), Header: map[string][]string{}}
	for pair := range slices.Chunk(headers, 2) {
		m.Header[pair[0]] = []string{pair[1]}
	}
	return m
}

// outcome is what a files stage would write of a record, or why it would not.
func outcome(p *Program, r *record.Record) string {
	if r.Skipped != 0 {
		return map[record.Skip]string{record.Filtered: "filtered", record.Empty: "empty"}[r.Skipped]
	} else if err := p.Read(r); err != nil {
		return "dead: " + err.Error()
	} else if line := p.Fields().Line(); line != nil {
		return "text: " + string(line)
	}
	return string(p.Fields().JSON())
}

// run returns the outcomes of a message. It fails unless each record's source, shaped afresh as
// a replay would, gives that outcome and no other.
func run(t *testing.T, c Config, m *record.Message) (outcomes []string) {
	t.Helper()
	if !c.Lines {
		c.Fields = []string{"a", "b", "n", "u.n", "ce:id", "header:ce-specversion"}
	}
	fields := func(p *Program) (values []string) {
		for i := range c.Fields {
			values = append(values, string(p.Fields().Value(i).Raw))
		}
		return values
	}
	p, again := must(Compile(c)), must(Compile(c))
	for r := range p.Records(m) {
		got := outcome(p, r)
		if outcomes = append(outcomes, got); r.Skipped == record.Empty {
			continue
		}
		if afresh := outcome(again, new(*r)); afresh != got || r.Skipped == 0 && !cmp.Equal(fields(p), fields(again)) {
			t.Errorf("%.200s has the fields %q, but scanned afresh it is %.200s with %q", got, fields(p), afresh, fields(again))
		}
		source := r.Source()
		var replayed []string
		for r := range again.Shape(&source) {
			replayed = append(replayed, outcome(again, r))
		}
		if len(replayed) != 1 || replayed[0] != got {
			t.Errorf("%.200s came of %.200s, which gives %.200q", got, source.Data, replayed)
		}
	}
	return outcomes
}

func steps(s Shaping) Config    { return Config{Shaping: s} }
func set(sets ...string) Config { return steps(Shaping{Set: sets}) }

func TestShaping(t *testing.T) {
	const event = `{"specversion":"1.0","id":"e","data":{"id":1,"email":"a@b"}}`
	binary := []string{"ce-specversion", "1.0", "ce-id", "e"}
	text := []string{"Content-Type", "text/plain"}
	for name, c := range map[string]struct {
		config Config
		m      *record.Message
		want   []string
	}{
		"no step keeps the bytes": {Config{}, message(`{ "a" : 1.50 }`), []string{`{ "a" : 1.50 }`}},
		"nor does where":          {steps(Shaping{Where: "a > 1"}), message(`{ "a" : 1.50 }{"a":1}{"a":"x"}`), []string{`{ "a" : 1.50 }`, "filtered", "dead: --where: field `a`: \"x\" is not a number"}},
		"an empty body":           {Config{}, message("", "KV-Operation", "DEL"), []string{"empty"}},
		"an empty array":          {set("a=1"), message(" [] "), []string{"empty"}},
		"an end marker":           {steps(Shaping{Raw: true}), &record.Message{Header: record.EndHeader("f")}, nil},
		"not JSON":                {steps(Shaping{Explode: "a"}), message(`[1]`), []string{"dead: the record is an array, not a JSON object"}},

		"unwrap": {steps(Shaping{Unwrap: "R"}), message(`{"R":[{"a":1}, 2,{"a":3}],"x":0}{"R":{"a":4}}{"R":[]}{}`), []string{
			`{"a":1}`, "dead: --unwrap: an element of `R` is a number, not an object", `{"a":3}`, `{"a":4}`, "filtered", "dead: --unwrap: field `R` is missing"}},
		"explode": {steps(Shaping{Explode: "o.l", Where: "o.l != 2"}), message("{\"o\":{\"l\":[1,2,\n[3]]},\"z\":0}{\"o\":{\"l\":[]}}{}{\"o\":{\"l\":5}}"), []string{
			`{"o":{"l":1},"z":0}`, "filtered", `{"o":{"l":[3]},"z":0}`, "filtered", "filtered", "dead: --explode: field `o.l` is a number, not an array"}},
		"both": {steps(Shaping{Unwrap: "R", Explode: "l", Set: []string{"n=l*2"}}), message(`{"R":[{"l":[1,"x"]},{},{"l":[3]}]}{"R":{"l":[4,5]}}`), []string{
			`{"l":1,"n":2}`, "dead: --set `n`: field `l`: \"x\" is not a number", "filtered", `{"l":3,"n":6}`, `{"l":4,"n":8}`, `{"l":5,"n":10}`}},

		"set sees the earlier": {set("b=a+1", "a=b*10", "c=a+b", "c=c+1"), message(`{"a":1 }`), []string{`{"a":20,"b":2,"c":23}`}},
		"set adds": {set("b=a+1", `u={"n":a}`), message(`{"a":1}{}{"a":2 }{"b":0,"a":3}`), []string{
			`{"a":1,"b":2,"u":{"n":1}}`, `{"b":null,"u":{"n":null}}`, `{"a":2,"b":3,"u":{"n":2}}`, `{"b":4,"a":3,"u":{"n":3}}`}},
		"set makes an event":   {set(`specversion="1"`), message(`{"data_base64":"eyJhIjoxfQ=="}`), []string{`{"data_base64":"eyJhIjoxfQ==","specversion":"1"}`}},
		"set nests":            {set("u.n=1", "v.w.x=2", "v.y=3", "z.q=4", "l.0=5", "k=6"), message(`{"u":{},"z":null,"l":[0,0]}`), []string{`{"u":{"n":1},"z":{"q":4},"l":[5,0],"v":{"w":{"x":2},"y":3},"k":6}`}},
		"set leaves no twin":   {set("u.e=0"), message(`{"u.e":1,"u":{"e":2,"\u0065":3}}`), []string{`{"u.e":0,"u":{"e":0,"e":0}}`}},
		"set in an array":      {set("l.e=0"), message(`{"l":[{"e":1}]}`), []string{"dead: --set `l.e`: field `l` is an array, not an object"}},
		"set from the message": {set(`s=field("message:sequence")`), message(`{}`), []string{`{"s":9}`}},

		"select":            {Config{Select: []string{"z", "u.b", "no", "l.k", "n.x"}}, message(`{"u":{"a":1,"b":2},"l":[{"k":1,"j":2},3],"n":4,"z":null}`), []string{`{"z":null,"u":{"b":2},"l":[{"k":1}]}`}},
		"drop":              {Config{Drop: []string{"e", "l.e", "m.0", "u.e"}}, message(`{"e":1,"l":[{"e":1,"k":2},[{"e":3}]],"m":[1,2],"u.e":1,"u":{"e":2},"\u0065":3}`), []string{`{"l":[{"k":2},[{}]],"m":[2],"u":{}}`}},
		"select, then drop": {Config{Select: []string{"u"}, Drop: []string{"u.a"}}, message(`{"u":{"a":1,"b":2},"c":3}`), []string{`{"u":{"b":2}}`}},

		"set in an event":      {set("email=len(email)", "n=email"), message(event), []string{`{"specversion":"1.0","id":"e","data":{"id":1,"email":3},"n":3}`}},
		"select from an event": {Config{Select: []string{"email", "id", "data.id"}}, message(event), []string{`{"email":"a@b","id":"e","data":{"id":1}}`}},
		"drop from base64":     {Config{Drop: []string{"e", "id"}}, message(`{"specversion":"1.0","id":"e","data_base64":"eyJlIjoxLCJpZCI6Mn0="}`), []string{`{"specversion":"1.0","data":{"id":2}}`}},
		"a binary event":       {steps(Shaping{Explode: "l"}), message(`{"l":[1,2]}`, binary...), []string{`{"id":"e","specversion":"1.0","data":{"l":1}}`, `{"id":"e","specversion":"1.0","data":{"l":2}}`}},

		"fields from text":  {set(`n=number(capture(line, "\\d+"))`), message("a 12\n", text...), []string{`{"line":"a 12","n":12}`}},
		"a line stays text": {set(`line=upper(line)`), message("a\"b\n", text...), []string{`text: A"B`}},
		"a body as a line":  {Config{Shaping: Shaping{Where: `line contains "x"`}, Lines: true}, message("x y"), []string{"text: x y"}},

		"raw": {steps(Shaping{Raw: true}), message("\x00\xff", "B", "caf\xe9", "A", "1"), []string{
			`{"subject":"in.eu","sequence":9,"time":"1970-01-01T00:01:00Z","headers":{"A":"1","B":"café"},"data_base64":"AP8="}`}},
		"raw and empty": {Config{Shaping: Shaping{Raw: true}, Select: []string{"data_base64"}}, message("", binary...), []string{`{"data_base64":""}`}},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(c.want, run(t, c.config, c.m)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestTheKeySeesWhatIsNotWritten(t *testing.T) {
	scheme := partition.Scheme{Partitioner: partition.Flink, KeyType: partition.String, Groups: 128}
	p := must(Compile(Config{Shaping: Shaping{Explode: "k"}, Drop: []string{"k"}, Key: "k", Scheme: scheme, Fields: []string{"k"}}))
	m := message(`{"k":["a","b"]}`)
	var keys []string
	for r := range p.Records(m) {
		key, _, err := p.Key(r)
		if keys = append(keys, fmt.Sprint(r.Element, string(key))); err != nil || !p.Fields().Value(0).Absent() {
			t.Fatalf("%v, %s", err, p.Fields().JSON())
		}
	}
	if _, split, err := p.Group(&record.Record{Msg: m, Data: m.Data}); !split || err != nil || !cmp.Equal(keys, []string{"1a", "2b"}) {
		t.Fatal(split, err, keys)
	}
}

func TestOldPathsNameMembers(t *testing.T) {
	m := message(`{"message:sequence":5}`)
	for old, want := range map[bool]string{true: "5", false: "9"} {
		p := must(Compile(Config{Shaping: Shaping{OldPaths: old}, Fields: []string{"message:sequence"}}))
		if err := p.Read(&record.Record{Msg: m, Data: m.Data}); err != nil || string(p.Fields().Value(0).Raw) != want {
			t.Errorf("old %v: %s, %v", old, p.Fields().Value(0).Raw, err)
		}
	}
}

func TestCompressedBodies(t *testing.T) {
	stream := func(open func(io.Writer) io.WriteCloser) func([]byte) []byte {
		return func(data []byte) []byte {
			var out bytes.Buffer
			w := open(&out)
			must(w.Write(data))
			must(0, w.Close())
			return out.Bytes()
		}
	}
	bomb := make([]byte, maxExpandedBytes+1)
	for name, compress := range map[string]func([]byte) []byte{
		"GZip": stream(func(w io.Writer) io.WriteCloser { return must(gzip.NewWriterLevel(w, gzip.BestSpeed)) }),
		"zstd": stream(func(w io.Writer) io.WriteCloser {
			return must(zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest)))
		}),
		"s2":      stream(func(w io.Writer) io.WriteCloser { return s2.NewWriter(w) }),
		"snappy":  func(data []byte) []byte { return s2.EncodeSnappy(nil, data) },
		" snappy": stream(func(w io.Writer) io.WriteCloser { return s2.NewWriter(w, s2.WriterSnappyCompat()) }),
	} {
		body := string(compress([]byte("{\"a\":1}\n{\"a\":2}\n")))
		outcomes := func(c Config, body string) string {
			return strings.Join(run(t, c, message(body, "content-encoding", name)), "|")
		}
		if got := outcomes(Config{}, body); got != `{"a":1}|{"a":2}` {
			t.Errorf("%s gave %s", name, got)
		}
		for want, got := range map[string]string{
			"dead: ": outcomes(steps(Shaping{Verbatim: true}), body), "cannot be expanded": outcomes(Config{}, body[:len(body)-3]), "more than 64 MiB": outcomes(Config{}, string(compress(bomb))),
		} {
			if !strings.Contains(got, want) || strings.Contains(got, "|") {
				t.Errorf("%s gave %.200s, not %s", name, got, want)
			}
		}
	}
	if got := run(t, Config{}, message(`{}`, "Content-Encoding", "UTF-8")); !cmp.Equal(got, []string{`{}`}) {
		t.Errorf("a character set as the encoding gave %s", got)
	}
}

func TestFanOutIsBounded(t *testing.T) {
	list := func(n, around int) string {
		return `{"pad":"` + strings.Repeat("x", around) + `","l":[` + strings.Repeat("0,", n-1) + `0]}`
	}
	half := list(maxFanOut/2+2, 0)
	for body, want := range map[string][2]int{list(maxFanOut+2, 0): {0, 1}, list(2000, 100_000): {0, 1}, half + half: {maxFanOut/2 + 2, 1}} {
		var got [2]int
		for r := range must(Compile(steps(Shaping{Explode: "l"}))).Records(message(body)) {
			if r.Rejected == "" {
				got[0]++
			} else if strings.Contains(r.Rejected, "at most 500000 records and 128 MiB") && r.Element == 0 {
				got[1]++
			}
		}
		if got != want {
			t.Errorf("%d bytes gave %v records and letters, want %v", len(body), got, want)
		}
	}
}

// FuzzShaping holds that every message is accounted for, by records that a replay would make again.
func FuzzShaping(f *testing.F) {
	f.Add(`{"a":[{"b":[1,{"c":2}],"d":"x"},{"b":[]}]}`, "a", "b", "b.c=d", "d,b.c", "b.c")
	f.Add(`{"specversion":"1","data_base64":"eyJiIjpbMV19"}`, "", "b", "data.x=b", "", "b")
	f.Fuzz(func(t *testing.T, body, unwrap, explode, assignment, selected, dropped string) {
		list := func(text string) []string { return strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) }
		c := Config{Shaping: Shaping{Unwrap: unwrap, Explode: explode, Set: list(assignment)}, Select: list(selected), Drop: list(dropped)}
		if _, err := Compile(c); err != nil {
			return
		}
		valid := json.Valid([]byte(body))
		outcomes := run(t, c, message(body))
		if len(outcomes) == 0 || valid && slices.ContainsFunc(outcomes, func(o string) bool { return strings.HasPrefix(o, "dead: invalid JSON") }) {
			t.Fatalf("gave %q", outcomes)
		}
	})
}

// BenchmarkRecords reads one field of each record of a pack, with and without shaping.
func BenchmarkRecords(b *testing.B) {
	const records = 100
	line := `{"id":123456,"user":"user-0001234","kind":"card","fare":12.50,"tip":2.25,"at":"2026-12-25T10:00:00Z","geo":{"country":"FR"},"note":"` + strings.Repeat("x", 60) + "\"}\n"
	m := message(strings.Repeat(line, records), "Content-Type", record.ContentTypePack)
	for name, s := range map[string]Shaping{
		"plain":          {},
		"where-and-sets": {Where: `kind == "card" && fare > 1`, Set: []string{"total=(fare + tip) * 1.2", "who=upper(user)"}},
	} {
		b.Run(name, func(b *testing.B) {
			p := must(Compile(Config{Shaping: s, Fields: []string{"geo.country"}}))
			b.ReportAllocs()
			for b.Loop() {
				for r := range p.Records(m) {
					if err := p.Read(r); err != nil || r.Skipped != 0 {
						b.Fatal(err)
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*records), "ns/record")
		})
	}
}
