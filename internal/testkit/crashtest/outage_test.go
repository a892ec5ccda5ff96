package crashtest

import (
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

// beyondEveryTimeout is longer than a lease and than the queue's ack wait.
const beyondEveryTimeout = 2 * streams.LeaseTTL

func TestFaultsOfEveryKindInThreeProcessesAtOnce(t *testing.T) {
	t.Parallel()
	forEach(t, func(t *testing.T, s shape) {
		t.Logf("replay: go test ./internal/testkit/crashtest -run '%s' -seed %d", t.Name(), *seedFlag)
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

func TestASecondCompleteAttemptAtABundleIsDropped(t *testing.T) {
	t.Parallel()
	w := newWorld(t, windowed())
	p, slow := w.create(), w.newProcess("slow", faults.Silence)
	// Its attempt is stored whole, and it has just seen that no other has won.
	reached, release := slow.Block(faults.On(faults.Publish, p.Results().Subject()))
	defer release()
	slow.serve(control.Writer)
	w.must(w.publish(t.Context(), p, 0, w.shape.inputs[0]))
	w.await(reached)
	other := w.newProcess("other", faults.Silence).serve()
	w.must(w.catchUp(t.Context(), p))
	release()
	slow.stop()
	w.finish(other.feed())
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
