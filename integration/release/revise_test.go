//go:build integration

package release

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testkit/oracle"
)

// The release's services are at work when the revision comes, and stay up.
func TestTodayRevisesWhatTheReleaseIsServing(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.create(f.released)
	serve(f.released)
	f.advance(f.released)
	awaitHalfDone(f.released)
	f.publish(f.released)
	if out := f.today.run("update both --prefix revised --compression none"); !strings.Contains(out, "holds from source sequence") {
		t.Fatal(out)
	}
	f.publish(f.today)
	serve(f.today)
	f.today.run("end both")
	f.today.run("wait both")

	lake := filepath.Join(f.today.shell.Dir, "lake")
	must(t, f.ledger.CheckFiles(oracle.Dir(lake), time.Minute))
	must(t, f.ledger.CheckAggregates([]byte(f.today.run("state both")), []byte(f.today.run("dead-letters both --stage keyed"))))
	f.released.run("verify lake")
	if !has(f.today, "lake/*/part-*.jsonl.gz") || !has(f.today, "lake/*/revised-*.jsonl") || has(f.today, "lake/*/revised-*.gz") {
		t.Errorf("the files are %q", slices.Sorted(maps.Keys(dataFiles(t, lake))))
	}
}
