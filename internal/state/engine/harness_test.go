package engine_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/partition"
)

// fataler is what *testing.T, *testing.B and *rapid.T have in common.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func equal[T any](t fataler, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

func config(aggregate string, groups int) engine.Config {
	return engine.Config{
		Key: "k", Aggregate: aggregate, Guard: guard.Policy{Mode: guard.Fail, MaxDropped: 1},
		Scheme: partition.Scheme{Partitioner: partition.Flink, KeyType: partition.String, Groups: groups},
	}
}

func newEngine(t fataler, c engine.Config) *engine.Engine {
	t.Helper()
	e, err := engine.New(c)
	must(t, err)
	return e
}

func recordOf(format string, args ...any) *record.Record {
	data := fmt.Appendf(nil, format, args...)
	return &record.Record{Msg: &record.Message{Seq: 77, Subject: "in.x", Time: time.Unix(0, 0), Data: data}, Data: data}
}

// restored returns a group of a new engine that has read the entries.
func restored(t fataler, c engine.Config, index int, entries ...[]byte) *engine.Group {
	t.Helper()
	g := newEngine(t, c).NewGroup(index)
	for _, entry := range entries {
		must(t, g.Restore(entry))
	}
	return g
}

func list(t fataler, groups ...*engine.Group) (lines []string) {
	t.Helper()
	for entry, err := range engine.List(groups) {
		must(t, err)
		lines = append(lines, string(entry.AppendJSON(nil)))
	}
	return lines
}

// keyIn returns the nth key of the form key-N that a scheme puts in a group.
func keyIn(scheme partition.Scheme, group, nth int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("key-", i); scheme.GroupOfBytes([]byte(key)) == group {
			if nth--; nth < 0 {
				return key
			}
		}
	}
}

func outbox(t fataler, g *engine.Group) engine.Outbox {
	t.Helper()
	taken, err := g.TakeOutbox()
	must(t, err)
	return taken
}
