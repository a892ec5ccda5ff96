package crashtest

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

// onStream makes a shape read a stream that is not its own.
func onStream(s shape) shape {
	s.specs[0].Stream = "orders"
	return s
}

func (w *world) createStream(maxMsgs int64) {
	w.t.Helper()
	_, err := w.registry.JetStream().CreateStream(w.t.Context(), jetstream.StreamConfig{Name: "orders", MaxMsgs: maxMsgs})
	w.must(err)
}

// send publishes events to that stream, a message each.
func (w *world) send(first, end int) {
	w.t.Helper()
	for id := first; id < end; id++ {
		_, err := w.registry.JetStream().Publish(w.t.Context(), "orders", w.ledger.Line(id))
		w.must(err)
	}
	w.ledger.Ack(first, end)
}

// wantUnfinished checks that a halted pipeline has harmed no file, and claims no success.
func (w *world) wantUnfinished() {
	w.t.Helper()
	w.look()
	w.must(w.witness.Err())
	if _, err := os.Stat(filepath.Join(w.to, "_SUCCESS")); err == nil {
		w.t.Error("the target is marked as finished")
	}
}

func TestTheSourcesLimitsDeleteUnreadMessages(t *testing.T) {
	t.Parallel()
	forEach(t, func(t *testing.T, s shape) {
		w := newWorld(t, s)
		w.createStream(10)
		p := w.create()
		w.send(0, 14)
		w.must(p.End(t.Context(), 0))
		w.newProcess("a", faults.Silence).serve()
		w.awaitHalt("sequences 1 to ", "of stream orders")
		w.wantUnfinished()
	}, onStream(windowed()), onStream(keyedWithOutputs()))
}

func TestTheSourceIsDeletedAndMadeAgain(t *testing.T) {
	t.Parallel()
	forEach(t, func(t *testing.T, s shape) {
		w := newWorld(t, s)
		w.createStream(-1)
		p, a := w.create(), w.newProcess("a", faults.Silence).serve()
		w.send(0, 10)
		w.must(w.catchUp(t.Context(), p))
		a.sleep()
		w.must(w.registry.JetStream().DeleteStream(t.Context(), "orders"))
		w.createStream(-1)
		w.send(10, 30) // beyond the old position, where a reader would pass over ten
		a.wake()
		w.awaitHalt("orders", "deleted and made again")
		w.wantUnfinished()
	}, onStream(windowed()), onStream(keyedWithOutputs()))
}

func TestAPipelineIsDeletedAndMadeAgainUnderAPausedProcess(t *testing.T) {
	t.Parallel()
	sites := []string{".results.", ".committed", ".state.", ".out."}
	atOnce(t, len(sites), []string{"writer", "finalizer", "commit", "relay"}, func(t *testing.T, i int) {
		w := newWorld(t, []shape{windowed(), windowed(), keyedWithOutputs(), keyedWithOutputs()}[i])
		old, paused := w.create(), w.newProcess("paused", faults.Silence)
		reached, release := paused.Block(faults.On(faults.Publish, sites[i]))
		defer release()
		paused.serve()
		w.must(w.publish(t.Context(), old, 100, 130))
		w.must(old.End(t.Context(), 0))
		w.await(reached)
		paused.sleep()
		w.must(old.Delete(t.Context()))

		// The namesake has the same subjects, and a target of its own.
		again := &world{t: t, shape: w.shape, nats: w.nats, registry: w.registry, to: t.TempDir(), spool: w.spool, ledger: oracle.NewLedger(workload())}
		_, a, b := halfway(again)
		release()
		paused.wake()
		time.Sleep(afterWaking)
		again.finish(a.feed(), b, paused)
	})
}

func TestNATSComesBackHavingLostWritesThatTheTargetHas(t *testing.T) {
	t.Parallel()
	atOnce(t, 2, []string{"services-restart", "services-live-on"}, func(t *testing.T, liveOn int) {
		w := newWorld(t, windowed())
		p, a, b := halfway(w)
		b.stop()
		backup := filepath.Join(t.TempDir(), "backup")
		w.nats.Stop(0)
		w.must(os.CopyFS(backup, os.DirFS(w.nats.StoreDir(0))))
		w.nats.Restart(0)
		w.must(w.publish(t.Context(), p, 10, 60))
		w.must(w.catchUp(t.Context(), p))
		if liveOn == 0 {
			a.kill()
		}

		w.nats.Stop(0)
		w.must(os.RemoveAll(w.nats.StoreDir(0)))
		w.must(os.CopyFS(w.nats.StoreDir(0), os.DirFS(backup)))
		w.nats.Restart(0)
		w.look()
		w.must(w.publish(t.Context(), p, 11, 70)) // other events take the lost sequences
		w.must(p.End(t.Context(), 0))
		if liveOn == 0 {
			w.newProcess("c", faults.Silence).serve()
		}
		w.awaitHalt("NATS has lost")
		w.wantUnfinished()
	})
}

func TestAMisalignedEventHaltsAndTouchesNoState(t *testing.T) {
	t.Parallel()
	s := keyedSpec()
	s.SkipShuffle = true
	w := newWorld(t, shape{specs: []spec.Spec{s}, inputs: []int{12}})
	p, a, b := halfway(w)
	// One of the two subjects is wrong for its key. The other gets it as a good event.
	for group := range s.KeyGroups {
		_, err := w.registry.JetStream().Publish(t.Context(), p.In().Group(group), w.ledger.Line(12))
		w.must(err)
	}
	w.ledger.Ack(12, 13)
	w.must(p.End(t.Context(), 0))
	w.awaitHalt(w.ledger.Event(12).Key)

	_, err := p.Update(t.Context(), func(s *spec.Spec) error { s.OnMisaligned = "drop"; return nil })
	w.must(err)
	w.finish(a, b)
	if progress, err := p.Progress(t.Context(), control.Keyed); err != nil || progress.Dropped != 1 {
		t.Errorf("dropped %d events (%v), want 1", progress.Dropped, err)
	}
}
