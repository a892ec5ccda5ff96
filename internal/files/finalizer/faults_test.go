package finalizer

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/objstore"
)

func writes(op faults.Op) bool {
	return op.Kind != faults.Stat && op.Kind != faults.List && op.Kind != faults.Open
}

// nthWrite matches the nth operation that changes the target.
func nthWrite(n int) faults.Match {
	seen := make(chan int, 1)
	seen <- 0
	return func(op faults.Op) bool {
		count := <-seen
		if writes(op) {
			count++
		}
		seen <- count
		return writes(op) && count == n
	}
}

// eachWrite calls try with 1, 2, ... until it says that no fault fired.
func eachWrite(t *testing.T, try func(t *testing.T, n int) (fired bool)) {
	n := 1
	for fired := true; fired && !t.Failed(); n++ {
		t.Run(fmt.Sprint(n), func(t *testing.T) { fired = try(t, n) })
	}
	if n < 8 {
		t.Errorf("only %d writes were tried", n)
	}
}

// A finalizer that gets an error drops all it holds, so a lost reply is a kill
// right after the write: after each rename, too.
func TestKilledAfterEachWriteInABucketThatForbidsOverwrites(t *testing.T) {
	for _, sc := range []scenario{bounded(), sharded(), windowed()} {
		t.Run(sc.name, func(t *testing.T) {
			s := newServer(t)
			eachWrite(t, func(t *testing.T, n int) bool {
				r := s.play(t, sc)
				r.forbidOverwrites()
				r.faults.FailOnce(nthWrite(n), faults.LoseReply)
				r.finish()
				r.wantOutput(sc.want)
				return len(r.faults.Fired()) > 0
			})
		})
	}
}

func TestEachWriteLandsLate(t *testing.T) {
	s, sc := newServer(t), sharded()
	eachWrite(t, func(t *testing.T, n int) bool {
		r := s.play(t, sc)
		r.faults.SetLateBy(12)
		r.faults.FailOnce(nthWrite(n), faults.LandLate)
		r.finish()
		r.wantOutput(sc.want)
		return len(r.faults.Fired()) > 0
	})
}

// takeOver does a successor's work without the lease, so the sleeper has nothing
// but the fence to stop it.
func (r *rig) takeOver() {
	config, err := configOf(r.p)
	must(r.t, err)
	next := &term{Service: New(nil, "successor"), p: r.p, store: r.store, config: config, log: r.p.Meta().Log(r.p.Meta().Subject(checkpointSubject))}
	must(r.t, next.work(r.ctx))
}

// sleepThrough holds a finalizer at an operation while another finishes, and
// checks that it changes nothing when it wakes.
func (r *rig) sleepThrough(match faults.Match) (slept bool) {
	asleep, wake := r.faults.Block(match)
	defer wake()
	result := make(chan error, 1)
	go func() { result <- r.run() }()
	select {
	case <-asleep:
	case err := <-result:
		must(r.t, err)
		return false
	}
	r.takeOver()
	objects, progress, events := r.objects(""), r.progress(), r.events()
	wake()
	must(r.t, <-result)
	same(r.t, "target", r.objects(""), objects)
	same(r.t, "progress", r.progress(), progress)
	same(r.t, "events", r.events(), events)
	return true
}

func TestSleepingFinalizerChangesNothing(t *testing.T) {
	for _, sc := range []scenario{sharded(), windowed()} {
		t.Run(sc.name, func(t *testing.T) {
			s := newServer(t)
			eachWrite(t, func(t *testing.T, n int) bool {
				r := s.play(t, sc)
				slept := r.sleepThrough(nthWrite(n))
				r.wantOutput(sc.want)
				return slept
			})
		})
	}
}

func TestSleepingFinalizerTakesNoCleanUpForALoss(t *testing.T) {
	s, sc := newServer(t), sharded()
	for _, match := range []faults.Match{
		faults.On(faults.Stat, commit.PlanDir), // finds a plan that its log does not know
		faults.On(faults.List, "part-"),        // finds its names taken
		faults.On(faults.List, commit.TempDir), // finds the temp folder empty
		faults.On(faults.Open, commit.TempDir), // finds a part of a join gone
	} {
		r := s.play(t, sc)
		same(t, "slept", r.sleepThrough(match), true)
		r.wantOutput(sc.want)
	}
}

