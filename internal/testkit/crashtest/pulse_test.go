package crashtest

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func TestProcessesThatAreTakenForGoneChangeNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, bothStages())
	p := w.create()
	first := w.newProcess("first", faults.Silence).serve()
	w.must(w.publish(t.Context(), p, 0, w.shape.inputs[0]))
	w.must(w.catchUp(t.Context(), p))
	second := w.newProcess("second", faults.Silence).serve()
	first.registry.Pulse().Close() // it goes on working, and renewing its leases
	// If it renews one just as that is freed, the peer stops believing its probes. A new peer does not know that.
	since := time.Now()
	natstest.Eventually(t, "the takeovers", func() bool {
		if time.Since(since) > 2*streams.LeaseTTL {
			second.stop()
			second, since = w.newProcess("second", faults.Silence).serve(), time.Now()
		}
		return w.log.says("another finalizer has taken over") && w.log.says("another process has taken over the keyed stage")
	})
	w.finish(first, second.feed())
}

func TestADeadWritersBundleIsHandedBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, bounded())
	handedBack, err := w.registry.JetStream().Conn().SubscribeSync(server.JSAdvisoryConsumerMsgNakPre + ".>")
	w.must(err)
	first := w.newProcess("first", faults.Silence)
	reached, release := first.Block(faults.On(faults.Put, "/temp/"))
	defer release()
	first.serve(control.Writer).feed()
	w.await(reached)
	natstest.Eventually(t, "the writer to show itself", func() bool {
		lease, err := w.registry.Leases().Last(t.Context(), control.ProcessSubject("*"))
		return err == nil && lease != nil && lease.Get("Millrace-Holder") != ""
	})
	second := w.newProcess("second", faults.Silence).serve()
	natstest.Eventually(t, "the other writer to be there", func() bool {
		processes, err := w.registry.Processes(t.Context())
		return err == nil && len(processes) == 2
	})
	first.kill()
	release()
	_, err = handedBack.NextMsg(natstest.Deadline)
	w.must(err)
	w.finish(second.feed())
}
