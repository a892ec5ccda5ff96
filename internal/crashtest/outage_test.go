package crashtest

import (
	"bytes"
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/control"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/natstest"
	"github.com/millrace/millrace/internal/oracle"
	"github.com/millrace/millrace/streams"
)

// beyondEveryTimeout is longer than a lease and than the queue's ack wait.
const beyondEveryTimeout = 2 * streams.LeaseTTL

// forEach runs a test on each shape, side by side.
func forEach(t *testing.T, test func(*testing.T, shape), shapes ...shape) {
	names := make([]string, len(shapes))
	for i, s := range shapes {
		names[i] = s.name
	}
	atOnce(t, len(shapes), names, func(t *testing.T, i int) { test(t, shapes[i]) })
}

// halfway creates the pipelines, and has two processes work off the first input.
func halfway(w *world) (p *control.Pipeline, a, b *process) {
	w.t.Helper()
	p = w.create()
	a, b = w.newProcess("a", faults.Silence).serve(), w.newProcess("b", faults.Silence).serve()
	w.must(w.publish(w.t.Context(), p, 0, w.shape.inputs[0]))
	w.must(w.catchUp(w.t.Context(), p))
	return p, a, b
}

func TestFaultsOfEveryKindInThreeProcessesAtOnce(t *testing.T) {
	t.Parallel()
	forEach(t, func(t *testing.T, s shape) {
		t.Logf("replay: go test ./internal/crashtest -run '%s' -seed %d", t.Name(), *seedFlag)
		w := newWorld(t, s)
		w.create()
		var left atomic.Int64
		left.Store(40)
		var all []*process
		for i, answer := range []faults.Answer{faults.NoResponders, faults.Garbled, faults.NoResponders} {
			p := w.newProcess(string(rune('a'+i)), answer)
			seed := dice(s.name + p.name).Uint64()
			p.Hook(func(op faults.Op) faults.Mode {
				r := rand.New(rand.NewPCG(seed, uint64(op.N)))
				if r.IntN(8) > 0 || reads(op) && r.IntN(4) > 0 || left.Add(-1) < 0 {
					return faults.Pass
				}
				if i == 2 && r.IntN(4) == 0 {
					return p.suffer(op, die, func() {})
				}
				if op.Kind == faults.Put {
					return pick(r, faults.FailBefore, faults.LoseReply) // a late one could follow the last sweep
				}
				return pick(r, faults.Modes()...)
			})
			all = append(all, p.serve().feed())
		}
		w.finish(all...)
	}, append(smallShapes(), manyGroups())...)
}

func TestNATSRestartsUnderRunningServices(t *testing.T) {
	t.Parallel()
	forEach(t, func(t *testing.T, s shape) {
		w := newWorld(t, s)
		_, a, b := halfway(w)
		w.nats.Restart(0)
		natstest.Eventually(t, "both services to show in status again", func() bool {
			alive, err := w.registry.Processes(t.Context())
			return err == nil && len(alive) == 2
		})
		w.finish(a.feed(), b)
	}, windowed(), keyedWithOutputs())
}

func TestNATSAndEveryServiceRestartTogether(t *testing.T) {
	t.Parallel()
	forEach(t, func(t *testing.T, s shape) {
		w := newWorld(t, s)
		p, a, b := halfway(w)
		a.kill()
		b.kill()
		w.nats.Restart(0)
		// Nothing is created again, as that would mend what the restart has lost.
		c := w.newProcess("c", faults.Silence).serve()
		w.must(w.publish(t.Context(), p, s.inputs[0], s.inputs[0]+5))
		w.must(p.End(t.Context(), 0))
		w.finish(c)
	}, windowed(), keyedWithOutputs())
}

func TestTheStoreIsDownForLongerThanAnyAckWaitOrLease(t *testing.T) {
	t.Parallel()
	from := []faults.Kind{faults.Put, faults.Copy, faults.Delete}
	atOnce(t, len(from), []string{"from-a-put", "from-a-copy", "from-a-delete"}, func(t *testing.T, i int) {
		w := newWorld(t, windowed())
		w.create()
		since := sync.OnceValue(time.Now)
		var begun atomic.Bool
		outage := func(op faults.Op) bool {
			if op.Kind == from[i] && !strings.Contains(op.Key, "probe") {
				begun.Store(true)
			}
			return op.Kind != faults.Publish && begun.Load() && time.Since(since()) < beyondEveryTimeout
		}
		a, b := w.newProcess("a", faults.Silence), w.newProcess("b", faults.Silence)
		a.Fail(outage, faults.FailBefore)
		b.Fail(outage, faults.LoseReply)
		w.finish(a.serve().feed(), b.serve())
		if len(a.Fired())+len(b.Fired()) == 0 {
			t.Error("the store was never down")
		}
	})
}

