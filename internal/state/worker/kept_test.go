package worker_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/keyed"
)

type largeState struct {
	Count int `json:"count"`
	Pad   string
	Mean  float64
	IDs   int64 // the sum of those that it has emitted
}

func TestACallThatGoesWrongLeavesNoTraceInALargeState(t *testing.T) {
	t.Parallel()
	refuse := func(*keyed.Context, *largeState) error { return keyed.Permanent(errors.New("refused")) }
	for name, bad := range map[string]func(*keyed.Context, *largeState) error{
		"refused":            refuse,
		"refused, random":    refuse,
		"refused, slow redo": refuse,
		"error":              func(*keyed.Context, *largeState) error { return errors.New("refused") },
		"NaN":                func(_ *keyed.Context, s *largeState) error { s.Mean = math.NaN(); return nil },
		"slow":               func(c *keyed.Context, s *largeState) error { time.Sleep(200 * time.Millisecond); return refuse(c, s) },
		"hung":               func(c *keyed.Context, s *largeState) error { <-c.Context().Done(); s.Count++; return nil },
	} {
		t.Run(name, func(t *testing.T) {
			s := echoSpec()
			s.MaxAttempts, s.HandlerTimeout = 1, time.Second
			r := newRig(t, s)
			var ids atomic.Int64
			r.startWith("a", keyed.Define("echo", keyed.Func(func(c *keyed.Context, s *largeState, e event.Event) error {
				if s.Count, s.Pad = s.Count+1, strings.Repeat("x", 600); e.Type() == "bad" {
					return bad(c, s)
				}
				id := int64(s.Count)
				if strings.Contains(name, "random") {
					id = ids.Add(1)
				} else if strings.Contains(name, "slow") && s.Count == 3 {
					time.Sleep(200 * time.Millisecond)
				}
				s.IDs += id
				c.Emit(id)
				return nil
			})))
			const good = `{"k":"a"}`
			r.publish(r.p.In().Subject(), good, good, good, good, `{"k":"a","type":"bad"}`, good, good)
			r.wait()
			var sum int64
			outputs := r.messages(r.p.Out())
			for _, m := range outputs {
				var id int64
				_, err := fmt.Sscan(string(m.Data), &id)
				r.must(err)
				sum += id
			}
			entry, _, err := worker.StateOf(r.Context(), r.p, "a")
			r.must(err)
			got := strings.ReplaceAll(string(entry.State), "x", "")
			if want := fmt.Sprintf(`{"count":6,"Pad":"","Mean":0,"IDs":%d}`, sum); got != want || len(outputs) != 6 || len(r.deadLetters()) != 1 {
				t.Errorf("got %s, %d outputs and %+v; want %s, 6 and one dead letter", got, len(outputs), r.deadLetters(), want)
			}
		})
	}
}
