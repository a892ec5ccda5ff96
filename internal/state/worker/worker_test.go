package worker_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/keyed"
)

func TestAggregatesAndDeadLetters(t *testing.T) {
	bothWays(t, spec.Spec{Keyed: spec.Keyed{Aggregate: "count,sum(n)"}}, func(r *rig) {
		pr := r.startWith("w")
		r.send(1000, 30)
		bad := []string{`not json`, `{"n":1}`, `{"k":"key0","n":"many"}`}
		r.publish(r.p.In().Group(r.groupOf("key0")), bad...)
		r.wait()
		r.checkCounts()
		r.send(3, 1)

		done := r.finish()
		if done.Records != 1003 || done.Keys != 30 || done.DeadLetters != 3 || len(done.Causes) != 3 {
			r.Errorf("progress is %+v", done)
		}
		pr.running.Wait() // both loops return by themselves
		r.checkCounts()
		for i, letter := range r.deadLetters() {
			if string(letter.Data) != bad[i] || letter.Index != i || letter.Seq == 0 {
				r.Errorf("dead letter %d is %+v", i, letter)
			}
		}
		entry, found, err := worker.StateOf(r.Context(), r.p, "key0")
		if r.must(err); !found || string(entry.State) != `{"count":37,"sum(n)":703}` {
			r.Errorf("the state of key0 is %s", entry.State)
		}
		top, err := worker.Top(r.Context(), r.p, 2)
		if r.must(err); len(top) != 2 || string(top[0].Key)+string(top[1].Key) != `"key0""key1"` {
			r.Errorf("the top keys are %+v", top)
		}
	})
}

func TestAnEmptyPipelineFinishes(t *testing.T) {
	bothWays(t, spec.Spec{Keyed: spec.Keyed{Aggregate: "count"}}, func(r *rig) {
		r.startWith("w")
		if done := r.finish(); done.Records != 0 {
			r.Errorf("progress is %+v", done)
		}
	})
}

func TestOutputsArePackedOnlyIfManyAndAskedFor(t *testing.T) {
	t.Parallel()
	for pack, want := range map[bool]int{true: 11, false: worker.MaxPlainOutputs + 11} {
		t.Run(fmt.Sprint("pack-outputs=", pack), func(t *testing.T) {
			r := newRig(t, spec.Spec{Keyed: spec.Keyed{Handler: "echo", KeyGroups: 1}, KeyedOutput: spec.KeyedOutput{PackOutputs: pack}})
			// One event makes all of a commit's outputs: a commit can come between any two events.
			r.startWith("w", keyed.Define("echo", keyed.Func(func(c *keyed.Context, s *counter, e event.Event) error {
				var in numbered
				err := e.Decode(&in)
				for s.Count < in.N {
					s.Count++
					c.Emit(numbered{in.K, s.Count})
				}
				return err
			})))
			for _, r.want["a"] = range []int{10, 10 + worker.MaxPlainOutputs + 1} {
				r.publish(r.p.In().Subject(), fmt.Sprintf(`{"k":"a","n":%d}`, r.want["a"]))
				r.wait()
			}
			r.finish()
			if r.checkOutputs(); len(r.messages(r.p.Out())) != want {
				r.Errorf("there are %d messages, want %d", len(r.messages(r.p.Out())), want)
			}
		})
	}
}

func TestAChainedPipelineSeesEachOutputOnce(t *testing.T) {
	first := newRig(t, spec.Spec{Keyed: spec.Keyed{Handler: "echo"}})
	second := rigOn(t, first.nats, spec.Spec{Name: "second", Source: spec.Source{From: "test"}, Keyed: spec.Keyed{Handler: "echo", KeyGroups: 3}})
	for range 3 {
		a, b := first.startWith("a", echoHandler()), second.startWith("b", echoHandler())
		first.send(300, 20)
		first.wait()
		a.stop()
		b.stop()
	}
	second.want = first.want
	second.startWith("b", echoHandler())
	second.finish()
	second.checkCounts()
	second.checkOutputs()
}

