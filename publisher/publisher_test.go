package publisher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/partition"
)

// lossy stores each message, and answers with an error instead of the next acks.
type lossy struct {
	jetstream.JetStream
	lose atomic.Int64
	with error
}

func (l *lossy) PublishMsg(ctx context.Context, m *nats.Msg, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	ack, err := l.JetStream.PublishMsg(ctx, m, opts...)
	if err == nil && l.lose.Add(-1) >= 0 {
		return nil, l.with
	}
	return ack, err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, skipShuffle bool) (*control.Pipeline, *Publisher, *lossy) {
	js := &lossy{JetStream: natstest.Start(t).JetStream()}
	pipeline := controltest.Create(t, js.JetStream, spec.Spec{Keyed: spec.Keyed{Key: "k", Aggregate: "count", KeyGroups: 4, Partitioner: "kafka", SkipShuffle: skipShuffle}})
	p, err := New(t.Context(), js, "test")
	must(t, err)
	return pipeline, p, js
}

// stored returns the records on each subject, and the number of messages.
func stored(t *testing.T, p *control.Pipeline) (records map[string][]string, messages int) {
	last, err := p.Source.Last(t.Context())
	must(t, err)
	reader := p.Source.Read(t.Context(), 1, last)
	defer reader.Close()
	for records = map[string][]string{}; ; {
		batch, err := reader.Next(t.Context())
		if errors.Is(err, io.EOF) {
			return records, messages
		}
		must(t, err)
		for _, m := range batch.Messages {
			messages++
			for r := range record.Split((*record.Message)(&m)) {
				records[m.Subject] = append(records[m.Subject], string(r.Data))
			}
		}
	}
}

func TestEventsAreStoredOnceInOrderWhateverAcksAreLost(t *testing.T) {
	for _, skipShuffle := range []bool{false, true} {
		pipeline, p, js := start(t, skipShuffle)
		batch, want, n := p.NewBatch(), map[string][]string{}, 0
		add := func() {
			for range 3000 {
				n++
				key, subject := fmt.Sprint("key-", n%50), "millrace.test.in"
				if skipShuffle {
					subject += fmt.Sprint(".", partition.Scheme{Partitioner: "kafka", KeyType: "string", Groups: 4}.GroupOfBytes([]byte(key)))
				}
				note := fmt.Sprintf("<%0400d>", n)
				must(t, batch.Add(map[string]string{"k": key, "note": note}))
				want[subject] = append(want[subject], fmt.Sprintf(`{"k":%q,"note":%q}`, key, note))
			}
		}
		add()
		js.with = context.Canceled
		js.lose.Store(1)
		if err := batch.Send(t.Context()); !errors.Is(err, context.Canceled) || batch.Len() == 0 {
			t.Fatalf("got %v with %d events left", err, batch.Len())
		}
		add() // must not go into a pack whose ID the server has seen
		js.with = nats.ErrTimeout
		js.lose.Store(3)
		must(t, batch.Send(t.Context()))
		must(t, batch.Send(t.Context()))
		got, messages := stored(t, pipeline)
		if !cmp.Equal(got, want) || batch.Len() != 0 || messages > 20 {
			t.Errorf("skip shuffle %v: %d messages, %d events left, the right records: %v", skipShuffle, messages, batch.Len(), cmp.Equal(got, want))
		}
	}
}

func TestAddRefusesWhatWouldBeADeadLetter(t *testing.T) {
	pipeline, p, _ := start(t, false)
	batch := p.NewBatch()
	for want, event := range map[string]any{
		"`k` is missing": map[string]int{"K": 1},
		"invalid JSON":   []byte(`{"k":`),
		"unsupported":    make(chan int),
		"do not fit":     map[string]string{"k": "a", "v": strings.Repeat("x", 2<<20)},
	} {
		if err := batch.Add(event); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	must(t, batch.Add([]byte("{\"k\":\n1}\n")))
	must(t, batch.Send(t.Context()))
	if got, _ := stored(t, pipeline); !cmp.Equal(got, map[string][]string{"millrace.test.in": {`{"k":1}`}}) {
		t.Errorf("stored %q", got)
	}
}

func TestAPackIsNotSentAgainOnceTheServerMayHaveForgottenIt(t *testing.T) {
	pipeline, p, js := start(t, false)
	p.safeFor, js.with = 0, nats.ErrTimeout
	js.lose.Store(1)
	batch := p.NewBatch()
	must(t, batch.Add([]byte(`{"k":1}`)))
	if err := batch.Send(t.Context()); !errors.Is(err, ErrInDoubt) {
		t.Errorf("got %v", err)
	}
	if _, messages := stored(t, pipeline); messages != 1 {
		t.Errorf("%d messages", messages)
	}
}

func TestAClosedPipelineAndItsNamesakeTakeNothing(t *testing.T) {
	pipeline, p, js := start(t, true)
	batch := p.NewBatch()
	must(t, batch.Add([]byte(`{"k":1}`)))
	closed := func(err error) {
		t.Helper()
		if !errors.Is(err, ErrClosed) || errors.Is(err, ErrInDoubt) {
			t.Errorf("got %v", err)
		}
	}
	must(t, pipeline.End(t.Context(), 0))
	closed(batch.Send(t.Context()))
	_, err := New(t.Context(), js, "test")
	closed(err)

	must(t, pipeline.Delete(t.Context()))
	namesake := controltest.Create(t, js, spec.Spec{Keyed: spec.Keyed{Key: "k", Aggregate: "count", SkipShuffle: true}})
	closed(batch.Send(t.Context()))
	if last, err := namesake.Source.Last(t.Context()); err != nil || last != 0 {
		t.Errorf("the namesake has %d messages, %v", last, err)
	}
}

// cutOff stores the first message, and loses the connection before the ack.
type cutOff struct {
	jetstream.JetStream
	cut func()
}

func (c *cutOff) PublishMsg(ctx context.Context, m *nats.Msg, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	ack, err := c.JetStream.PublishMsg(ctx, m, opts...)
	if cut := c.cut; cut != nil && err == nil {
		c.cut = nil
		cut()
		return nil, nats.ErrTimeout
	}
	return ack, err
}

func TestARetryDoesNotWaitInTheClientUntilTheServerHasForgottenIt(t *testing.T) {
	n := natstest.Start(t)
	pipeline := controltest.Create(t, n.JetStream(), spec.Spec{Keyed: spec.Keyed{Key: "k", Aggregate: "count"}})
	js := &cutOff{JetStream: n.JetStream()}
	js.cut = func() {
		must(t, pipeline.In().PurgeAll(t.Context(), "")) // as a trim does
		n.Stop(0)
		natstest.Eventually(t, "the client to notice", js.Conn().IsReconnecting)
	}
	p, err := New(t.Context(), js, "test")
	must(t, err)
	p.safeFor = time.Second
	batch := p.NewBatch()
	must(t, batch.Add([]byte(`{"k":1}`)))
	if err := batch.Send(t.Context()); !errors.Is(err, ErrInDoubt) {
		t.Fatalf("got %v", err)
	}
	n.Restart(0)
	natstest.Eventually(t, "the client to reconnect", js.Conn().IsConnected)
	if ack, err := js.Publish(t.Context(), "millrace.test.in", nil); err != nil || ack.Sequence != 2 {
		t.Fatalf("the next message got %+v, %v", ack, err)
	}
}
