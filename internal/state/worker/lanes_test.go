package worker_test

import (
	"fmt"
	"testing"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
)

// A backlog's batches are large enough to be digested and combined, but for the messages with a bad record.
func TestABacklogKeepsEachKeysOrderOnEveryPath(t *testing.T) {
	bothWays(t, spec.Spec{Keyed: spec.Keyed{Aggregate: "count,last(n)"}}, func(r *rig) {
		r.must(r.p.Require(r.Context(), spec.Barriers))
		const rounds = 6
		for range rounds {
			r.send(20_000, 40)
			r.want["key0"]++
			r.publish(r.p.In().Group(r.groupOf("key0")), "not json", fmt.Sprintf(`{"k":"key0","n":%d}`, r.want["key0"]))
		}
		first := r.startWith("first")
		r.send(20_000, 40)
		r.wait()
		first.kill()
		r.send(20_000, 40)
		r.startWith("second")
		if done := r.finish(); done.Records != (rounds+2)*20_000+rounds || done.DeadLetters != rounds {
			r.Errorf("progress is %+v", done)
		}
		for key, n := range r.want {
			entry, _, err := worker.StateOf(r.Context(), r.p, key)
			if r.must(err); string(entry.State) != fmt.Sprintf(`{"count":%d,"last(n)":%[1]d}`, n) {
				r.Errorf("the state of %s is %s, after %d events", key, entry.State, n)
			}
		}
	})
}
