package keyed_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/keyed"
	"github.com/millrace/millrace/keyed/keyedtest"
)

type tally struct {
	N    int
	Seen map[string]float64 `json:",omitempty"`
}

// script is a handler whose parts a test supplies.
type script struct {
	event      func(*keyed.Context, *tally, event.Event) error
	timer      func(*keyed.Context, *tally, string) error
	misaligned func(*keyed.Output, keyed.Misaligned) error
	shares     []keyed.Assignment
}

func (s *script) Handle(c *keyed.Context, t *tally, e event.Event) error {
	t.N++
	if s.event == nil {
		return nil
	}
	return s.event(c, t, e)
}

func (s *script) HandleTimer(c *keyed.Context, t *tally, name string) error {
	c.Emit(fmt.Sprintf("%s %s %s n=%d", c.Now().Format("04:05"), c.Key(), name, t.N))
	if s.timer == nil {
		return nil
	}
	return s.timer(c, t, name)
}

func (s *script) HandleMisaligned(out *keyed.Output, m keyed.Misaligned, _ event.Event) error {
	return s.misaligned(out, m)
}

func (s *script) HandleAssignment(a keyed.Assignment) { s.shares = append(s.shares, a) }

func start(t *testing.T, s *script, options ...keyed.Option) *keyedtest.Pipeline {
	return keyedtest.New(t, keyed.Define("script", s, options...), keyedtest.Config{Key: "k", KeyGroups: 4, OnMisaligned: "dead-letter"})
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

// count returns a key's N, or -1 if it has no state.
func count(p *keyedtest.Pipeline, key string) int {
	if s, ok := keyedtest.State[tally](p, key); ok {
		return s.N
	}
	return -1
}

func TestAFailedCallHasNoEffects(t *testing.T) {
	for name, c := range map[string]struct {
		fail          func(*keyed.Context, *tally) error
		retry, reason string
	}{
		"error":     {fail: func(*keyed.Context, *tally) error { return errors.New("no database") }, retry: `key "a" at stream sequence 2: no database`},
		"panic":     {fail: func(*keyed.Context, *tally) error { panic("oops") }, retry: "keyed_test.go:"},
		"permanent": {fail: func(*keyed.Context, *tally) error { return fmt.Errorf("x: %w", keyed.Permanent(errors.New("bad"))) }, reason: "x: bad"},
		"NaN state": {fail: func(_ *keyed.Context, s *tally) error { s.Seen["x"] = math.NaN(); return nil }, reason: "encode the state"},
		"bad emit":  {fail: func(c *keyed.Context, _ *tally) error { c.Emit(make(chan int)); return nil }, reason: "encode an output"},
		"huge emit": {fail: func(c *keyed.Context, _ *tally) error { c.Emit(strings.Repeat("x", 1<<20)); return nil }, reason: "over the limit"},
		"no name":   {fail: func(c *keyed.Context, _ *tally) error { c.SetTimer("", c.Now()); return nil }, reason: "timer's name"},
	} {
		t.Run(name, func(t *testing.T) {
			p := start(t, &script{event: func(ctx *keyed.Context, s *tally, e event.Event) error {
				if e.Type() != "bad" {
					s.Seen = map[string]float64{"x": 1}
					return nil
				}
				s.Seen["x"] = 2
				ctx.Emit("lost")
				ctx.DeadLetter("lost")
				ctx.SetTimer("lost", ctx.Now())
				return c.fail(ctx, s)
			}})
			p.Send(`{"k":"a"}`)
			err := p.Try(`{"k":"a","type":"bad"}`)
			p.Advance(time.Hour)
			state, _ := keyedtest.State[tally](p, "a")
			equal(t, state, tally{N: 1, Seen: map[string]float64{"x": 1}})
			equal(t, p.Outputs(), nil)
			dead := p.DeadLetters()
			if c.retry != "" && (err == nil || !strings.Contains(err.Error(), c.retry) || len(dead) > 0) {
				t.Fatalf("got %v and %v, want a retry for %q", err, dead, c.retry)
			}
			if c.reason != "" && (err != nil || len(dead) != 1 || !strings.Contains(dead[0].Reason, c.reason)) {
				t.Fatalf("got %v and %v, want a dead letter for %q", err, dead, c.reason)
			}
		})
	}
}

func TestOwnDeadLetterKeepsOtherEffects(t *testing.T) {
	p := start(t, &script{event: func(c *keyed.Context, _ *tally, e event.Event) error {
		c.DeadLetter("over budget")
		c.Emit("<kept>")
		c.Emit(e.Data)
		return nil
	}})
	p.Send(`{"k":"a"}`)
	equal(t, count(p, "a"), 1)
	equal(t, p.Outputs(), []string{`"<kept>"`, `{"k":"a"}`})
	equal(t, p.DeadLetters(), []keyedtest.DeadLetter{{Reason: "over budget", Data: `{"k":"a"}`}})
}

func TestHandlerSeesTheEvent(t *testing.T) {
	h := keyed.Func(func(c *keyed.Context, seen *string, e event.Event) error {
		*seen = fmt.Sprint(c.Key(), " ", c.Group(), " ", e.Type(), " ", e.Subject, " ", e.Header["Trace"], " ", e.Time.Year(), " ", c.Now().Year())
		return nil
	})
	p := keyedtest.New(t, keyed.Define("view", h), keyedtest.Config{Key: "k", KeyType: "int64", Time: "at"})
	p.Send(event.Event{Data: []byte(`{"k":"042","type":"t","at":"1999-01-01"}`), Subject: "s.x", Header: map[string][]string{"Trace": {"7"}}}, `{"k":42}`)
	seen, _ := keyedtest.State[string](p, "42")
	equal(t, seen, fmt.Sprint("42 ", p.Group("42"), " t s.x [7] 1999 2026"))
	if dead := p.DeadLetters(); len(dead) != 1 || !strings.Contains(dead[0].Reason, "time field `at`") {
		t.Fatalf("dead letters: %v", dead)
	}
}

func TestDelete(t *testing.T) {
	p := start(t, &script{event: func(c *keyed.Context, s *tally, e event.Event) error {
		if e.Type() != "" {
			c.Delete()
		}
		if e.Type() == "again" {
			s.N += 10
		}
		return nil
	}})
	p.Send(`{"k":"a"}`, `{"k":"a","type":"delete"}`, `{"k":"b"}`, `{"k":"b","type":"again"}`)
	p.Restart()
	equal(t, []int{count(p, "a"), count(p, "b")}, []int{-1, 10})
}

func TestTimersAreReplacedCancelledAndSurviveRestarts(t *testing.T) {
	p := start(t, &script{
		event: func(c *keyed.Context, _ *tally, e event.Event) error {
			c.SetTimer("idle", c.Now().Add(time.Minute))
			if e.Type() == "cancel" {
				c.CancelTimer("idle")
			}
			return nil
		},
		timer: func(c *keyed.Context, s *tally, name string) error {
			if s.N++; s.N < 4 {
				c.SetTimer(name, c.Now().Add(time.Minute))
			}
			return nil
		},
	})
	p.Send(`{"k":"a"}`, `{"k":"b"}`)
	p.Advance(30 * time.Second)
	p.Send(`{"k":"a"}`, `{"k":"b","type":"cancel"}`)
	p.Restart()
	p.Advance(time.Hour)
	p.Restart()
	p.Advance(time.Hour)
	equal(t, p.Outputs(), []string{`"01:30 a idle n=2"`, `"02:30 a idle n=3"`})
}

func TestAFailedTimerIsRetriedOrDeadLettered(t *testing.T) {
	failure := errors.New("busy")
	p := start(t, &script{
		event: func(c *keyed.Context, _ *tally, _ event.Event) error {
			c.SetTimer("t", c.Now().Add(time.Second))
			return nil
		},
		timer: func(_ *keyed.Context, s *tally, _ string) error { s.N = 99; return failure },
	})
	p.Send(`{"k":"a"}`)
	if err := p.TryAdvance(time.Minute); !errors.Is(err, failure) {
		t.Fatalf("got %v", err)
	}
	if err := p.Try(`{"k":"a"}`); !errors.Is(err, failure) {
		t.Fatalf("an event overtook the failing timer: %v", err)
	}
	failure = keyed.Permanent(failure)
	p.Advance(time.Hour)
	equal(t, count(p, "a"), 1)
	equal(t, p.Outputs(), nil)
	equal(t, p.DeadLetters(), []keyedtest.DeadLetter{{Reason: "busy", Data: `{"key":"a","timer":"t","due":"2026-01-01T00:00:01Z"}`}})
}

func TestTTL(t *testing.T) {
	p := start(t, &script{event: func(c *keyed.Context, _ *tally, e event.Event) error {
		if e.Type() == "timers" {
			c.SetTimer("with", c.Now().Add(time.Minute))
			c.SetTimer("after", c.Now().Add(2*time.Minute))
		}
		return nil
	}}, keyed.TTL(time.Minute))
	p.Send(`{"k":"a"}`, `{"k":"b","type":"timers"}`)
	p.Advance(59 * time.Second)
	p.Send(`{"k":"a"}`)
	p.Restart()
	p.Advance(59 * time.Second)
	equal(t, []int{count(p, "a"), count(p, "b")}, []int{2, -1})
	p.Advance(2 * time.Second)
	equal(t, []int{count(p, "a"), count(p, "b")}, []int{-1, -1})
	equal(t, p.Outputs(), []string{`"01:00 b with n=1"`, `"02:00 b after n=0"`})
}

func TestHandlerTakesMisalignedEvents(t *testing.T) {
	var failure error
	p := start(t, &script{misaligned: func(out *keyed.Output, m keyed.Misaligned) error { out.Emit(m); return failure }})
	own := p.Group("a")
	other := (own + 1) % 4
	p.Send(`{"k":"a"}`)
	equal(t, p.TryGroup(other, `{"k":"a"}`), nil)
	if failure = errors.New("sink is down"); p.TryGroup(other, `{"k":"a"}`) == nil {
		t.Fatal("a failure of the sink lost the event")
	}
	equal(t, count(p, "a"), 1)
	equal(t, p.DeadLetters(), nil)
	equal(t, p.Outputs(), []string{fmt.Sprintf(`{"Key":"a","Belongs":%d,"Arrived":%d}`, own, other)})
}

func TestHandlerLearnsItsAssignment(t *testing.T) {
	s := &script{}
	start(t, s).Rebalance(1, 2)
	equal(t, s.shares, []keyed.Assignment{
		{Index: 0, Parallelism: 1, KeyGroups: 4, Groups: []int{0, 1, 2, 3}},
		{Index: 1, Parallelism: 2, KeyGroups: 4, Groups: []int{2, 3}},
	})
}

type nothing[S any] struct{}

func (nothing[S]) Handle(*keyed.Context, *S, event.Event) error { return nil }

type wrongTimer struct{ nothing[int] }

func (wrongTimer) HandleTimer(*keyed.Context, string) {}

func TestDefineFindsSilentMistakes(t *testing.T) {
	type private struct{ total int } //nolint:unused // only its declaration matters
	for want, d := range map[string]keyed.Definition{
		"field total":                       keyed.Define("h", nothing[map[string][]private]{}),
		"chan int":                          keyed.Define("h", nothing[struct{ C chan int }]{}),
		"HandleTimer would never be called": keyed.Define("h", wrongTimer{}),
		"could not be read back":            keyed.Define("h", nothing[struct{ Last error }]{}),
		"map[float64]int":                   keyed.Define("h", nothing[map[float64]int]{}),
		"name is empty":                     keyed.Define("", nothing[int]{}),
		"negative":                          keyed.Define("h", nothing[int]{}, keyed.TTL(-1)),
		"must come from keyed.Define":       {},
	} {
		if err := d.Err(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	type sound struct {
		At    time.Time
		Next  *sound
		Days  map[time.Time]map[uint8]any
		Cache private `json:"-"`
	}
	if err := keyed.Define("h", nothing[sound]{}).Err(); err != nil {
		t.Error(err)
	}
}
