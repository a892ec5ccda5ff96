package crashtest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/deadletter/backlog"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

// discardedEvent is the one bad event that the shapes with replays do not mend.
const discardedEvent = 13

// replayed has replays in windowed files and, past the shuffle, in a handler.
func replayed() shape {
	s := windowed().specs[0]
	s.Keyed = keyedSpec().Keyed
	return shape{name: "replayed", specs: []spec.Spec{s}, inputs: []int{14, 7, 1}, between: settleLetters, check: (*world).checkReplayed}
}

// replayedInPlace has them in an unwindowed write, and in aggregates with no shuffle.
func replayedInPlace() shape {
	return shape{name: "replayed-in-place", specs: bothStages().specs, inputs: []int{14, 1}, between: settleLetters, check: (*world).checkReplayed}
}

func openBacklog(ctx context.Context, p *control.Pipeline, f deadletter.Filter) (*backlog.Backlog, error) {
	t, err := target.Open(p.Spec.To, target.Config{NoSync: true})
	if err != nil {
		return nil, err
	}
	return backlog.Open(ctx, p, t, f)
}

func listLetters(ctx context.Context, p *control.Pipeline, f deadletter.Filter) (letters []deadletter.Letter, err error) {
	b, err := openBacklog(ctx, p, f)
	if err != nil {
		return nil, err
	}
	for letter, err := range b.Letters(ctx) {
		if err != nil {
			return nil, err
		}
		letters = append(letters, *letter)
	}
	return letters, nil
}

// mend is `millrace replay NAME -`.
func mend(ctx context.Context, p *control.Pipeline, letters []deadletter.Letter) (backlog.Result, error) {
	var lines bytes.Buffer
	for _, letter := range letters {
		if err := json.NewEncoder(&lines).Encode(letter); err != nil {
			return backlog.Result{}, err
		}
	}
	b, err := openBacklog(ctx, p, deadletter.Filter{})
	if err != nil {
		return backlog.Result{}, err
	}
	var refusals error
	r, err := b.Mend(ctx, &lines, func(_ int, why error) { refusals = errors.Join(refusals, why) })
	return r, errors.Join(err, refusals)
}

// mended returns a bad event's letter with the event as it should have been.
func mended(letter deadletter.Letter) (_ deadletter.Letter, id int) {
	_, _ = fmt.Sscanf(string(letter.Data), `{"id":%d`, &id) // or the check finds event 0 doubled
	good := workload()
	good.BadEvery = 0
	letter.Data = good.Line(id)
	return letter, id
}

// settleLetters mends or discards every letter so far, settled or not, and leaves the stages to it.
func settleLetters(ctx context.Context, p *control.Pipeline, _ int) error {
	if state, err := p.Refresh(ctx); err != nil || state.Phase != control.Open {
		return err // another process has done all the commands
	}
	if err := run.Wait(ctx, p); err != nil {
		return err
	}
	letters, err := listLetters(ctx, p, deadletter.Filter{})
	if err != nil {
		return err
	}
	var mends []deadletter.Letter
	var discards []string
	for _, letter := range letters {
		if good, id := mended(letter); id == discardedEvent {
			discards = append(discards, letter.ID)
		} else {
			mends = append(mends, good)
		}
	}
	b, err := openBacklog(ctx, p, deadletter.Filter{IDs: discards}) // the target always has one
	if err == nil {
		_, err = b.Discard(ctx)
	}
	if err == nil {
		_, err = mend(ctx, p, mends)
	}
	return err
}

// checkReplayed wants every event but the discarded one once, in the files, the outputs and the state.
func (w *world) checkReplayed(p *control.Pipeline) error {
	ctx, events := w.t.Context(), 0
	for _, n := range w.shape.inputs {
		events += n
	}
	var want []int
	wantSums := map[string]int64{}
	for id := range events {
		if e := w.ledger.Event(id); id != discardedEvent {
			want, wantSums[e.Key] = append(want, id), wantSums[e.Key]+e.Amount
		}
	}
	var problems []error
	same := func(what, diff string) {
		if diff != "" {
			problems = append(problems, fmt.Errorf("%s differ (-want +got):\n%s", what, diff))
		}
	}
	same("the events in files", cmp.Diff(want, w.eventIDs(w.dataFiles())))
	if p.Spec.Handler != "" {
		same("the outputs", cmp.Diff(want, w.eventIDs(w.messages(p.Out().Name()))))
	}
	sums := map[string]int64{}
	for entry, err := range worker.State(ctx, p) {
		var got struct {
			Key   string
			State oracle.Tally
		}
		w.must(errors.Join(err, json.Unmarshal(entry.AppendJSON(nil), &got)))
		sums[got.Key] = got.State.Sum
	}
	same("the states", cmp.Diff(wantSums, sums))

	for _, stage := range p.Stages() {
		progress, err := p.Progress(ctx, stage)
		w.must(err)
		same("the counts of letters", cmp.Diff([]int64{int64(events / 7), 0}, []int64{progress.DeadLetters, p.State().Pending(stage, progress)}))
	}
	t, err := target.Open(w.to, target.Config{})
	w.must(err)
	for letter, err := range target.DeadLetters(ctx, t) {
		w.must(err)
		_, id := mended(letter)
		same("the target's outcomes", cmp.Diff(map[bool]deadletter.Outcome{false: deadletter.Replayed, true: deadletter.Discarded}[id == discardedEvent], letter.Settled))
	}
	report, err := target.Verify(ctx, t)
	w.must(err)
	if !report.OK() || report.TempObjects > 0 || report.Settled != int64(events/7) {
		problems = append(problems, fmt.Errorf("verify reports %+v", report))
	}
	return errors.Join(problems...)
}

