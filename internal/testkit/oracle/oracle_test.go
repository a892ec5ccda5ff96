package oracle

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"go/build"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// memory is a Bucket in which an object's content is its version.
type memory map[string]string

func (m memory) List() (map[string]string, error) { return maps.Clone(m), nil }
func (m memory) Read(key string) ([]byte, error)  { return []byte(m[key]), nil }

// sixEvents has one key and one region. Event 5 is bad.
func sixEvents() *Ledger {
	l := NewLedger(Workload{BadEvery: 6, Start: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), Step: time.Second})
	l.Ack(0, 6)
	return l
}

func letter(l *Ledger, id int) string {
	return fmt.Sprintf(`{"reason":"invalid JSON","data":%q}`+"\n", l.Line(id))
}

// finished returns a target with these files, and a manifest that agrees with them.
func finished(files memory) memory {
	var m listing
	for _, key := range sortedKeys(files) {
		data := files[key]
		m.Files = append(m.Files, entry{key, fmt.Sprintf("%x", sha256.Sum256([]byte(data))), len(data), strings.Count(data, "\n")})
	}
	manifest, _ := json.Marshal(m)
	files[manifestDir+"0.manifest"], files[success] = string(manifest), ""
	return files
}

func wantVerdict(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("the verdict is %v, want %q", err, want)
	}
}

func TestCheckFilesFinds(t *testing.T) {
	const file, dead = "region=r0/part-20200101T000000Z", deadLetterDir + "0.dead"
	l := sixEvents()
	l.Unsure(6, 8)
	lines := func(from, to int) string { return string(l.Lines(from, to)) }
	rename := func(to string) func(memory) { return func(m memory) { m[to] = m[file]; delete(m, file) } }
	for want, c := range map[string]struct{ before, after func(memory) }{
		"":                        {before: func(m memory) { m[file] += lines(6, 7) }},
		"event 4 is lost":         {before: func(m memory) { m[file] = lines(0, 4) }},
		"event 5 is lost":         {before: func(m memory) { delete(m, dead) }},
		"event 2 is doubled":      {before: func(m memory) { m[file+"-1"] = lines(2, 3) }},
		"refused or never sent":   {before: func(m memory) { m[file] += lines(8, 9) }},
		"nobody published":        {before: func(m memory) { m[file] += "{}\n" }},
		"holds event 0 as":        {before: func(m memory) { m[file] = strings.Replace(m[file], "k0", "k1", 1) }},
		"good event 4 is a dead":  {before: func(m memory) { m[file], m[dead] = lines(0, 4), m[dead]+letter(l, 4) }},
		"of region r0":            {before: rename("region=r1/part-20200101T000000Z")},
		"of 2020-01-01T00:00:00Z": {before: rename("region=r0/part-20200101T000100Z")},
		"temp object":             {after: func(m memory) { m[tempDir+"left"] = "" }},
		"no _SUCCESS":             {after: func(m memory) { delete(m, success) }},
		"and the manifests":       {after: func(m memory) { m["unlisted"] = "" }},
		"but not in the target":   {after: rename(file + "-moved")},
	} {
		target := memory{file: lines(0, 5), dead: letter(l, 5)}
		if c.before != nil {
			c.before(target)
		}
		if finished(target); c.after != nil {
			c.after(target)
		}
		wantVerdict(t, l.CheckFiles(target, time.Minute), want)
	}
}

// sequential applies events in the given order, and returns the state and outputs.
func sequential(l *Ledger, ids ...int) (state []byte, outputs [][]byte) {
	var tally Tally
	for _, id := range ids {
		output, _ := json.Marshal(tally.Apply(l.Event(id)))
		outputs = append(outputs, append(output, '\n'))
	}
	last, _ := json.Marshal(tally)
	return fmt.Appendf(nil, `{"key":"k0","state":%s}`, last), outputs
}

func TestCheckKeyedAndChainedFind(t *testing.T) {
	l := sixEvents()
	goodState, goodOutputs := sequential(l, 0, 1, 2, 3, 4)
	for _, c := range []struct {
		ids            []int
		keyed, chained string
	}{
		{[]int{0, 1, 2, 3, 4}, "", ""},
		{[]int{0, 1, 3, 4}, "event 2 is lost", "event 2 is lost"},
		{[]int{0, 1, 2, 2, 3, 4}, "event 2 is doubled", "event 2 is doubled"},
		{[]int{0, 2, 1, 3, 4}, "comes after", "a sequential run"},
	} {
		state, outputs := sequential(l, c.ids...)
		wantVerdict(t, l.CheckKeyed(state, []byte(letter(l, 5)), slices.Values(outputs)), c.keyed)
		wantVerdict(t, l.CheckChained(finished(memory{"part": string(bytes.Join(outputs, nil))})), c.chained)
		if c.keyed != "" {
			wantVerdict(t, l.CheckKeyed(state, []byte(letter(l, 5)), slices.Values(goodOutputs)), "has the state")
		}
	}
	wantVerdict(t, l.CheckKeyed(goodState, nil, slices.Values(goodOutputs)), "event 5 is lost")
}

func TestCheckAggregatesFinds(t *testing.T) {
	l := sixEvents()
	for want, ids := range map[string][]int{"": {0, 1, 2, 3, 4}, "has the state": {0, 1, 1, 3, 4}} {
		state, _ := sequential(l, ids...)
		state, _, _ = bytes.Cut(state, []byte(`,"chain"`))
		wantVerdict(t, l.CheckAggregates(append(state, "}}"...), []byte(letter(l, 5))), want)
	}
}

func TestCheckAnnouncedFinds(t *testing.T) {
	target := finished(memory{"part": "x\n"})
	event := []byte(target[manifestDir+"0.manifest"])
	for want, messages := range map[string][][]byte{
		"": {event}, "was not announced": nil, "after the last commit": {event, event}, "its manifest has": {[]byte("{}")},
	} {
		wantVerdict(t, CheckAnnounced(target, messages), want)
	}
}

func TestWitnessAndSameFindChanges(t *testing.T) {
	first := memory{"part": "a", tempDir + "x": "a"}
	for _, c := range []struct {
		next          memory
		witness, same string
	}{
		{memory{"part": "a"}, "", ""},
		{memory{"part": "a", "more": "b"}, "", "too many"},
		{memory{"part": "b"}, "part has changed", "other bytes"},
		{memory{}, "part has gone", "is missing"},
	} {
		var w Witness
		wantVerdict(t, w.Look(first), "")
		wantVerdict(t, w.Look(c.next), "")
		wantVerdict(t, w.Err(), c.witness)
		wantVerdict(t, Same(c.next, first), c.same)
	}
}

func TestTheOracleImportsOnlyTheStandardLibrary(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range pkg.Imports {
		if strings.Contains(path, ".") {
			t.Errorf("it imports %s", path)
		}
	}
}
