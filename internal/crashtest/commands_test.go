package crashtest

import (
	"errors"
	"testing"

	"github.com/millrace/millrace/internal/control"
	"github.com/millrace/millrace/internal/faults"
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
