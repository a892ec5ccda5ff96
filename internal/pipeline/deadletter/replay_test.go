package deadletter

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
)

func parse(t *testing.T, line string) (l Letter) {
	t.Helper()
	if err := l.UnmarshalJSON([]byte(line)); err != nil {
		t.Fatal(err)
	}
	return l
}

// stored returns a letter as it is read back.
func stored(t *testing.T, l Letter) Letter {
	t.Helper()
	line, err := l.MarshalJSON()
	if err != nil {
		t.Fatal(err)
	}
	l = parse(t, string(line))
	new(Identifier).Identify(&l)
	return l
}

func compile(t *testing.T, c program.Config) *program.Program {
	t.Helper()
	p, err := program.Compile(c)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// The IDs are what sha256sum gives for the text that docs/formats.md describes.
func TestIDsNeverChange(t *testing.T) {
	ids := Identifier{Origin: "a.dead"}
	const old = `{"v":1,"stage":"files","reason":"why","seq":3,"index":11,"data":"{"}`
	for _, c := range []struct{ line, want string }{
		{old, "858d5e8a04affab807c5"},
		{strings.Replace(old, "why", "another reason", 1), "858d5e8a04affab807c5-2"},
		{`{"v":1,"stage":"keyed","seq":3,"index":11,"element":2,"time":"2026-03-04T11:00:00.5+01:00","replays":"ab","data":"{"}`, "35d38ccbdb91ff6b32d9"},
		{`{"v":1,"stage":"files","data":"{"}`, "4426af85c8f9cb06916d"},
	} {
		l := parse(t, c.line)
		if ids.Identify(&l); l.ID != c.want {
			t.Errorf("%s has the ID %s, want %s", c.line, l.ID, c.want)
		}
	}
}

func TestAReplayReadsAsItsRecordDid(t *testing.T) {
	pack := record.Pack{Input: "a.csv", Styles: map[string]record.Style{"n": record.DecimalComma}}
	pack.Add([]byte(`{"n":"1.234"}`), 2)
	text := record.Pack{Input: "a.log", Text: true}
	text.Add([]byte(`{"n":1}`), 1)
	k := Keeper{Stage: Files, Time: true, NeedsTime: true, Headers: []string{"Tenant", "Absent"}, NeedsHeaders: []string{"Tenant", "Absent"}}
	p := compile(t, program.Config{Fields: []string{"n", "line", "subject:2", "header:Tenant", "header:Absent", "ce:id"}})
	read := func(r *record.Record) []string {
		if err := p.Read(r); err != nil {
			t.Fatal(err)
		}
		number, _ := p.Fields().Number(0)
		got := []string{string(number), string(p.Fields().JSON()), r.Msg.Time.UTC().String()}
		for i := range 6 {
			got = append(got, string(p.Fields().Value(i).Raw))
		}
		return got
	}
	for _, m := range []record.Message{
		{Header: map[string][]string{"tenant": {"caf\xe9"}, "Token": {"dummy"}}, Data: []byte(`[{"n":1},{"n":2}]`)},
		{Header: map[string][]string{"ce-specversion": {"1.0"}, "ce-id": {"7"}}, Data: []byte(`{"n":3}`)},
		{Header: pack.Header(), Data: pack.Bytes()},
		{Header: text.Header(), Data: text.Bytes()},
	} {
		m.Seq, m.Subject, m.Time = 5, "orders.eu", time.Unix(1e9, 7)
		for _, r := range slices.Collect(record.Split(&m)) {
			want, letter := read(&r), stored(t, k.New(&r, "why"))
			if letter.GuardNumbers(); letter.hasHeader("Token") || k.Lacks(&letter, "p", false) != "" {
				t.Errorf("the letter is %+v", letter)
			}
			var got []string
			for again := range letter.Replay(time.Now()).Records(p.Records) {
				got = append(got, read(again)...)
				child := stored(t, k.New(again, "why"))
				if child.Replays != letter.ID || child.ID == letter.ID {
					t.Errorf("%+v came of %+v", child, letter)
				}
				if child.ID, child.Replays = letter.ID, ""; !cmp.Equal(child, letter) {
					t.Errorf("the new letter differs: %s", cmp.Diff(letter, child))
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("the replay reads %q, and the record %q", got, want)
			}
		}
	}
}

func TestEachElementHasItsOwnLetter(t *testing.T) {
	k, p := Keeper{Stage: Keyed}, compile(t, program.Config{Shaping: program.Shaping{Explode: "items"}})
	var letters []Letter
	for r := range p.Records(&record.Message{Seq: 1, Data: []byte(`{} {"items":[1,1]}`)}) {
		if r.Skipped == 0 {
			letters = append(letters, stored(t, k.New(r, "why")))
		}
	}
	if len(letters) != 2 || letters[0].ID == letters[1].ID {
		t.Fatalf("got %+v", letters)
	}
	var again []Letter
	for r := range letters[1].Replay(time.Now()).Records(p.Records) {
		again = append(again, k.New(r, "why"))
	}
	want := Letter{V: 1, Replays: letters[1].ID, Stage: Keyed, Reason: "why", Seq: 1, Index: 1, Element: 2, Data: []byte(`{"items":[1]}`)}
	if diff := cmp.Diff([]Letter{want}, again); diff != "" {
		t.Error(diff)
	}
}

func TestAnOldRowsNumbersAreNotGuessed(t *testing.T) {
	p := compile(t, program.Config{Fields: []string{"n"}})
	for file, refused := range map[string]bool{"a.csv": true, "a.jsonl.gz": false} {
		l := Letter{Seq: 1, File: file, Data: []byte(`{"n":"1.234"}`)}
		l.GuardNumbers()
		r := slices.Collect(l.Replay(time.Now()).Records(p.Records))[0]
		if err := p.Read(r); err != nil {
			t.Fatal(err)
		}
		if number, err := p.Fields().Number(0); (err != nil) != refused {
			t.Errorf("%s: got %s, %v", file, number, err)
		}
	}
}

func TestLettersStayPendingUntilTheyAreMended(t *testing.T) {
	k := Keeper{Stage: Keyed, NeedsTime: true, NeedsHeaders: []string{"Tenant"}, Windows: true}
	const whole = `"time":"2026-03-04T10:00:00Z","headers":{"tenant":[]}`
	for _, c := range []struct{ letter, says, mend string }{
		{`"seq":1,"headers":{"tenant":["a"]}`, "the message's time", `"time":"2026-03-04T10:00:00Z"`},
		{`"seq":1,"time":"2026-03-04T10:00:00Z"`, "the header Tenant", `"headers":{"Tenant":[]}`},
		{`"seq":1,"reason":"late: it is",` + whole, "mend its time", `"time":"2026-03-04T11:00:00Z"`},
		{`"seq":1,"file":"a","reason":"the first 9 are kept here",` + whole, "too large", `"data":{"n":1}`},
		{whole, "a timer", ""},
	} {
		l := parse(t, `{"v":1,"id":"a","stage":"keyed","data":"{}",`+c.letter+`}`)
		lacks := func(line []byte) string {
			m, err := ParseMend(line)
			if err != nil {
				t.Fatal(err)
			}
			mended, err := m.Apply(l)
			if err != nil {
				t.Fatal(err)
			}
			return k.Lacks(&mended, "p", !mended.SameRecord(&l))
		}
		if line, _ := l.MarshalJSON(); !strings.Contains(lacks(line), c.says) {
			t.Errorf("%s: got %q, want %q", line, lacks(line), c.says)
		}
		if line := []byte(`{"id":"a",` + c.mend + `}`); c.mend != "" && lacks(line) != "" {
			t.Errorf("%s: still %q", line, lacks(line))
		}
	}
}

func TestMends(t *testing.T) {
	letter := Letter{Seq: 1, Header: map[string][]string{"Content-Encoding": {"gzip"}}, Data: []byte("\x1f\x8b")}
	for line, want := range map[string]string{
		`{"id":"a","data":{"n": 1}}`:                    `{"n":1}`,
		`{"id":"a","data":"{}","data_base64":"H4s="}`:   `{}`,
		`{"id":"a","data_base64":"e30="}`:               `{}`,
		`{"id":"a","data":" "}`:                         "holds no record",
		`{"id":"a","data":[]}`:                          "holds no record",
		`{"id":"a","data":null}`:                        "neither a string nor a record",
		`{"id":"a","data_base64":"!"}`:                  "not a dead letter",
		`{"id":"a","time":"yesterday"}`:                 "not a dead letter",
		`{"id":"a","time":"9999-12-31T23:00:00-05:00"}`: "not between",
		`{"id":"a","v":2}`:                              "version 2",
		`{"id":7}`:                                      "without --raw",
		`[]`:                                            "without --raw",
		"{\"id\":\"\xff\"}":                             "not UTF-8",
	} {
		var mended Letter
		m, err := ParseMend([]byte(line))
		if err == nil {
			mended, err = m.Apply(letter)
		}
		if err != nil && !strings.Contains(err.Error(), want) || err == nil && (string(mended.Data) != want || len(mended.Header) > 0) {
			t.Errorf("%s gave %+v, %v; want %s", line, mended, err, want)
		}
	}
}
