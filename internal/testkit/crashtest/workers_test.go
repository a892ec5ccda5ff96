package crashtest

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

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
