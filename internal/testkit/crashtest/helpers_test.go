package crashtest

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/testkit/faults"
)

// A journal keeps the processes' log lines, for a test that fails.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, string(line))
	return len(line), nil
}

func (j *journal) tail() string {
	const most = 30
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Join(j.lines[max(0, len(j.lines)-most):], "")
}

func (j *journal) says(text string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.ContainsFunc(j.lines, func(line string) bool { return strings.Contains(line, text) })
}

// atOnce runs subtests side by side, however few cores there are: a run under
// faults spends most of its time waiting for a lease or a time-out.
func atOnce(t *testing.T, width int, names []string, test func(t *testing.T, i int)) {
	var tests sync.WaitGroup
	defer tests.Wait()
	slots := make(chan struct{}, width)
	for i, name := range names {
		slots <- struct{}{}
		tests.Go(func() {
			defer func() { <-slots }()
			t.Run(name, func(t *testing.T) { test(t, i) })
		})
	}
}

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
