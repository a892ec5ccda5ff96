package deadletter

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/record"
)

func TestRejectedRecordBecomesItsDeadLetter(t *testing.T) {
	const reason = "row has 4 cells,\nthe header 3"
	m := &record.Message{Seq: 9, Subject: "s", Header: record.RejectedHeader("my files/é.csv", 12, reason), Data: []byte("a,\"b\nc\",d,<e>")}
	records := slices.Collect(record.Split(m))
	if len(records) != 1 {
		t.Fatalf("%d records", len(records))
	}
	got, err := Keeper{Stage: Files}.New(&records[0], records[0].Rejected).MarshalJSON()
	const want = `{"v":1,"stage":"files","reason":"row has 4 cells,\nthe header 3","file":"my files/é.csv","line":12,` +
		`"seq":9,"index":0,"subject":"s","data":"a,\"b\nc\",d,<e>"}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

func TestDeadLetterKeepsAnyBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &record.Message{Header: map[string][]string{"ce-id": {"1"}, "Authorization": {"dummy"}}}
		want := Keeper{Stage: Keyed}.New(&record.Record{Msg: m, Data: rapid.SliceOf(rapid.Byte()).Draw(t, "data")}, "why")
		stored, err := json.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		var got Letter
		if err := json.Unmarshal(stored, &got); err != nil || !bytes.Equal(got.Data, want.Data) || !cmp.Equal(got.Header, map[string][]string{"ce-id": {"1"}}) {
			t.Fatalf("%s came back as %+v, %v", stored, got, err)
		}
	})
	if err := json.Unmarshal([]byte(`{"v":2}`), new(Letter)); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a newer letter gave %v", err)
	}
}

func TestCause(t *testing.T) {
	for reason, want := range map[string]string{
		`invalid JSON: unexpected "x" at byte 7`:       "invalid JSON",
		"field `col 2`: \"a \\\" 1\" is not a number":  "field `col 2`: \"...\" is not a number",
		"the record is not valid UTF-8, at byte 10":    "the record is not valid UTF-8, at byte N",
		"12 cells do not fit an int64; a ` and a \" é": "N cells do not fit an int64; a ` and a \" é",
		"late: its time is 2026-03-04T10:00:00Z, and":  "late: the watermark had closed its windows; a greater --lateness waits longer",
		strings.Repeat("é", 100):                       strings.Repeat("é", 60) + "...",
	} {
		if got := Cause(reason); got != want {
			t.Errorf("Cause(%q) = %q, want %q", reason, got, want)
		}
	}
}