func TestExpiredOutputsHaltAReaderAndNotTheRelay(t *testing.T) {
	first := newRig(t, spec.Spec{Keyed: spec.Keyed{Handler: "echo"}, Storage: spec.Storage{OutputRetention: time.Millisecond}})
	late := rigOn(t, first.nats, spec.Spec{Name: "late", Source: spec.Source{From: "test"}, Keyed: spec.Keyed{Aggregate: "count"}})
	pr := first.startWith("a", echoHandler())
	first.send(1, 1) // the stream's first message stays, as its group's last
	first.wait()
	group := first.groupOf("key0")
	key := "x"
	for first.groupOf(key) == group {
		key += "x"
	}
	line := func(n int) string { return fmt.Sprintf(`{"k":%q,"n":%d}`, key, n) }
	first.publish(first.p.In().Subject(), line(1), line(2), line(3))
	first.wait()
	pr.stop()
	natstest.Eventually(t, "the outputs expire", func() bool {
		return first.p.Expire(t.Context(), control.Keyed) == nil && len(first.messages(first.p.Out())) == 2
	})
	late.halt(late.startWith("b"), "sequences 2 to 3")

	first.startWith("a", echoHandler())
	first.publish(first.p.In().Subject(), line(4))
	first.finish()
	if out := first.messages(first.p.Out()); len(out) != 3 || string(out[2].Data) != line(4) {
		t.Errorf("the outputs are %+v", out)
	}
}

// placed is echo, and remembers its latest assignment.
type placed struct {
	atomic.Pointer[keyed.Assignment]
}

func (*placed) Handle(c *keyed.Context, s *counter, e event.Event) error { return echo(c, s, e) }
func (p *placed) HandleAssignment(a keyed.Assignment)                    { p.Store(&a) }

func TestOnlyWorkersWithTheHandlerShareItsGroups(t *testing.T) {
	r := newRig(t, spec.Spec{Keyed: spec.Keyed{Handler: "placed"}})
	first := new(placed)
	told := func(parallelism int) {
		natstest.Eventually(t, fmt.Sprint("the handler is told of ", parallelism, " workers"), func() bool {
			a := first.Load()
			return a != nil && a.Index == 0 && a.Parallelism == parallelism && a.KeyGroups == 8 && len(a.Groups) == 8/parallelism
		})
	}
	r.startWith("without", echoHandler()) // it still shuffles
	r.startWith("first", keyed.Define("placed", first))
	told(1)
	second := r.startWith("second", keyed.Define("placed", new(placed)))
	told(2)
	second.stop()
	told(1)
	r.send(100, 20)
	r.finish()
	r.checkCounts()
}

func TestHandlersSeeTheSourcesMessage(t *testing.T) {
	r := newRig(t, spec.Spec{Keyed: spec.Keyed{Handler: "tell"}})
	m := streams.Message{Subject: r.p.In().Subject("orders"), Header: map[string][]string{"Trace": {"t1"}}, Data: []byte(`{"k":"a"}`)}
	_, err := r.p.In().Publish(t.Context(), m)
	r.must(err)
	stored := r.messages(r.p.In())[0]
	r.startWith("w", keyed.Define("tell", keyed.Func(func(c *keyed.Context, _ *counter, e event.Event) error {
		c.Emit(fmt.Sprintf("%s %s %d %d", e.Subject, e.Header["Trace"], e.Time.UnixNano(), e.Sequence))
		return nil
	})))
	r.finish()
	want := fmt.Sprintf(`"%s [t1] %d 1"`, m.Subject, stored.Time.UnixNano())
	if out := r.messages(r.p.Out()); len(out) != 1 || string(out[0].Data) != want {
		t.Errorf("got %+v, want %s", out, want)
	}
}

func TestRecordsLargerThanAMessage(t *testing.T) {
	r := newRig(t, spec.Spec{Keyed: spec.Keyed{Handler: "echo"}})
	pad := strings.Repeat("x", 3<<20)
	lines := []string{`{"k":"a","n":1,"pad":"` + pad + `"}`, `{"k":"a","n":7,"pad":"` + pad + `"}`, `{"pad":"` + pad + `"}`}
	for i, line := range lines {
		m, err := r.p.Source.PutBlob(t.Context(), "file", int64(i), streams.Message{Subject: r.p.Inputs().Subject("file", "0"), Data: []byte(line)})
		r.must(err)
		_, err = r.p.Inputs().Publish(t.Context(), m)
		r.must(err)
	}
	r.want["a"] = 1
	r.startWith("w", echoHandler())
	r.finish()
	r.checkCounts()
	var dead []string
	for _, letter := range r.deadLetters() {
		dead = append(dead, string(letter.Data))
	}
	if slices.Sort(dead); !slices.Equal(dead, lines[1:]) {
		t.Errorf("the %d dead letters are not the last two records", len(dead))
	}
}

