package worker_test

import (
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/state/worker"
)

func TestStateThatIsSortedThroughAFileIsTheSame(t *testing.T) {
	r := newRig(t, countSpec())
	r.startWith("a")
	r.send(300, 200)
	r.wait()
	lines := func(prefix string, batch uint64) (all []string) {
		for entry, err := range worker.List(t.Context(), r.p, prefix, batch) {
			r.must(err)
			all = append(all, string(entry.AppendJSON(nil)))
		}
		return all
	}
	for prefix, keys := range map[string]int{"": 200, "key19": 11, "none": 0} {
		if whole, spooled := lines(prefix, 1<<30), lines(prefix, 1); len(whole) != keys || !slices.Equal(whole, spooled) {
			t.Errorf("with the prefix %q, want %d keys; got %q in memory and %q through a file", prefix, keys, whole, spooled)
		}
	}
}
