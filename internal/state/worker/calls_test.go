package worker_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/deadletter/backlog"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/keyed"
)

// echoBut is echo, with another call for the key "bad".
func echoBut(bad func(*keyed.Context) error) keyed.Definition {
	return keyed.Define("echo", keyed.Func(func(c *keyed.Context, state *counter, e event.Event) error {
		if c.Key() == "bad" {
			if err := bad(c); err != nil {
				return err
			}
		}
		return echo(c, state, e)
	}))
}

func echoSpec() spec.Spec { return spec.Spec{Keyed: spec.Keyed{Handler: "echo"}} }

func (r *rig) sendTo(key string, n int) {
	r.publish(r.p.In().Group(r.groupOf(key)), fmt.Sprintf(`{"k":%q,"n":%d}`, key, n))
}

func TestAHungCallHoldsUpOnlyItsGroupUntilItIsSkipped(t *testing.T) {
	s := echoSpec()
	s.HandlerTimeout = 200 * time.Millisecond
	bothWays(t, s, func(r *rig) {
		release := make(chan struct{})
		defer close(release)
		r.startWith("a", echoBut(func(*keyed.Context) error { <-release; return nil }))
		r.sendTo("bad", 1)
		r.send(40, 20)
		others := int64(0)
		for key, n := range r.want {
			if r.groupOf(key) != r.groupOf("bad") {
				others += int64(n)
			}
		}
		r.await("the other groups to commit, and the call to be named", func(p control.Progress) bool {
			return p.Records == others && strings.Contains(p.Waiting, `key "bad" at stream sequence 1`)
		})
		if _, err := worker.Skip(r.Context(), r.p, (r.groupOf("bad")+1)%8); err == nil {
			r.Error("a group that is not stuck was skipped in")
		}
		_, err := worker.Skip(r.Context(), r.p, r.groupOf("bad"))
		r.must(err)
		r.wait()
		r.checkCounts()
		r.checkOutputs()
		if letters := r.deadLetters(); len(letters) != 1 || !strings.HasPrefix(letters[0].Reason, "skipped: ") {
			r.Errorf("the dead letters are %+v", letters)
		}
	})
}

func TestASlowCallIsMadeOnce(t *testing.T) {
	s := echoSpec()
	s.Set = []string{"shaped=true"} // so that the event lies in the engine's own memory
	r := newRig(t, s)
	var calls atomic.Int64
	r.startWith("a", echoBut(func(*keyed.Context) error { calls.Add(1); time.Sleep(250 * time.Millisecond); return nil }))
	for n := range 3 {
		r.sendTo("bad", n+1)
		r.send(20, 20)
	}
	r.want["bad"] = 3
	r.wait()
	r.checkCounts()
	if r.checkOutputs(); calls.Load() != 3 {
		t.Errorf("3 events took %d calls", calls.Load())
	}
}

func TestMaxAttemptsCountsErrorsAndTimeOuts(t *testing.T) {
	s := echoSpec()
	s.MaxAttempts, s.HandlerTimeout = 3, 300*time.Millisecond
	r := newRig(t, s)
	var calls atomic.Int64
	r.startWith("a", echoBut(func(c *keyed.Context) error {
		if calls.Add(1) < 3 {
			return errors.New("refused")
		}
		<-c.Context().Done()
		return nil
	}))
	r.sendTo("bad", 1)
	r.wait()
	const want = "--max-attempts 3 reached: the call took longer than --handler-timeout 300ms"
	if letters := r.deadLetters(); len(letters) != 1 || letters[0].Reason != want || calls.Load() != 3 {
		t.Errorf("after %d calls the dead letters are %+v", calls.Load(), letters)
	}
}

func TestAStopEndsACallAndDoesNotBlameItsEvent(t *testing.T) {
	s := echoSpec()
	s.MaxAttempts, s.HandlerTimeout = 1, time.Hour
	r := newRig(t, s)
	called := make(chan struct{}, 1)
	first := r.startWith("a", echoBut(func(c *keyed.Context) error {
		ctx := c.Context()
		called <- struct{}{}
		<-ctx.Done()
		return keyed.Permanent(ctx.Err())
	}))
	r.sendTo("bad", 1)
	<-called
	first.stop()
	r.startWith("b", echoHandler())
	r.want["bad"] = 1
	r.wait()
	r.checkCounts()
}

