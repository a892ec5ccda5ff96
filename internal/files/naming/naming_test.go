package naming

import (
	"net/url"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/record"
)

func parse(t testing.TB, template string) *Destination {
	t.Helper()
	d, err := ParseDestination(template)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// wednesday is 2026-03-04T10:15:30Z, in a zone where it is already Thursday.
func wednesday() time.Time {
	return time.Date(2026, 3, 5, 0, 15, 30, 0, time.FixedZone("", 14*3600))
}

func folder(t testing.TB, template, doc string) (string, error) {
	t.Helper()
	d := parse(t, template)
	s, err := record.NewScanner(d.Fields()...)
	if err != nil {
		t.Fatal(err)
	}
	if err := s.Scan(&record.Record{Msg: &record.Message{Subject: "orders.eu"}, Data: []byte(doc)}); err != nil {
		t.Fatal(err)
	}
	var values []record.Value
	for i := range d.Fields() {
		values = append(values, s.Value(i))
	}
	const before = "kept:"
	path, err := d.Append([]byte(before), values, wednesday())
	return string(path[len(before):]), err
}

func TestDestinations(t *testing.T) {
	for _, c := range []struct{ template, doc, want string }{
		{"", `{}`, ""},
		{"country={geo.country}/dt=%Y-%m-%d/", `{"geo":{"country":"FR"}}`, "country=FR/dt=2026-03-04"},
		{"%F/%H%M%S/%y.%j/%G-W%V/100%%", `{}`, "2026-03-04/101530/26.063/2026-W10/100%"},
		{"{subject:2}/{ a b }-{a b}", `{"a b":true}`, "eu/true-true"},
		{"v={v}", `{"v":1.50}`, "v=1.50"},
		{"v={v}", `{"v":"a/b%c*d=e:f\\g\n\u0000"}`, "v=a%2Fb%25c%2Ad%3De%3Af%5Cg%0A%00"},
		{"v={v}", `{"v":"a+b >東京\u00e9"}`, "v=a+b >東京é"},
		{"v={v}", `{"v":".."}`, "v=.."},
		{"{v}", `{"v":".."}`, "%2E."},
		{"{v}", `{"v":" .. "}`, " %2E%2E "},
		{"{v}", `{"v":"_millrace"}`, "%5Fmillrace"},
		{"v={v}", `{}`, "v=__HIVE_DEFAULT_PARTITION__"},
		{"v={v}", `{"v":null}`, "v=__HIVE_DEFAULT_PARTITION__"},
		{"{v}", `{"v":""}`, "__HIVE_DEFAULT_PARTITION__"},
		{"v={v}", `{"v":"__HIVE_DEFAULT_PARTITION__"}`, "v=%5F_HIVE_DEFAULT_PARTITION__"},
		{"{v}", `{"v":"` + strings.Repeat("x", 255) + `"}`, strings.Repeat("x", 255)},
		// The hash is the start of `printf 'x%.0s' $(seq 256) | sha256sum`.
		{"{v}", `{"v":"` + strings.Repeat("x", 256) + `"}`, strings.Repeat("x", 220) + "%7E85e62acd750c4eb56b7b6a1d66dca5bf"},
	} {
		if got, err := folder(t, c.template, c.doc); err != nil || got != c.want {
			t.Errorf("%s of %s = %q, %v; want %q", c.template, c.doc, got, err, c.want)
		}
	}
}

func TestValuesThatNameNoFolder(t *testing.T) {
	for _, c := range []struct{ template, doc, reason string }{
		{"{v}", `{"v":{}}`, "field `v` cannot name a folder: it is an object"},
		{"{v}", `{"v":"` + strings.Repeat("x", maxPathBytes+1) + `"}`, "no store takes"},
		{"{v}/{v}/{v}", `{"v":"` + strings.Repeat("x", 250) + `"}`, "over the limit"},
		{".{v}", `{"v":"."}`, `has ".." as a name`},
		{"_{v}", `{"v":"millrace"}`, "keeps for itself"},
	} {
		if got, err := folder(t, c.template, c.doc); got != "" || err == nil || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("%s = %q, %v; want an error with %q", c.template, got, err, c.reason)
		}
	}
}

func TestBadTemplates(t *testing.T) {
	for _, template := range []string{
		"{a", "a}", "{a{b}}", "{}", "{subject:0}", "%q", "100%", "/a", "a//b", "../{a}", "a/.", `a\b`,
		"_millrace/{a}", "a/_SUCCESS", "s3://bucket/a", "\xff", strings.Repeat("x", 256),
	} {
		if _, err := ParseDestination(template); err == nil || !strings.Contains(err.Error(), "--destination") {
			t.Errorf("%q: got %v", template, err)
		}
	}
}

func TestPeriods(t *testing.T) {
	for template, want := range map[string][]string{
		"{a}":                    nil,
		"hour=%H":                nil,
		"%m/%d":                  nil,
		"{a}/dt=%F/hour=%H":      {"x/dt=2026-03-04 2026-03-05 00:00:00", "x/dt=2026-03-04/hour=10 2026-03-04 11:00:00"},
		"%Y/%m/{a}":              {"2026 2027-01-01 00:00:00", "2026/03 2026-04-01 00:00:00", "2026/03/x 2026-04-01 00:00:00"},
		"%H/%Y":                  {"10/2026 2027-01-01 00:00:00"},
		"%Y%j-%H%M":              {"2026063-1015 2026-03-04 10:16:00"},
		"%Y%m%d%H%M%S":           {"20260304101530 2026-03-04 10:15:31"},
		"year=%G/week=%V":        {"year=2026/week=10 2026-03-09 00:00:00"},
		"%Y-%m-%d, at minute %M": {"2026-03-04, at minute 15 2026-03-05 00:00:00"},
	} {
		name, err := folder(t, template, `{"a":"x"}`)
		if err != nil {
			t.Fatal(err)
		}
		d := parse(t, template)
		var got []string
		var last time.Time
		for _, p := range d.Periods(name, wednesday()) {
			got, last = append(got, p.Folder+" "+p.End.Format(time.DateTime)), p.End
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", template, diff)
		}
		if end, ok := periodEnd(d.folders, wednesday()); ok != (want != nil) || !end.Equal(last) {
			t.Errorf("%s ends at %s, %t; want %s", template, end, ok, last)
		}
	}
}

