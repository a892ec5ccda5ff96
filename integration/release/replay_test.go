//go:build integration

package release

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

// The release's services made the letters, and stay up while they are replayed.
func TestTodayReplaysWhatTheReleaseRejected(t *testing.T) {
	t.Parallel()
	released, today := builds(t, proctest.NewShell(t, "NATS_URL="+proctest.StartNATS(t).URL()))
	released.run("create p --to lake --window 1s --key k --key-groups 4 --aggregate sum(n)")
	serve(released)
	released.write("in.jsonl", []byte(`{"k":"a","n":1}`+"\n"+`{"k":"a","n":oops}`+"\n"))
	released.run("publish p in.jsonl")
	released.run("wait p")
	letters := today.run("dead-letters p")
	replay := func(lines, want string) {
		t.Helper()
		today.write("mended.jsonl", []byte(strings.ReplaceAll(lines, "oops", "10")))
		if out := today.shell.Exec("sh", "-c", `"$0" replay p - < mended.jsonl`, today.path).Want(0).Stdout(); !strings.Contains(out, want) {
			t.Fatalf("got %q, want %q", out, want)
		}
	}
	// The files' windows need the message's time, which the release did not keep.
	replay(letters, "1 letter left pending: the pipeline reads the message's time")
	replay(strings.ReplaceAll(letters, `"seq"`, `"time":"2026-03-04T10:00:00Z","seq"`), "Replayed 1 dead letter.\n  1 letter settled already")

	serve(today)
	today.run("end p")
	today.run("wait p")
	if state := today.run("state p"); !strings.Contains(state, `"sum(n)":11`) {
		t.Errorf("the state is %s", state)
	}
	var written string
	for _, content := range dataFiles(t, filepath.Join(today.shell.Dir, "lake")) {
		written += content
	}
	if out := released.run("verify lake"); !strings.HasPrefix(out, "OK: 2 records") || !has(today, "lake/part-20260304T100000Z-*") {
		t.Errorf("verify says %q of %q", out, written)
	}
	for line := range bytes.Lines([]byte(today.run("dead-letters p"))) {
		var letter struct{ ID, Settled string }
		if must(t, json.Unmarshal(line, &letter)); letter.Settled != "replayed" || !strings.Contains(letters, `"id":"`+letter.ID+`"`) {
			t.Errorf("a letter is now %s, and they were %s", line, letters)
		}
	}
}
