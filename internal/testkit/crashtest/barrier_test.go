package crashtest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

const revisedPrefix = "revised"

// revised has a longer window, other folders and other names from somewhere in or around its second input.
func revised() shape {
	s := filesSpec()
	s.Time, s.Window, s.Keyed = "time", time.Minute, keyedSpec().Keyed
	return shape{name: "revised", specs: []spec.Spec{s}, inputs: []int{8, 8, 6}, between: func(ctx context.Context, p *control.Pipeline, input int) error {
		if state, err := p.Refresh(ctx); err != nil || input == 0 || state.Latest().Prefix == revisedPrefix {
			return err // the services finish what an earlier command began
		}
		_, err := run.Update(ctx, p, revision)
		return err
	}}
}

func revision(s *spec.Spec) error {
	s.Window, s.Prefix, s.Destination, s.Compression = time.Hour, revisedPrefix, "dt=%Y-%m-%d", "gzip"
	return nil
}

// paused stops an unwindowed write and groups that read the source themselves.
func paused() shape {
	s := filesSpec()
	s.Key, s.Aggregate, s.KeyGroups, s.SkipShuffle = "key", oracle.Aggregate, 2, true
	return shape{name: "paused", specs: []spec.Spec{s}, inputs: []int{7, 2}, between: func(ctx context.Context, p *control.Pipeline, _ int) error {
		state, err := p.Refresh(ctx)
		if err == nil && state.Barriers == 0 || state.Barrier != nil && state.Barrier.Pause {
			_, err = run.Pause(ctx, p)
		}
		return errors.Join(err, p.Resume(ctx))
	}}
}

// revisedRows places a barrier among the outputs too.
func revisedRows() shape {
	s := windowRows()
	s.name, s.between = "revised-rows", func(ctx context.Context, p *control.Pipeline, _ int) error {
		if state, err := p.Refresh(ctx); err != nil || state.Barriers > 0 {
			return err
		}
		if err := run.Wait(ctx, p); err != nil {
			return err
		}
		_, err := run.Update(ctx, p, func(s *spec.Spec) error { s.Prefix = revisedPrefix; return nil })
		return err
	}
	s.specs[0].Window = time.Minute
	return s
}

// pausedDuplicates meets on one side of a barrier the values that it saw on the other.
func pausedDuplicates() shape {
	s := deduplicated()
	s.name, s.between = "paused-dedupe", func(ctx context.Context, p *control.Pipeline, input int) error {
		if err := paused().between(ctx, p, input); err != nil {
			return err
		}
		return publishTwice(ctx, p, input)
	}
	return s
}

// checkRevisions checks that each commit was written wholly under the revision that
// holds for its range of the source.
func (w *world) checkRevisions(p *control.Pipeline) (problems error) {
	history := p.State().History()
	if (w.shape.name == "revised") != (len(history) == 2) {
		return fmt.Errorf("the revisions are %+v", history)
	} else if len(history) == 1 {
		return nil
	}
	first := history[1].First
	manifests, err := filepath.Glob(filepath.Join(w.to, commit.ManifestDir, "*"))
	for _, name := range manifests {
		data, err := os.ReadFile(name)
		w.must(err)
		m, err := commit.DecodeManifest(data)
		w.must(err)
		after := m.Revision == history[1].Number
		if from := m.DrawnFrom; from != nil && (after && from.First < first || !after && from.Last >= first) {
			problems = errors.Join(problems, fmt.Errorf("commit %d has revision %d and %v, but the revision holds from %d", m.Commit, m.Revision, from, first))
		}
		for _, f := range m.Files {
			if strings.HasPrefix(f.Name, "dt=") != after || strings.Contains(f.Name, revisedPrefix) != after || strings.HasSuffix(f.Name, ".gz") != after {
				problems = errors.Join(problems, fmt.Errorf("commit %d has revision %d and the file %s", m.Commit, m.Revision, f.Name))
			}
		}
	}
	return errors.Join(err, problems)
}

