package crashtest

import (
	"context"
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/keyed"
)

// workload has events so far out of order that a one-minute window gets late ones.
func workload() oracle.Workload {
	return oracle.Workload{
		Seed: 7, Keys: 40, Regions: 2, BadEvery: 7,
		Start: time.Date(2020, 1, 1, 0, 1, 0, 0, time.UTC), Step: 5 * time.Second, Disorder: time.Minute,
	}
}

func tallyHandler() keyed.Definition {
	return keyed.Define("tally", keyed.Func(func(c *keyed.Context, tally *oracle.Tally, e event.Event) error {
		var in oracle.Event
		if err := e.Decode(&in); err != nil {
			return keyed.Permanent(err)
		}
		c.Emit(tally.Apply(in))
		return nil
	}))
}

// toTarget stands in a spec for the target of the world that runs it.
const toTarget = "TARGET"

// A shape is a small pipeline and its input.
type shape struct {
	name string
	// specs are a chain: the first takes the input, and each is ended once the one before is done.
	specs []spec.Spec
	// inputs has the number of events in each input. Unless the pipeline is a
	// batch, each is worked off before the next, so that there are several commits.
	inputs []int
	// between, if set, is done after each input but the last, before that is worked off.
	between func(ctx context.Context, p *control.Pipeline, input int) error
	// onDisk is the same, with a directory that all processes share.
	onDisk func(ctx context.Context, p *control.Pipeline, dir string) error
	// check, if set, takes the place of the oracle, which knows of no mended event.
	check func(*world, *control.Pipeline) error
}

// repeatable reports whether every run must make the same files.
func (s shape) repeatable() bool { return s.specs[0].Batch }

// filesSpec cuts a bundle for each input.
func filesSpec() spec.Spec {
	return spec.Spec{Name: "events", Files: spec.Files{To: toTarget, Destination: "region={region}", BundleSize: 400}}
}

func keyedSpec() spec.Spec {
	return spec.Spec{Name: "events", Keyed: spec.Keyed{Key: "key", Handler: "tally", KeyGroups: 2, CommitInterval: 5 * time.Millisecond}}
}

func bounded() shape {
	s := filesSpec()
	s.Batch, s.Compression = true, "gzip"
	return shape{name: "bounded", specs: []spec.Spec{s}, inputs: []int{8, 6}}
}

func fixedShards() shape {
	s := filesSpec()
	s.Batch, s.Destination, s.Shards = true, "", 3
	return shape{name: "fixed-shards", specs: []spec.Spec{s}, inputs: []int{7, 2}}
}

func windowed() shape {
	s := filesSpec()
	s.Time, s.Window, s.Destination = "time", time.Minute, "dt=%Y-%m-%d"
	return shape{name: "windowed", specs: []spec.Spec{s}, inputs: []int{10, 10, 6}}
}

// keyedWithOutputs has a first commit whose outputs go out in an atomic batch.
func keyedWithOutputs() shape {
	return shape{name: "keyed", specs: []spec.Spec{keyedSpec()}, inputs: []int{19, 5}}
}

func chained() shape {
	files := spec.Spec{Name: "outputs", Source: spec.Source{From: "events"}, Files: spec.Files{To: toTarget, BundleSize: 400}}
	return shape{name: "chained", specs: []spec.Spec{keyedSpec(), files}, inputs: []int{7, 2}}
}

// bothStages has two stages on one source, which is trimmed behind the slower.
func bothStages() shape {
	s := filesSpec()
	s.Destination, s.BundleSize = "", 1<<10
	s.Key, s.Aggregate, s.KeyGroups, s.SkipShuffle = "key", oracle.Aggregate, 2, true
	return shape{name: "both-stages", specs: []spec.Spec{s}, inputs: []int{7, 2}}
}

// manyGroups has rounds whose entries go out in atomic batches.
func manyGroups() shape {
	s := keyedSpec()
	s.KeyGroups = 20
	return shape{name: "many-groups", specs: []spec.Spec{s}, inputs: []int{200, 200}}
}

func smallShapes() []shape {
	return []shape{iceberg(), bounded(), fixedShards(), windowed(), keyedWithOutputs(), chained(), bothStages(), deduplicated(), windowRows(), revised(), paused(),
		revisedRows(), pausedDuplicates(), evolving(), stopping(), regrouped(), restored(), setKeys(), replayed(), replayedInPlace()}
}
