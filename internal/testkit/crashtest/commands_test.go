package crashtest

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

func TestCreateGoesOnAfterAStepWhoseOutcomeIsUnknown(t *testing.T) {
	t.Parallel()
	steps := []faults.Match{faults.On(faults.Create, "_millrace/owner"), faults.On(faults.Publish, "STREAM.CREATE.MILLRACE_events_")}
	atOnce(t, len(steps), []string{"claim", "stream"}, func(t *testing.T, i int) {
		w := newWorld(t, bounded())
		p := w.newProcess("a", faults.Garbled)
		p.SetLateBy(1000)
		p.FailOnce(steps[i], faults.LandLate)
		if _, err := p.create(t.Context(), w.shape.specs[0]); !errors.Is(err, control.ErrUnsure) {
			t.Fatalf("got %v, want an unknown outcome", err)
		}
		p.Flush()

		// Not even a sure failure may now give up the ID, which the target may hold.
		p.FailOnce(faults.On(faults.Create, "probe"), faults.FailBefore)
		if _, err := p.create(t.Context(), w.shape.specs[0]); !errors.Is(err, faults.ErrInjected) {
			t.Fatalf("got %v, want the probe's error", err)
		}
		if _, err := w.registry.Get(t.Context(), "events"); !errors.Is(err, control.ErrNotFound) {
			t.Errorf("got %v for a pipeline that is half made", err)
		}
		w.create()
		w.finish(p.serve().feed())
	})
}

func TestAnInterruptedEndIsFinishedByAService(t *testing.T) {
	t.Parallel()
	w := newWorld(t, bounded())
	w.must(w.publish(t.Context(), w.create(), 0, 10))
	command := w.newProcess("end", faults.Garbled)
	command.FailOnce(faults.On(faults.Publish, "STREAM.UPDATE"), faults.LoseReply)
	p, err := command.registry.Get(t.Context(), "events")
	w.must(err)
	if p.End(t.Context(), 0) == nil {
		t.Fatal("the end was not interrupted")
	}
	command.kill()
	w.finish(w.newProcess("service", faults.Silence).serve())
}

func TestEventsThatRaceWithEndAreRefusedOrInTheOutput(t *testing.T) {
	t.Parallel()
	s := windowed()
	s.specs[0].Key, s.specs[0].Handler, s.specs[0].KeyGroups = "key", "tally", 4
	s.specs[0].Window, s.specs[0].BundleSize = 24*time.Hour, 64<<10
	w := newWorld(t, s)
	p, a := w.create(), w.newProcess("a", faults.Silence).serve()

	// One connection keeps the order, with many events under way when the end comes.
	conn := w.nats.JetStream().Conn()
	replies := make(chan *nats.Msg, 64)
	_, err := conn.ChanSubscribe("reply.*", replies)
	w.must(err)
	ended, sent, refused := make(chan error, 1), 0, 0
	for ; refused < cap(replies); sent++ {
		w.must(conn.PublishRequest(p.In().Subject(), "reply."+strconv.Itoa(sent), w.ledger.Line(sent)))
		if sent == 200 {
			go func() { ended <- p.End(t.Context(), 0) }()
		}
		if sent >= cap(replies)/2 && !enterReply(w.ledger, replies) {
			refused++
		}
	}
	for range cap(replies) / 2 {
		enterReply(w.ledger, replies)
	}
	w.must(<-ended)
	w.finish(a)
}

// enterReply enters the next reply in the ledger, and reports whether it is an ack.
// An event that gets none was refused, as far as its publisher can tell.
func enterReply(ledger *oracle.Ledger, replies <-chan *nats.Msg) bool {
	select {
	case m := <-replies:
		id, _ := strconv.Atoi(strings.TrimPrefix(m.Subject, "reply."))
		acked := len(m.Data) > 0 && !bytes.Contains(m.Data, []byte(`"error"`))
		if acked {
			ledger.Ack(id, id+1)
		}
		return acked
	case <-time.After(natstest.Deadline):
		return false
	}
}