func TestServicesFinishAnInterruptedBarrier(t *testing.T) {
	t.Parallel()
	w := newWorld(t, revised())
	p := w.create()
	old := w.newProcess("old", faults.Silence).serve()
	w.must(w.publish(t.Context(), p, 0, 10))
	w.must(w.catchUp(t.Context(), p))

	// The loops of the old settings sleep through the barrier, whose command dies after its first step.
	old.sleep()
	_, err := p.Update(t.Context(), revision)
	w.must(err)
	w.must(w.publish(t.Context(), p, 10, 20))
	w.must(p.End(t.Context(), 0))
	next := w.newProcess("next", faults.Silence).serve()
	natstest.Eventually(t, "the revision to hold", func() bool { return p.State().InForce() > 0 })
	old.wake()
	w.finish(old, next)
}

// Each revision gives events another weight, so the sums show where each began in each stage.
func TestRevisionsUnderLoadHoldFromTheirSequenceInBothStages(t *testing.T) {
	t.Parallel()
	atOnce(t, 2, []string{"shuffle", "skip-shuffle"}, func(t *testing.T, i int) {
		s := filesSpec()
		s.Destination, s.BundleSize, s.Window, s.Set = "", 4<<10, time.Hour, []string{"weight=1"}
		s.Key, s.Aggregate, s.KeyGroups, s.SkipShuffle = "key", "sum(weight)", 4, i == 1
		w := newWorld(t, shape{specs: []spec.Spec{s}})
		p := w.create()
		services := []*process{w.newProcess("a", faults.Silence).serve(), w.newProcess("b", faults.Silence).serve()}

		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var publishing errgroup.Group
		publishing.Go(func() error {
			for n := 0; ctx.Err() == nil; n++ {
				key := strconv.Itoa(n % 16)
				m := streams.Message{Subject: p.In().Group(p.Spec.Scheme().GroupOfBytes([]byte(key))), Data: []byte(`{"key":"` + key + `"}`)}
				if _, err := p.In().Publish(t.Context(), m); err != nil {
					return err
				}
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		// The second command may not write to the stages' logs, and leaves that to the services.
		barred := w.newProcess("command", faults.Garbled)
		barred.Fail(faults.On(faults.Publish, ".cuts."), faults.FailBefore)
		barred.Fail(faults.On(faults.Publish, ".state."), faults.FailBefore)
		firsts := []uint64{1}
		for weight, registry := range []*control.Registry{w.registry, barred.registry} {
			on, err := registry.Get(ctx, s.Name)
			w.must(err)
			w.must(run.Wait(ctx, on))
			change, err := run.Update(ctx, on, func(s *spec.Spec) error { s.Set = []string{fmt.Sprint("weight=", weight+2)}; return nil })
			w.must(err)
			firsts = append(firsts, change.First)
		}
		w.must(run.Wait(ctx, w.pipeline(s.Name)))
		stop()
		w.must(publishing.Wait())
		w.must(p.End(t.Context(), 0))
		w.awaitDone()
		for _, service := range services {
			service.stop()
		}

		var written []byte
		files, _ := filepath.Glob(filepath.Join(w.to, "*.jsonl"))
		for _, name := range files {
			data, err := os.ReadFile(name)
			w.must(err)
			written = append(written, data...)
		}
		var want, got uint64
		firsts = append(firsts, p.State().Last) // the end's marker
		for i := range len(firsts) - 1 {
			events := firsts[i+1] - firsts[i]
			if want += events * uint64(i+1); uint64(bytes.Count(written, fmt.Appendf(nil, `"weight":%d`, i+1))) != events {
				t.Errorf("the revisions hold from %v, but the files do not have %d events of weight %d", firsts, events, i+1)
			}
		}
		for entry, err := range worker.State(t.Context(), w.pipeline(s.Name)) {
			w.must(err)
			var line struct{ State map[string]uint64 }
			w.must(json.Unmarshal(entry.AppendJSON(nil), &line))
			got += line.State["sum(weight)"]
		}
		if got != want {
			t.Errorf("the revisions hold from %v, but the state has the weight %d, not %d", firsts, got, want)
		}
	})
}
