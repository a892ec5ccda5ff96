package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/keyed"
)

func countSpec() spec.Spec { return spec.Spec{Keyed: spec.Keyed{Aggregate: "count"}} }

// answer starts a worker that answers requests, and owns no group.
func (r *rig) answer(name string, config worker.Config) {
	r.answerAs(name, worker.New(prometheus.NewRegistry(), name, config))
}

func (r *rig) answerAs(name string, s *worker.Service) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	registry := controltest.Registry(r, r.nats.JetStream())
	running.Go(func() { s.Answer(ctx, registry, nil) })
	r.Cleanup(func() { cancel(); running.Wait() })
	natstest.Eventually(r, "an answer", func() bool {
		_, err := wire.Ask(ctx, r.p.Conn(), wire.LookUpSubject("test")+"."+name, []byte("0"))
		return err == nil
	})
}

func (r *rig) wantAnswer(key, want string) {
	r.Helper()
	a, err := wire.LookUp(r.Context(), r.p.Conn(), "test", key)
	if r.must(err); string(a.State) != want {
		r.Fatalf("key %s has %s, want %s", key, a.State, want)
	}
}

func TestAWorkerWithoutTheGroupNeverAnswersFromAnOldCopy(t *testing.T) {
	r := newRig(t, countSpec())
	r.answer("other", worker.Config{})
	r.wantAnswer("key0", "null")
	for round := range 4 {
		owner := r.startWith(fmt.Sprint("owner", round))
		r.send(30, 10)
		r.wait()
		r.wantAnswer("key0", fmt.Sprintf(`{"count":%d}`, r.want["key0"]))
		owner.stop()
	}
}

func TestExactlyOneWorkerAnswersAndAWrongKeyIsRefused(t *testing.T) {
	s := countSpec()
	s.KeyType = "int32"
	r := newRig(t, s)
	r.answer("a", worker.Config{})
	r.answer("b", worker.Config{})
	for _, key := range []string{"ann", "", "4294967296", "\xff", strings.Repeat("0", 5000)} {
		if _, err := wire.LookUp(t.Context(), r.p.Conn(), "test", key); !errors.As(err, new(*spec.Error)) {
			t.Errorf("key %q gives %v", key, err)
		}
	}
	replies, err := r.p.Conn().SubscribeSync("reply")
	r.must(errors.Join(err, r.p.Conn().PublishRequest("millrace.test.get", "reply", []byte("042"))))
	reply, err := replies.NextMsg(natstest.Deadline)
	if r.must(err); string(reply.Data) != `{"key":42,"state":null}` {
		t.Errorf("the reply is %s", reply.Data)
	}
	if _, err := replies.NextMsg(200 * time.Millisecond); err == nil {
		t.Error("there is a second reply")
	}
}

func TestAnOwnerAnswersWithWhatIsCommittedAndNeverOnceItsGroupIsTaken(t *testing.T) {
	s := countSpec()
	s.KeyGroups = 1
	r := newRig(t, s)
	owner := r.startWith("a")
	r.answerAs("a", owner.worker)
	for range 3 {
		r.send(30, 10)
		r.wait()
		r.wantAnswer("key0", fmt.Sprintf(`{"count":%d}`, r.want["key0"]))
	}
	// The owner is idle and is told nothing, so only the look-ups can find out.
	mend, err := worker.NewMend(t.Context(), r.p, "key0", []byte(`{"count":100}`), nil)
	r.must(errors.Join(err, mend.CommitAndDie(t.Context(), r.p, 0)))
	var askers sync.WaitGroup
	for range 8 {
		askers.Go(func() {
			if a, err := wire.LookUp(t.Context(), r.p.Conn(), "test", "key0"); err != nil || string(a.State) != `{"count":100}` {
				t.Errorf("got %s and %v", a.State, err)
			}
		})
	}
	askers.Wait()
	r.wantAnswer("key0", `{"count":100}`)
}

func TestLookUpsThatHangHoldUpNeitherOthersNorTheStop(t *testing.T) {
	r := newRig(t, echoSpec())
	old := r.startWith("old", keyed.Define("echo", keyed.Func(echo)))
	r.sendTo("old", 1)
	r.wait()
	old.stop()

	release := make(chan struct{})
	t.Cleanup(func() { close(release) }) // after the worker has stopped
	owner := r.startWith("new", keyed.Define("echo", keyed.Func(echo), keyed.Migrate(1, func(_ int, state json.RawMessage) (json.RawMessage, error) {
		<-release
		return state, nil
	})))
	r.answerAs("new", owner.worker)
	r.sendTo("new", 1)
	r.wait()
	for range 300 {
		r.must(r.p.Conn().PublishRequest("millrace.test.get", "nobody", []byte("old")))
	}
	if a, err := wire.LookUp(t.Context(), r.p.Conn(), "test", "new"); err != nil || string(a.State) == "null" {
		t.Errorf("got %s and %v", a.State, err)
	}
}
