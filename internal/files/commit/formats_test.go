package commit

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

const (
	exampleSum    = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	exampleResult = `{"v":1,"bundle":3,"attempt":"a1f0","part":0,"parts":2,"destination":"country=FR",` +
		`"files":[{"temp":"_millrace/temp/NAME/0000000003-a1f0-0","size":912,"records":4,"sha256":"` + exampleSum + `","shard":2}]}`
	exampleMarker = `{"v":1,"bundle":4,"attempt":"77c2","part":0,"parts":1,"destination":"","files":[]}`
)

func TestFileResultsKeepTheirSpelling(t *testing.T) {
	c := Config{External: true, Shards: 3}
	for _, text := range []string{exampleResult, exampleMarker} {
		r, err := c.ParseResult([]byte(text))
		must(t, err)
		same(t, "message", string(r.Encode()), text)
	}
	same(t, "token", Token(""), exampleSum[:16])
}

func TestInvalidFileResults(t *testing.T) {
	c := Config{External: true, Shards: 3}
	for _, bad := range []struct{ old, with, says string }{
		{`{"v"`, `["v"`, "not a FileResult"},
		{`"v":1,`, ``, `lacks "v"`},
		{`"v":1`, `"v":2`, "version 2"},
		{`"bundle":3,`, ``, "bundle is missing"},
		{`"bundle":3`, `"bundle":1.5`, "not a FileResult"},
		{`"attempt":"a1f0"`, `"attempt":""`, "attempt is missing"},
		{`"part":0`, `"part":2`, "part is missing or not between"},
		{`"parts":2`, `"parts":2000000000`, "parts is missing or not between"},
		{`country=FR`, `../up`, "bad destination"},
		{`country=FR`, `/abs`, "bad destination"},
		{`country=FR`, `_millrace/manifests`, "bad destination"},
		{`country=FR`, "\xff", "not UTF-8"},
		{`"files"`, `"file"`, `"files" must be a list`},
		{`"records":4,`, ``, `"files" must be a list`},
		{`"files":[`, `"files":[` + strings.Repeat("{},", maxResultFiles), "split it into parts"},
		{`_millrace/temp/NAME`, `_millrace/temp/../owner`, "bad temp"},
		{`_millrace/temp/NAME`, `data`, "is not under _millrace/temp/"},
		{`"size":912`, `"size":-1`, "out of range"},
		{exampleSum, "abcd", "64 hexadecimal digits"},
		{`,"shard":2`, ``, "is missing or not between 0 and 2"},
		{`"shard":2`, `"shard":3`, "is missing or not between 0 and 2"},
		{`"v":1`, `"v":1,"window":{}`, "not windowed"},
		{`"v":1`, `"v":1,"cut":{}`, "has no source"},
		{`"v":1`, `"v":1,"dead_letters":[{"causes":{"` + strings.Repeat("x", 1000) + `":1}}]`, "a cause is longer"},
		{`"v":1`, `"v":1,"dead_letters":[{"causes":{"bad":-1}}]`, "count is out of range"},
	} {
		_, err := c.ParseResult([]byte(strings.Replace(exampleResult, bad.old, bad.with, 1)))
		wantError(t, err, bad.says)
	}
	_, err := (&Config{External: true}).ParseResult([]byte(exampleResult))
	wantError(t, err, "no --shards")
	_, err = (&Config{}).ParseResult([]byte(exampleMarker))
	wantError(t, err, "--external")
}

// Whatever is accepted can be planned, and keeps to its places.
func FuzzFileResult(f *testing.F) {
	f.Add([]byte(exampleResult))
	f.Add([]byte(exampleMarker))
	f.Add([]byte(strings.NewReplacer(`"bundle":3`, `"bundle":0`, `"parts":2`, `"parts":1`).Replace(exampleResult)))
	c := complete(f, Config{External: true, Shards: 3}, "")
	f.Fuzz(func(t *testing.T, data []byte) {
		g := NewGatherer(c)
		if g.Add(data) != nil {
			return
		}
		_, taken, err := g.Next()
		must(t, err)
		if !taken {
			same(t, "something is awaited", g.Waiting() != "", true)
			return
		}
		g.Expect(1)
		if plan, err := g.Freeze().Plan(); err == nil {
			_, err = DecodePlan(plan.Encode())
			must(t, err)
		}
	})
}