func TestTheTargetsDiskFillsUpAndIsFreed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, fixedShards())
	w.create()
	// Reads and deletes go on. A little is freed several times, and used up.
	var room atomic.Int64
	a := w.newProcess("a", faults.Silence)
	free := a.Fail(func(op faults.Op) bool {
		return (op.Kind == faults.Put || op.Kind == faults.Create || op.Kind == faults.Copy) && room.Add(-1) < 0
	}, faults.FailBefore)
	a.serve().feed()
	for freed := range 4 {
		before := len(a.Fired())
		room.Store(int64(freed))
		natstest.Eventually(t, "the disk to be full", func() bool { return len(a.Fired()) > before })
	}
	w.wantUnfinished()
	free()
	w.finish(a)
}

func TestOneCopyOrPutTakesLongerThanAnyAckWaitOrLease(t *testing.T) {
	t.Parallel()
	slow := []faults.Match{faults.On(faults.Copy, "part-"), faults.On(faults.Put, "/temp/")}
	atOnce(t, len(slow), []string{"copy", "put"}, func(t *testing.T, i int) {
		w := newWorld(t, bounded())
		a, b := w.newProcess("a", faults.Silence), w.newProcess("b", faults.Silence)
		reached, release := a.Block(slow[i])
		defer release()
		a.serve().feed()
		w.await(reached)
		b.serve()
		time.Sleep(beyondEveryTimeout)
		release()
		w.finish(a, b)
	})
}

func TestTheJetStreamQuotaFillsUpAndIsFreed(t *testing.T) {
	t.Parallel()
	forEach(t, func(t *testing.T, s shape) {
		w := newWorld(t, s, func(o *server.Options) { o.JetStreamMaxStore = 1 << 20 })
		p, js := w.create(), w.registry.JetStream()
		w.must(w.publish(t.Context(), p, 0, s.inputs[0]))
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "filler"})
		w.must(err)
		for err == nil {
			_, err = js.Publish(t.Context(), "filler", make([]byte, 100<<10))
		}
		a := w.newProcess("a", faults.Silence).serve()
		natstest.Eventually(t, "a loop to be refused", func() bool { return w.log.says("insufficient") })
		a.feed()
		time.Sleep(beyondEveryTimeout)
		w.must(js.DeleteStream(t.Context(), "filler"))
		w.finish(a)
	}, windowed(), keyedWithOutputs())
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

func TestAWorkerTakesOverAGroupWhoseBacklogLiesBehindItsOwnPosition(t *testing.T) {
	t.Parallel()
	w := newWorld(t, keyedWithOutputs())
	p := w.create()
	behind := w.newProcess("behind", faults.Silence).serve(control.KeyedWorker)
	ahead := w.newProcess("ahead", faults.Silence).serve(control.KeyedWorker, control.Shuffle)
	progress := func() control.Progress {
		progress, err := p.Progress(t.Context(), control.Keyed)
		w.must(err)
		return progress
	}
	natstest.Eventually(t, "each worker to have a group", func() bool {
		workers := progress().Workers
		return len(workers) == 2 && len(workers[0].Groups) == 1 && len(workers[1].Groups) == 1
	})
	behind.Fail(faults.On(faults.Publish, ".state."), faults.FailBefore) // it keeps its lease, and commits nothing
	for first := 0; first < 60; first += 20 {
		before := progress().Records
		w.must(w.publish(t.Context(), p, first, first+20))
		natstest.Eventually(t, "the other group to go on", func() bool { return progress().Records > before })
	}
	behind.kill()
	w.must(p.End(t.Context(), 0))
	w.finish(ahead)
}

func TestAWorkerDiesBetweenCommitAndRelayAndComesBackAfterTheDuplicateWindow(t *testing.T) {
	t.Parallel()
	const window = 100 * time.Millisecond
	w := newWorld(t, shape{specs: keyedWithOutputs().specs, inputs: []int{12}})
	p := w.create()
	info, err := p.Out().Info(t.Context())
	w.must(err)
	info.Config.Duplicates = window
	_, err = w.registry.JetStream().UpdateStream(t.Context(), info.Config)
	w.must(err)

	first, died := w.newProcess("first", faults.Silence), make(chan struct{})
	var relayed atomic.Int64
	first.Hook(func(op faults.Op) faults.Mode {
		if strings.HasPrefix(op.Key, p.Out().Subject()) && relayed.Add(1) == 4 {
			return first.suffer(op, die, func() { close(died) })
		}
		return faults.Pass
	})
	first.serve().feed()
	w.await(died)
	time.Sleep(10 * window)
	w.finish(w.newProcess("second", faults.Silence).serve().feed())
}

func (w *world) await(signal <-chan struct{}) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), patience)
	defer cancel()
	select {
	case <-signal:
	case <-ctx.Done():
		w.t.Fatal("the pipeline never came to the fault")
	}
}