func TestSleepingFinalizerLeavesNoTrimmedPlanBehind(t *testing.T) {
	r := newServer(t).rig(t, windowed().spec)
	for minute := range 12 {
		r.write(minute*60, piece{content: "1\n", at: minute * 60})
	}
	r.end()
	same(t, "slept", r.sleepThrough(faults.On(faults.Create, commit.PlanDir)), true)
}

func TestSleepingAtEachAppendAnnouncesNothingTwice(t *testing.T) {
	s, sc := newServer(t), windowed()
	for n, fired := 1, true; fired; n++ {
		r := s.play(t, sc)
		wire := faults.New()
		js := s.JetStream(wire.Dialer(func(subject string) bool {
			return strings.HasSuffix(subject, ".committed") || strings.HasSuffix(subject, "."+checkpointSubject) && !strings.HasPrefix(subject, "$")
		}).Option())
		// The sleeper's append is held on the wire while a successor finishes.
		asleep, wake := wire.Block(func(op faults.Op) bool { return op.N == n })
		sleeper, result := controltest.Create(t, js, r.p.Spec), make(chan error, 1)
		go func() { result <- r.service.Run(r.ctx, sleeper, r.store) }()
		select {
		case <-asleep:
			r.takeOver()
			wake()
			must(t, <-result)
		case err := <-result:
			must(t, err)
			same(t, "some appends were held", n > 5, true)
			fired = false
		}
		r.wantOutput(sc.want)
	}
}

func TestStoredPlanOutlivesAChangeOfFileSize(t *testing.T) {
	r := newServer(t).play(t, bounded())
	r.crashAt(faults.Copy, "x/part-00001")
	var err error
	r.p, err = r.p.Update(r.ctx, func(s *spec.Spec) error { s.FileSize = 1 << 20; return nil })
	must(t, err)
	r.finish()
	r.wantOutput(bounded().want)
}

func TestRefusedDeletesHoldBackOnlySuccess(t *testing.T) {
	r := newServer(t).play(t, windowed())
	allow := r.faults.Fail(faults.On(faults.Delete, "0000000000-a"), faults.FailBefore)
	if err := r.run(); !errors.Is(err, faults.ErrInjected) {
		t.Fatalf("got %v, want the refusal", err)
	}
	want := windowed().want
	delete(want, commit.Success)
	same(t, "output", r.output(), want)
	allow()
	r.finish()
	r.wantOutput(windowed().want)
}

func TestHaltsBeforeAnythingMoves(t *testing.T) { haltsBeforeAnythingMoves(t, newServer(t)) }

func haltsBeforeAnythingMoves(t *testing.T, s *server) {
	temp := func(r *rig) string { return commit.TempName(commit.TempPrefix(r.p.Spec.Name, r.p.ID), 1, "a", 0) }
	for name, c := range map[string]struct {
		spoil func(*rig)
		says  string
	}{
		"name taken":        {func(r *rig) { r.put("y/part-00000-of-00001.jsonl", "theirs") }, `"y/part-00000-of-00001.jsonl" exists already`},
		"object for folder": {func(r *rig) { r.put("y", "theirs") }, `where the folder "y/" is wanted`},
		"folder for file":   {func(r *rig) { r.put("y/part-00000-of-00001.jsonl/z", "theirs") }, "where a file is wanted"},
		"temp lost":         {func(r *rig) { must(r.t, r.store.Delete(r.ctx, []string{temp(r)})) }, "0000000001-a-0000000 is missing"},
		"temp cut short":    {func(r *rig) { r.put(temp(r), "3") }, "0000000001-a-0000000 is damaged"},
		"owner gone":        {func(r *rig) { must(r.t, r.store.Delete(r.ctx, []string{commit.OwnerKey})) }, "has no _millrace/owner"},
		"other owner":       {func(r *rig) { r.put(commit.OwnerKey, `{"v":1,"pipeline":"q","pipeline_id":"other"}`) }, "ID other"},
		"newer owner":       {func(r *rig) { r.put(commit.OwnerKey, `{"v":2}`) }, "version 2"},
	} {
		t.Run(name, func(t *testing.T) {
			r := s.play(t, bounded())
			c.spoil(r)
			before := r.output()
			r.wantHalt(c.says)
			same(t, "output", r.output(), before)
			same(t, "plans", r.objects(commit.PlanDir), map[string]string{})
		})
	}
}

