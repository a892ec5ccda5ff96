package service

import (
	"cmp"
	"sync"
)

// A trial tells a service whose settings are wrong from a pipeline that is odd.
// The service is at fault only if it fits none of the pipelines that it started with.
type trial struct {
	fail func(error)

	mu      sync.Mutex
	open    map[string]bool // the pipelines that it may yet fit
	refusal error
}

func newTrial(pipelines []string, fail func(error)) *trial {
	t := &trial{fail: fail, open: map[string]bool{}}
	for _, name := range pipelines {
		t.open[name] = true
	}
	return t
}

// settle notes that a role has refused a pipeline or, with nil, that it had no work left.
func (t *trial) settle(pipeline string, refusal error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.open[pipeline] {
		return
	}
	delete(t.open, pipeline)
	if t.refusal = cmp.Or(t.refusal, refusal); len(t.open) == 0 && t.refusal != nil {
		t.fail(t.refusal)
	}
}
