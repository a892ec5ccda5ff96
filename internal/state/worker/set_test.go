package worker_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/keyed"
)

func TestSetMendsTheStateOnWhichAGroupIsStuck(t *testing.T) {
	r := newRig(t, echoSpec())
	strict := keyed.Define("echo", keyed.Func(func(c *keyed.Context, state *counter, e event.Event) error {
		if err := echo(c, state, e); err != nil {
			return errors.New("out of order")
		}
		return nil
	}))
	r.startWith("a", strict)
	r.answer("b", worker.Config{Handlers: []keyed.Definition{strict}})
	r.sendTo("ann", 8)
	r.await("the group to be stuck", func(p control.Progress) bool { return strings.Contains(p.Waiting, "out of order") })
	for _, wrong := range []string{`{"count":"7"}`, `{"cuont":7}`, `[]`, `null`, `{"count":7} 1`} {
		if _, err := worker.NewMend(t.Context(), r.p, "ann", []byte(wrong), nil); !errors.As(err, new(*spec.Error)) {
			t.Errorf("%s gives %v", wrong, err)
		}
	}
	large := []byte(`{"count":` + strings.Repeat(" ", int(r.p.Conn().MaxPayload())) + `7}`)
	if _, err := worker.NewMend(t.Context(), r.p, "ann", large, nil); !errors.As(err, new(*spec.Error)) || !strings.Contains(err.Error(), "the binary") {
		t.Errorf("a state that fits no message gives %v", err)
	}
	_, err := worker.NewMend(t.Context(), r.p, "ann", large, []keyed.Definition{strict})
	r.must(err)
	mend, err := worker.NewMend(t.Context(), r.p, "ann", []byte(`{"count": 7}`), nil)
	r.must(err)
	_, _, err = mend.Commit(t.Context(), r.p)
	r.must(err)
	r.wait()
	r.wantAnswer("ann", `{"count":8}`)
}

func TestTheRowOfASetThatDiesIsEmitted(t *testing.T) {
	s := countSpec()
	s.Emit = "changes"
	r := newRig(t, s)
	r.startWith("a")
	r.send(1, 1)
	r.wait()
	mend, err := worker.NewMend(t.Context(), r.p, "key0", []byte(`{"count":7}`), nil)
	r.must(errors.Join(err, r.p.Mended(t.Context())))
	r.send(1, 1) // so that the worker has looked, and found nothing
	r.wait()
	r.must(mend.CommitAndDie(t.Context(), r.p, r.groupOf("key0")))
	natstest.Eventually(t, "the row", func() bool {
		rows := r.messages(r.p.Out())
		return len(rows) == 3 && string(rows[2].Data) == `{"key":"key0","count":7}`
	})
}