func TestLaterCommitsLookForTakenNamesToo(t *testing.T) {
	laterCommitsLookForTakenNames(t, newServer(t))
}

func laterCommitsLookForTakenNames(t *testing.T, s *server) {
	const name = "2026-01-01/12/part-20260101T120000Z-pane-0-00000-of-00001.jsonl"
	for key, says := range map[string]string{name: "exists already", name + "/z": "where a file is wanted", "2026-01-01/12": "where the folder"} {
		r := s.play(t, windowed())
		r.put(key, "theirs")
		r.wantHalt(says)
		must(t, r.store.Delete(r.ctx, []string{key}))
		r.finish()
		r.wantOutput(windowed().want)
	}
}

func TestLostTempOfAWindowHalts(t *testing.T) {
	r := newServer(t).play(t, windowed())
	temp := commit.TempName(commit.TempPrefix(r.p.Spec.Name, r.p.ID), 0, "a", 0)
	must(t, r.store.Delete(r.ctx, []string{temp}))
	r.wantHalt(temp + " is missing")
	r.put(temp, "1\n")
	r.finish()
	r.wantOutput(windowed().want)
}

func TestDamagedOrNewerPlanOrManifestHalts(t *testing.T) {
	s := newServer(t)
	for says, edit := range map[string]*strings.Replacer{
		"damaged":   strings.NewReplacer(`"records":1`, `"records":2`),
		"version 2": strings.NewReplacer(`"v":1`, `"v":2`),
	} {
		for _, what := range []string{"plan", "manifest"} {
			r := s.play(t, windowed())
			key := commit.PlanKey(r.p.ID, 1)
			if what == "manifest" {
				key = commit.ManifestKey(0)
			}
			r.crashAt(faults.Create, commit.ManifestKey(1))
			good, err := objstore.ReadAll(r.ctx, r.store, key)
			must(t, err)
			r.put(key, edit.Replace(string(good)))
			r.wantHalt(key, what, says)
			r.put(key, string(good))
			r.finish()
			r.wantOutput(windowed().want)
		}
	}
}

func TestDamagedOrNewerCheckpointHalts(t *testing.T) {
	s := newServer(t)
	for data, says := range map[string]string{`{"v":1}`: "checkpoint is damaged", `{"v":7}`: "checkpoint has version 7"} {
		r := s.play(t, bounded())
		log := r.p.Meta().Log(r.p.Meta().Subject(checkpointSubject))
		_, err := log.Claim(r.ctx, "other")
		must(t, err)
		must(t, log.Snapshot(r.ctx, streams.Position{}, []byte(data)))
		r.wantHalt(says)
	}
}

func TestNATSThatLostWritesHalts(t *testing.T) {
	s := newServer(t)
	for name, lose := range map[string]func(*rig) error{
		"checkpoint": func(r *rig) error { return r.p.Meta().PurgeAll(r.ctx, r.p.Meta().Subject(checkpointSubject)) },
		"results":    func(r *rig) error { return r.p.Results().PurgeAll(r.ctx, "") },
		"the winner": func(r *rig) error {
			plan := commit.Plan{V: commit.Version, Digest: "of another attempt", Commits: make([]commit.PlannedCommit, 1)}
			r.put(commit.PlanKey(r.p.ID, 1), string(plan.Encode()))
			return nil
		},
		"events": func(r *rig) error { return r.p.Committed().PurgeAll(r.ctx, "") },
	} {
		t.Run(name, func(t *testing.T) {
			r := s.play(t, windowed())
			r.crashAt(faults.Create, commit.ManifestKey(1))
			must(t, lose(r))
			r.wantHalt("NATS has lost writes")
		})
	}
}

func TestTargetThatLostItsLastManifestHalts(t *testing.T) {
	r := newServer(t).play(t, windowed())
	r.crashAt(faults.Create, commit.ManifestKey(1))
	must(t, r.store.Delete(r.ctx, []string{commit.ManifestKey(0)}))
	r.wantHalt(commit.ManifestKey(0) + " is missing")
}