func TestAFailingRecordHoldsUpItsGroupAlone(t *testing.T) {
	bothWays(t, spec.Spec{Keyed: spec.Keyed{Handler: "flaky"}}, func(r *rig) {
		var mended atomic.Bool
		flaky := keyed.Define("flaky", keyed.Func(func(c *keyed.Context, s *counter, e event.Event) error {
			if err := echo(c, s, e); err != nil || c.Key() != "key0" || s.Count != 3 || mended.Load() {
				return err
			}
			return errors.New("the database is away")
		}))
		pr := r.startWith("w", flaky)
		r.send(200, 20)
		r.send(200, 20)
		held := r.groupOf("key0")
		others := 0
		for key, n := range r.want {
			if r.groupOf(key) != held {
				others += n
			}
		}
		r.await("the other groups are applied, and the error shows", func(p control.Progress) bool {
			return strings.Contains(p.Waiting, "the database is away") && p.Load[held] > 0 && p.Records-p.Load[held] == int64(others)
		})
		pr.stop() // its position is within a pack
		r.startWith("next", flaky)
		r.await("the next owner fails too", func(p control.Progress) bool {
			return len(p.Workers) == 1 && p.Workers[0].ID == "next" && p.Workers[0].Retrying != ""
		})
		mended.Store(true)
		r.finish()
		r.checkCounts()
		r.checkOutputs()
	})
}

// alarm emits once a key has been quiet for a while.
type alarm struct{ after time.Duration }

func (a alarm) Handle(c *keyed.Context, s *counter, e event.Event) error {
	s.Count++
	if _, cancels := e.Field("cancel"); cancels {
		c.CancelTimer("quiet")
	} else {
		c.SetTimer("quiet", c.Now().Add(a.after))
	}
	return nil
}

func (alarm) HandleTimer(c *keyed.Context, _ *counter, _ string) error {
	c.Emit(c.Key())
	return nil
}

func TestTimersSurviveARestartAndWaitForTheBacklog(t *testing.T) {
	bothWays(t, spec.Spec{Keyed: spec.Keyed{Handler: "alarm", KeyGroups: 1}}, func(r *rig) {
		// The cancelling record must be stored before the timer is due, which a slow machine can miss.
		for after := time.Second; !cancelsInTime(r, after); after *= 4 {
			if after > time.Minute {
				r.Fatalf("a worker takes more than %s to start, commit and stop", after)
			}
			r = rigOn(r.T, natstest.Start(r.T), r.spec)
		}
		r.await("a timer fires", func(p control.Progress) bool { return p.Outputs > 0 })
		r.finish()
		if out := r.messages(r.p.Out()); len(out) != 1 || string(out[0].Data) != `"rings"` {
			r.Errorf("the outputs are %+v", out)
		}
	})
}

// cancelsInTime has one worker set two timers, and another start when both are
// due and the record that cancels one is in its backlog.
func cancelsInTime(r *rig, after time.Duration) bool {
	handler, subject := keyed.Define("alarm", alarm{after}), r.p.In().Group(0)
	pr := r.startWith("w", handler)
	set := time.Now()
	r.publish(subject, `{"k":"rings"}`, `{"k":"cancelled"}`)
	r.wait()
	pr.stop()
	r.publish(subject, `{"k":"cancelled","cancel":true}`)
	if time.Since(set) >= after {
		return false
	}
	time.Sleep(after)
	r.startWith("w", handler)
	return true
}

func TestNothingGrowsWithHistory(t *testing.T) {
	r := newRig(t, spec.Spec{Keyed: spec.Keyed{Handler: "keep"}})
	keep := keyed.Define("keep", keyed.Func(func(_ *keyed.Context, s *struct {
		Count int
		Last  string
	}, e event.Event) error {
		s.Count, s.Last = s.Count+1, string(e.Data)
		return nil
	}))
	pr := r.startWith("w", keep)
	const size, events = 400 << 10, 50
	for range events { // all in one group, so the others are idle
		r.publish(r.p.In().Subject(), `{"k":"a","pad":"`+strings.Repeat("x", size)+`"}`)
		r.want["a"]++
		r.wait()
	}
	for c, most := range map[layout.Channel]uint64{r.p.Shuffle(): 3 * wire.ShuffleSweep, r.p.States(): 5 * size} {
		natstest.Eventually(t, c.Name()+" is trimmed", func() bool {
			info, err := c.Info(t.Context())
			return err == nil && info.State.Bytes < most && info.State.NumSubjects == 8
		})
	}
	pr.stop()
	r.startWith("w", keep)
	r.send(100, 20)
	r.finish()
	r.checkCounts()
}