func TestAHungGroupsInputHoldsUpNoOtherAndIsNotLost(t *testing.T) {
	s := echoSpec()
	s.HandlerTimeout = time.Hour
	bothWays(t, s, func(r *rig) {
		release := make(chan struct{})
		handler := echoBut(func(c *keyed.Context) error {
			select {
			case <-release:
			case <-c.Context().Done():
			}
			return nil
		})
		r.start("a", worker.Config{Handlers: []keyed.Definition{handler}}, func(s *worker.Service) { s.HoldAtMost(1000) })
		send := func() (others int64) {
			r.want["bad"]++
			// More than is read again at a time, and in entries of several messages.
			r.publish(r.p.In().Group(r.groupOf("bad")), fmt.Sprintf(`{"k":"bad","n":%d,"pad":"%s"}`, r.want["bad"], strings.Repeat("x", 600<<10)))
			r.send(20, 20)
			for key, n := range r.want {
				if r.groupOf(key) != r.groupOf("bad") {
					others += int64(n)
				}
			}
			return others
		}
		for range 5 {
			send()
			others := send()
			r.await("the other groups to commit", func(p control.Progress) bool { return p.Records == others })
		}
		close(release)
		send()
		r.finish()
		r.checkCounts()
		r.checkOutputs()
	})
}

func TestAHungReplayHoldsUpNoOtherGroupsReplays(t *testing.T) {
	s := echoSpec()
	s.HandlerTimeout = time.Hour
	r := newRig(t, s)
	var mended atomic.Bool
	release := make(chan struct{})
	r.startWith("a", keyed.Define("echo", keyed.Func(func(c *keyed.Context, state *counter, e event.Event) error {
		if !mended.Load() {
			return keyed.Permanent(errors.New("refused"))
		} else if c.Key() == "bad" {
			select {
			case <-release:
			case <-c.Context().Done():
			}
		}
		return echo(c, state, e)
	})))
	keys := []string{"bad", "key0"}
	if r.groupOf(keys[0]) == r.groupOf(keys[1]) {
		t.Fatal("the keys share a group")
	}
	for _, key := range keys {
		r.want[key] = 1
		r.sendTo(key, 1)
	}
	r.wait()
	mended.Store(true)
	for _, key := range keys {
		r.replay(key)
	}
	natstest.Eventually(t, "the second replay", func() bool { return len(r.messages(r.p.Out())) == 1 })
	r.want["bad"]++
	r.sendTo("bad", 2)
	close(release)
	r.finish()
	r.checkCounts()
	r.checkOutputs()
}

func TestNoEventOvertakesASlowReplayWhileAnotherGroupIsAtAnEarlierOne(t *testing.T) {
	s := echoSpec()
	s.HandlerTimeout = time.Hour
	r := newRig(t, s)
	const earlier, slow, bystander, letters = "bad", "key0", "key1", 60
	if a, b, c := r.groupOf(earlier), r.groupOf(slow), r.groupOf(bystander); a == b || b == c || a == c {
		t.Fatal("the keys share a group")
	}
	var mended, slowCalled atomic.Bool
	release := map[string]chan struct{}{earlier: make(chan struct{}), slow: make(chan struct{})}
	releaseSlow := sync.OnceFunc(func() { close(release[slow]) })
	r.startWith("a", keyed.Define("echo", keyed.Func(func(c *keyed.Context, state *counter, e event.Event) error {
		switch key := c.Key(); {
		case !mended.Load():
			return keyed.Permanent(errors.New("refused"))
		case key == earlier && state.Count > 0:
			releaseSlow()
			time.Sleep(5 * time.Millisecond) // so that its entry stays in hand for several turns
		case key != bystander:
			slowCalled.CompareAndSwap(false, key == slow)
			select {
			case <-release[key]:
			case <-c.Context().Done():
			}
		}
		return echo(c, state, e)
	})))
	for n := range letters {
		r.sendTo(earlier, n+1)
	}
	r.sendTo(slow, 1)
	r.wait()
	mended.Store(true)
	r.replay(earlier)
	r.replay(slow)
	natstest.Eventually(t, "the second replay's call", slowCalled.Load)
	r.sendTo(slow, 2)
	r.sendTo(bystander, 1)
	natstest.Eventually(t, "the events to be read", func() bool { return len(r.messages(r.p.Out())) == 1 })
	close(release[earlier])
	r.want = map[string]int{earlier: letters, slow: 2, bystander: 1}
	r.finish()
	r.checkCounts()
	r.checkOutputs()
}

// replay brings back the dead letters of a key.
func (r *rig) replay(key string) {
	var filter deadletter.Filter
	for _, l := range r.deadLetters() {
		if strings.Contains(string(l.Data), key) {
			filter.IDs = append(filter.IDs, l.ID)
		}
	}
	b, err := backlog.Open(r.Context(), r.p, nil, filter)
	r.must(err)
	_, err = b.Replay(r.Context())
	r.must(err)
}