func TestEveryChangedByteOfAManifestIsNoticed(t *testing.T) {
	m := &Manifest{V: Version, Header: Header{Window: GlobalWindow}, Files: []Entry{{Name: `a,"checksum":"`, SHA256: exampleSum}}}
	data := m.Encode()
	got, err := DecodeManifest(data)
	must(t, err)
	same(t, "manifest", got, m)
	for i := range data {
		changed := slices.Clone(data)
		changed[i] ^= 2
		_, err := DecodeManifest(changed)
		if _, ok := errors.AsType[*FormatError](err); !ok {
			t.Fatalf("byte %d: got %v", i, err)
		}
	}
}

func TestCuts(t *testing.T) {
	b := Bundle{V: Version, Number: 2, Source: After(9), Time: noon, CaughtUp: true, Last: true}
	got, err := DecodeBundle(b.Encode())
	must(t, err)
	same(t, "bundle", got, b)
	_, err = DecodeBundle([]byte(`{"v":3,"number":"two"}`))
	wantError(t, err, "version 3")
	_, err = DecodeBundle([]byte(`{"v":1,"source":{"first":9,"last":2}}`))
	wantError(t, err, "damaged")
}

func TestCoverage(t *testing.T) {
	for says, spoil := range map[string]func(m *Manifest){
		"gap: no commit covers source sequences 6 to 7": func(m *Manifest) { m.Source.First = 8 },
		"overlap":                         func(m *Manifest) { m.Source.First = 5 },
		"manifest of commit 1 is missing": func(m *Manifest) { m.Commit = 2 },
		"comes again":                     func(m *Manifest) { m.Commit = 0 },
		"does not add up":                 func(m *Manifest) { m.Files[0].Records-- },
		"leaves 1 records in no file":     func(m *Manifest) { m.Files[0].Records--; m.Waiting++ },
		"belongs to pipeline":             func(m *Manifest) { m.PipelineID = "other" },
		"only one of":                     func(m *Manifest) { m.Source = nil },
	} {
		var c Coverage
		same(t, "problems", c.Add(&Manifest{Header: Header{Source: &Range{1, 5}}, Counts: Counts{5, 2}, Files: []Entry{{Records: 3}}}), nil)
		m := &Manifest{Header: Header{Commit: 1, Source: &Range{6, 9}, Last: true}, Counts: Counts{4, 0}, Files: []Entry{{Records: 6}}}
		spoil(m)
		if problems := c.Add(m); len(problems) != 1 || !strings.Contains(problems[0], says) {
			t.Errorf("got %q, want %q", problems, says)
		}
	}
}

func TestLongListsAreSplitIntoSmallMessages(t *testing.T) {
	m, r := &Manifest{}, FileResult{}
	for i := range 10_000 {
		m.Files = append(m.Files, Entry{Name: fmt.Sprint("part-", i), SHA256: exampleSum})
		r.Files = append(r.Files, tempFile(0, "a", i, 1))
	}
	var entries []Entry
	events := m.Events(1<<20, nil)
	for i, e := range events {
		same(t, "part, parts and size", fmt.Sprint(e.Part, e.Parts, len(e.Encode()) <= maxResultBytes), fmt.Sprint(i, len(events), true))
		entries = append(entries, e.Files...)
	}
	same(t, "announced files", slices.Equal(entries, m.Files), true)

	// The server's max_payload may be lowered in the middle of a commit.
	entries, rest := slices.Clone(events[0].Files), m.Events(16<<10, &events[0])
	for i, e := range rest {
		same(t, "part, parts and size", fmt.Sprint(e.Part, e.Parts, len(e.Encode()) <= 16<<10), fmt.Sprint(i+1, len(rest)+1, true))
		entries = append(entries, e.Files...)
	}
	same(t, "files announced in two sizes", slices.Equal(entries, m.Files), true)

	var files []File
	for _, part := range Announce(Bundle{Source: Range{1, 1}}, 1, "a", []FileResult{r}) {
		same(t, "small", len(part.Encode()) <= maxResultBytes, true)
		files = append(files, part.Files...)
	}
	same(t, "temp objects", slices.Equal(files, r.Files), true)
}
