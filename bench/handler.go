package main

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/keyed"
)

const (
	// asMillrace is set for a child of this program that is to be Millrace with the job's handlers.
	asMillrace = "BENCH_AS_MILLRACE"
	setItems   = 700
)

func handlerJobs() []job {
	few, many := events(million).withKeys(100), events(2*million).withKeys(1000)
	return []job{{
		"handler", "A Go handler whose state is a set of 700 items, beside one with a counter: 1M events over 100 keys, and 2M over 1,000",
		[]side{
			{"counter", fileToHandler(few, "counter"), often}, {"set", fileToHandler(few, "set"), often},
			{"counter-1000-keys", fileToHandler(many, "counter"), often}, {"set-1000-keys", fileToHandler(many, "set"), often},
		},
		[]figure{relative("set", "counter", cpu, atMost(2), atMost(1.2)), relative("set-1000-keys", "counter-1000-keys", cpu, atMost(2), atMost(1.2))},
	}}
}

type (
	counterState struct{ Count int }
	setState     struct {
		Count int
		Items map[string]bool
	}
)

// runHandlersIfAsked does not return if it is. Both handlers read one field of each event.
func runHandlersIfAsked() {
	if os.Getenv(asMillrace) == "" {
		return
	}
	millrace.Main(keyed.Define("counter", keyed.Func(func(_ *keyed.Context, s *counterState, e event.Event) error {
		if _, ok := e.Field("id"); ok {
			s.Count++
		}
		return nil
	})), keyed.Define("set", keyed.Func(func(_ *keyed.Context, s *setState, e event.Event) error {
		text, _ := e.Field("id")
		id, err := strconv.Atoi(text)
		if s.Items == nil {
			s.Items = map[string]bool{}
		}
		s.Count++
		s.Items[item(id)] = true
		return keyed.Permanent(err)
	})))
}

func item(event int) string { return "item-" + strconv.Itoa(int(noise(event)%setItems)) }

func fileToHandler(full workload, handler string) func(*trial) {
	return func(t *trial) {
		w := t.sized(full)
		self, err := os.Executable()
		t.must(err)
		connection, spec := embedded(synced)(t)
		t.env = append(t.env, asMillrace+"=1")
		command := t.profiled(slices.Concat([]string{"run", t.input(w), "--name", pipeline, "--key", "user", "--handler", handler}, connection, spec)...)
		t.measure(w.events, func() *process { return t.exec(self, command...) })

		want := make([]setState, w.keys)
		for i := range w.events {
			s := &want[w.key(i)]
			if s.Count++; handler == "set" {
				if s.Items == nil {
					s.Items = map[string]bool{}
				}
				s.Items[item(i)] = true
			}
		}
		for line := range bytes.Lines(t.exec(self, append([]string{"state", pipeline}, connection...)...).output()) {
			var entry struct {
				Key   string
				State setState
			}
			t.must(json.Unmarshal(line, &entry))
			key, err := strconv.Atoi(strings.TrimPrefix(entry.Key, keyPrefix))
			t.must(err)
			t.require(entry.State.Count == want[key].Count && maps.Equal(entry.State.Items, want[key].Items), "this state is wrong: %.200s", line)
			want[key].Count = 0
		}
		t.require(!slices.ContainsFunc(want, func(s setState) bool { return s.Count > 0 }), "a key has no state")
	}
}