func (w *world) dataFiles() (contents [][]byte) {
	w.must(filepath.WalkDir(w.to, func(name string, _ os.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(name, ".jsonl") {
			var data []byte
			data, err = os.ReadFile(name)
			contents = append(contents, data)
		}
		return err
	}))
	return contents
}

func (w *world) eventIDs(texts [][]byte) (ids []int) {
	for _, text := range texts {
		for line := range bytes.Lines(text) {
			var e oracle.Event
			w.must(json.Unmarshal(line, &e))
			ids = append(ids, e.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

func TestReplaysThatRaceSettleEachLetterOnce(t *testing.T) {
	t.Parallel()
	s := replayedInPlace()
	s.inputs = []int{70}
	w := newWorld(t, s)
	p, a, b := halfway(w)
	letters, err := listLetters(t.Context(), p, deadletter.Filter{})
	w.must(err)
	var mends []deadletter.Letter
	discard := deadletter.Filter{}
	for _, letter := range letters {
		if good, id := mended(letter); id == discardedEvent {
			discard.IDs = append(discard.IDs, letter.ID)
		} else {
			mends = append(mends, good)
		}
	}
	var commands errgroup.Group
	counts := make([]int64, 4)
	for i := range counts {
		commands.Go(func() error {
			r, err := mend(t.Context(), p, mends[i*3:])
			counts[i] = r.Replayed
			return err
		})
	}
	w.must(commands.Wait())
	if total := counts[0] + counts[1] + counts[2] + counts[3]; total != int64(len(mends)) {
		t.Errorf("the commands replayed %v of %d letters", counts, len(mends))
	}
	rest, err := openBacklog(t.Context(), p, discard)
	w.must(err)
	_, err = rest.Discard(t.Context())
	w.must(errors.Join(err, p.End(t.Context(), 0)))
	w.finish(a, b)
}

func TestAReplayThatRacesWithEndIsRefusedOrInTheOutput(t *testing.T) {
	t.Parallel()
	w := newWorld(t, replayed())
	p, a, b := halfway(w)
	a.stop()
	b.stop()
	letters, err := listLetters(t.Context(), p, deadletter.Filter{})
	w.must(err)
	for i := range letters {
		letters[i], _ = mended(letters[i])
	}
	// The files stage's entry counts, and the end comes just before the keyed stage's would.
	command := w.newProcess("replay", faults.Silence)
	command.Hook(func(op faults.Op) faults.Mode {
		if strings.HasSuffix(op.Key, ".replay.keyed") {
			w.must(p.End(t.Context(), 0))
		}
		return faults.Pass
	})
	its, err := command.registry.Get(t.Context(), p.Spec.Name)
	w.must(err)
	if r, err := mend(t.Context(), its, letters); r.Replayed != 2 || err == nil || !strings.Contains(err.Error(), "has ended") {
		t.Fatalf("got %+v, %v", r, err)
	}
	w.newProcess("later", faults.Silence).serve()
	w.awaitDone()
	if ids := w.eventIDs(w.dataFiles()); len(ids) != 14 {
		t.Errorf("the files hold %v", ids)
	}
	pending, err := listLetters(t.Context(), p, deadletter.Filter{Pending: true})
	if err != nil || len(pending) != 2 || pending[0].Stage != deadletter.Keyed {
		t.Errorf("pending are %+v, %v", pending, err)
	}
}

func TestAReplayHasTheRevisionOfItsTime(t *testing.T) {
	t.Parallel()
	s := replayed()
	s.specs[0].Time, s.inputs = "when", []int{3}
	w := newWorld(t, s)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	p, a, b := halfway(w)
	a.stop()
	b.stop()
	replay := func(f deadletter.Filter) {
		all, err := openBacklog(ctx, p, f)
		w.must(err)
		_, err = all.Replay(ctx)
		w.must(err)
	}
	// No service runs: one letter of each stage is replayed before the change, and the rest after.
	letters, err := listLetters(ctx, p, deadletter.Filter{})
	w.must(err)
	early := []string{letters[0].ID, letters[3].ID}
	replay(deadletter.Filter{IDs: early})
	_, err = p.Update(ctx, func(s *spec.Spec) error { s.Time = "time"; return nil })
	w.must(err)
	replay(deadletter.Filter{})
	w.newProcess("later", faults.Silence).serve()
	w.must(run.Wait(ctx, p))

	pending, err := listLetters(ctx, p, deadletter.Filter{Pending: true})
	if err != nil || len(pending) != 2 || pending[0].Replays != early[0] || pending[1].Replays != early[1] {
		t.Fatalf("pending are %+v, %v", pending, err)
	}
	replay(deadletter.Filter{})
	w.must(run.Wait(ctx, p))
	// What the stages have taken is freed, soon after they have reported it.
	for _, stage := range p.Stages() {
		for ; ; time.Sleep(10 * time.Millisecond) {
			m, err := p.Meta().Last(ctx, p.ReplayRecords(string(stage)))
			if w.must(err); m == nil {
				break
			}
		}
	}
	w.must(p.End(ctx, 0))
	w.awaitDone()
	for _, got := range [][]int{w.eventIDs(w.dataFiles()), w.eventIDs(w.messages(p.Out().Name()))} {
		if !slices.Equal(got, []int{0, 1, 2}) {
			t.Errorf("got events %v", got)
		}
	}
}