func TestFileNames(t *testing.T) {
	for _, c := range []struct {
		prefix, template, suffix string
		windowed                 bool
		shard, count             int
		want                     string
	}{
		{"output", "-SSS-of-NNN", ".txt", false, 1, 123, "output-001-of-123.txt"},
		{"out.txt", "/part-SSSSS", "", false, 42, 100, "out.txt/part-00042"},
		{"out", "SSNNshard", ".txt", false, 1, 2, "out0102shard.txt"},
		{"out", "-N/S.part-S-of-N", ".txt", false, 1, 2, "out-2/1.part-1-of-2.txt"},
		{"out", "-SS-of-NN", ".txt", false, 100, 5000, "out-100-of-5000.txt"},
		{"output", "-SSS-of-NNN-PPP-W", ".txt", false, 1, 123, "output-001-of-123-PPP-W.txt"},
		{"NEWS", "", ".JSON", false, 0, 1, "NEWS.JSON"},
		{"part", DefaultWindowedTemplate, ".csv", true, 0, 2, "part-20260304T101530Z-pane-3-00000-of-00002.csv"},
	} {
		f, err := ParseFileName(c.prefix, c.template, c.suffix, c.windowed)
		if err != nil {
			t.Fatal(err)
		}
		if got := f.Name(c.shard, c.count, wednesday(), 3); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestBadFileNames(t *testing.T) {
	for _, prefix := range []string{"", "../x", "/x", "x/", "_millrace/x", "_SUCCESS", strings.Repeat("x", 256)} {
		if _, err := ParseFileName(prefix, "", "", false); err == nil {
			t.Errorf("the prefix %q was accepted", prefix)
		}
	}
	for _, template := range []string{DefaultTemplate, "-W-S", "-P-S"} {
		if _, err := ParseFileName("part", template, "", true); err == nil || !strings.Contains(err.Error(), DefaultWindowedTemplate) {
			t.Errorf("%q: got %v, want the remedy", template, err)
		}
	}
}

// FuzzValues checks that each value gets a folder of its own, which every store
// can hold and from which a query engine reads the value back.
func FuzzValues(f *testing.F) {
	long := strings.Repeat("é/", 100)
	for _, pair := range [][2]string{{"a/b", "a%2Fb"}, {"..", "%2E."}, {long + "a", long + "b"}, {"\u00a0.", "_"}, {defaultPartition, "~"}} {
		f.Add(pair[0], pair[1])
	}
	d := parse(f, "{v}/k={v}")
	f.Fuzz(func(t *testing.T, a, b string) {
		var paths []string
		for _, value := range []string{a, b} {
			if value == "" || !utf8.ValidString(value) || len(value) > maxPathBytes {
				return
			}
			path, err := d.Append(nil, []record.Value{record.StringValue(value)}, time.Time{})
			if err == nil {
				err = CheckDestination(string(path))
			}
			if err != nil || path[0] == '.' || path[0] == '_' {
				t.Fatalf("%q gives %q, %v", value, path, err)
			}
			first, second, _ := strings.Cut(string(path), "/k=")
			for _, name := range []string{first, second} {
				kept, _, short := strings.Cut(name, "%7E")
				if plain, err := url.PathUnescape(kept); err != nil || !strings.HasPrefix(value, plain) || !short && plain != value {
					t.Fatalf("%q reads back from %q as %q, %v", value, name, plain, err)
				}
			}
			paths = append(paths, string(path))
		}
		if (a == b) != (paths[0] == paths[1]) {
			t.Fatalf("%q and %q give %q", a, b, paths)
		}
	})
}

// FuzzTemplates checks that no template and no value lead out of the target.
func FuzzTemplates(f *testing.F) {
	for _, template := range []string{"a={a}/%F", ".{a}", "{a}{b}/%%", " {a}.", "-W-P/SS-NN", "_{a}"} {
		f.Add(template, ".")
	}
	f.Fuzz(func(t *testing.T, template, value string) {
		if d, err := ParseDestination(template); err == nil && utf8.ValidString(value) {
			var values []record.Value
			for range d.Fields() {
				values = append(values, record.StringValue(value))
			}
			if path, err := d.Append(nil, values, wednesday()); err == nil && CheckDestination(string(path)) != nil {
				t.Fatalf("%q with %q gives %q", template, value, path)
			}
		}
		for _, windowed := range []bool{false, true} {
			if name, err := ParseFileName(value, template, "", windowed); err == nil {
				first, other := name.Name(1, 100_000, wednesday(), 12), name.Name(99_999, 100_000, wednesday(), 12)
				if CheckDestination(other) != nil || name.Numbered() != (first != other) {
					t.Fatalf("%q with %q gives %q and %q", template, value, first, other)
				}
			}
		}
	})
}

func BenchmarkAppend(b *testing.B) {
	d := parse(b, "type={type}/dt=%Y-%m-%d")
	values, now := []record.Value{record.StringValue("PushEvent")}, wednesday()
	path := make([]byte, 0, 64)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := d.Append(path, values, now); err != nil {
			b.Fatal(err)
		}
	}
}
