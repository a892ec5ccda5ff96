package worker_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/keyed"
)

// sendAt publishes one message, with an event of the key at each time of 4 March.
func (r *rig) sendAt(key string, times ...string) {
	subject := r.p.In().Subject()
	if r.p.Spec.SkipShuffle {
		subject = r.p.In().Group(r.groupOf(key))
	}
	var lines []string
	for _, at := range times {
		lines = append(lines, fmt.Sprintf(`{"k":%q,"at":"2026-03-04T%sZ"}`, key, at))
	}
	r.publish(subject, lines...)
}

// wantOutputs takes the outputs in any order, and without their day.
func (r *rig) wantOutputs(want ...string) {
	r.Helper()
	var got []string
	for _, m := range r.messages(r.p.Out()) {
		got = append(got, strings.ReplaceAll(string(m.Data), "2026-03-04T", ""))
	}
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		r.Fatalf("outputs (-want +got):\n%s", diff)
	}
}

func hourly(lateness time.Duration) (s spec.Spec) {
	s.Aggregate, s.AggregateWindow, s.Time, s.Lateness = "count", time.Hour, "at", lateness
	return s
}

func TestAWindowEmitsOnceAndALateRecordIsADeadLetter(t *testing.T) {
	bothWays(t, hourly(20*time.Minute), func(r *rig) {
		r.sendAt("ann", "10:05:00", "11:10:00", "10:59:00")
		pr := r.startWith("w")
		r.wait()
		entry, _, err := worker.StateOf(r.Context(), r.p, "ann")
		if r.must(err); strings.Count(string(entry.State), "window_start") != 2 || !strings.Contains(string(entry.State), `T11:00:00Z","count":2}`) {
			r.Errorf("the open windows are %s", entry.State)
		}
		r.sendAt("ann", "11:20:00", "10:30:00")
		r.wait()
		first := `{"key":"ann","window_start":"10:00:00Z","window_end":"11:00:00Z","count":2}`
		r.wantOutputs(first)
		pr.stop()

		r.startWith("w")
		r.sendAt("ann", "10:31:00")
		if p := r.finish(); p.Late != 2 || p.Keys != 0 || p.Records != 4 {
			r.Errorf("the progress is %+v", p)
		}
		r.wantOutputs(first, `{"key":"ann","window_start":"11:00:00Z","window_end":"12:00:00Z","count":2}`)
		if letters := r.deadLetters(); len(letters) != 2 || !strings.HasPrefix(letters[0].Reason, "late") {
			r.Errorf("the dead letters are %+v", letters)
		}
	})
}

func TestAQuietSourceClosesWindows(t *testing.T) {
	bothWays(t, hourly(0), func(r *rig) {
		r.startWith("w")
		r.sendAt("ann", "10:59:59.8")
		p := r.await("the window closes", func(p control.Progress) bool { return p.Outputs > 0 })
		if p.Watermark.Hour() != 11 {
			r.Errorf("the watermark is %s", p.Watermark)
		}
		r.wantOutputs(`{"key":"ann","window_start":"10:00:00Z","window_end":"11:00:00Z","count":1}`)
	})
}

func TestAnIdleGroupsWindowClosesByTheOthersEvents(t *testing.T) {
	r := newRig(t, hourly(0))
	if r.groupOf("ann") == r.groupOf("eve") {
		t.Fatal("the keys share a group")
	}
	r.startWith("w")
	r.sendAt("ann", "10:00:00")
	r.wait()
	r.sendAt("eve", "11:00:00")
	r.wait()
	r.wantOutputs(`{"key":"ann","window_start":"10:00:00Z","window_end":"11:00:00Z","count":1}`)
}

func TestEmitChanges(t *testing.T) {
	s := hourly(0)
	s.Emit = "changes"
	r := newRig(t, s)
	r.startWith("w")
	r.sendAt("ann", "10:00:00", "10:01:00")
	r.wait()
	r.finish()
	const row = `{"key":"ann","window_start":"10:00:00Z","window_end":"11:00:00Z","count":2`
	r.wantOutputs(row+`,"open":true}`, row+"}")
}

// overdue emits an hour of event time after a key's latest event.
type overdue struct{}

func (overdue) Handle(c *keyed.Context, _ *counter, e event.Event) error {
	c.SetEventTimer("overdue", e.Time.Add(time.Hour))
	return nil
}

func (overdue) HandleTimer(c *keyed.Context, _ *counter, _ string) error {
	c.Emit(c.Watermark())
	return nil
}

func TestEventTimeTimersFollowTheWatermarkAndFireAtTheEnd(t *testing.T) {
	bothWays(t, spec.Spec{Keyed: spec.Keyed{Handler: "overdue", KeyGroups: 1}, EventTime: spec.EventTime{Time: "at"}}, func(r *rig) {
		handler := keyed.Define("overdue", overdue{})
		pr := r.startWith("w", handler)
		r.sendAt("ann", "10:00:00")
		r.sendAt("bob", "10:00:00.3")
		r.wait()
		pr.stop()
		r.startWith("w", handler)
		r.sendAt("eve", "11:00:00")
		r.await("an event fires one timer, and the quiet another", func(p control.Progress) bool { return p.Outputs == 2 })
		r.finish()
		r.wantOutputs(`"11:00:00.3Z"`, `"11:00:00Z"`, `"12:00:00Z"`)
	})
}
