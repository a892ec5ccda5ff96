package crashtest

import (
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

// witnessed is a target as the witness sees it.
type witnessed struct {
	oracle.Dir
	hideLetters bool
}

func (b witnessed) List() (map[string]string, error) {
	versions, err := b.Dir.List()
	maps.DeleteFunc(versions, func(key, _ string) bool { return b.hideLetters && strings.HasPrefix(key, commit.DeadLetterDir) })
	return versions, err
}

// A scene is a world whose target is due to be taken over.
type scene struct {
	*world
	sent int
	// meanwhile has what is left of the old pipeline go on, and after waits until it has given up.
	meanwhile, after func()
}

func onOrders(t *testing.T) *world {
	w := newWorld(t, onStream(windowed()))
	w.voids = true
	w.createStream(-1)
	return w
}

// workOff sends events, and waits until they are in temp objects.
func (w *world) workOff(p *control.Pipeline, first, end int) {
	w.t.Helper()
	w.send(first, end)
	w.must(w.catchUp(w.t.Context(), p))
}

// copyNATS returns a world with the same target, on a copy of the server as it is now.
func (w *world) copyNATS() *world {
	w.t.Helper()
	dir := w.t.TempDir()
	w.nats.Stop(0)
	w.must(os.CopyFS(dir, os.DirFS(w.nats.StoreDir(0))))
	w.nats.Restart(0)
	other := newWorld(w.t, w.shape, func(o *server.Options) { o.StoreDir = dir })
	other.to, other.ledger, other.voids = w.to, w.ledger, true
	return other
}

// besideALiveFinalizer has the old pipeline on another server, in the middle of a
// round, with a window that waits and with more events to commit.
func besideALiveFinalizer(t *testing.T) scene {
	s, _ := besideAFinalizerHeldAt(t, faults.On(faults.Create, commit.ManifestDir))
	return s
}

func besideAFinalizerHeldAt(t *testing.T, at faults.Match) (_ scene, old *world) {
	old = onOrders(t)
	p, first := old.create(), old.newProcess("first", faults.Silence).serve()
	old.workOff(p, 0, 14)
	first.stop()
	old.send(14, 40)
	w := old.copyNATS()
	w.must(w.pipeline("events").Delete(t.Context()))

	alive := old.newProcess("old", faults.Silence)
	reached, release := alive.Block(at)
	t.Cleanup(release)
	alive.serve()
	old.must(p.Flush(t.Context(), 40))
	old.await(reached)
	return scene{w, 40, release, func() {
		old.must(p.End(t.Context(), 0))
		old.awaitHalt("has taken it over")
		alive.stop()
	}}, old
}

// afterAnOlderBackup has the pipeline halted, on a server that lacks the target's latest commits.
func afterAnOlderBackup(t *testing.T) scene {
	old := onOrders(t)
	p, first := old.create(), old.newProcess("first", faults.Silence).serve()
	old.workOff(p, 0, 14)
	first.stop()
	old.send(14, 40)
	w := old.copyNATS()
	second := old.newProcess("second", faults.Silence).serve()
	old.must(old.catchUp(t.Context(), p))
	second.stop()

	restored := w.newProcess("restored", faults.Silence).serve()
	w.awaitHalt("NATS has lost", "millrace create events --continue --to "+w.to)
	restored.stop()
	return scene{w, 40, func() {}, func() {}}
}

// takeOver is `millrace create events --continue`, given again until the pipeline is there. Each try replaces
// another command's unfinished one, so the waits must grow past the time of a takeover, however slow that is.
func (p *process) takeOver() {
	for wait := 10 * time.Millisecond; p.ctx.Err() == nil; wait *= 2 {
		t, err := p.open(p.world.to)
		if err == nil {
			c := run.Continuation{Target: t, Registry: p.registry, Edit: func(*spec.Spec) error { return nil }}
			_, err = c.Run(p.ctx)
		}
		if err == nil || strings.Contains(err.Error(), "is alive") {
			return
		}
		zerolog.Ctx(p.ctx).Warn().Err(err).Msg("a command failed")
		select {
		case <-time.After(wait):
		case <-p.ctx.Done():
		}
	}
}

// goOn waits for the takeover, adds events and checks that each is in the target once.
func (s scene) goOn(r *rand.Rand, commands ...*process) {
	s.t.Helper()
	ctx := s.t.Context()
	var p *control.Pipeline
	natstest.Eventually(s.t, "the takeover", func() bool {
		p, _ = s.registry.Get(ctx, "events")
		return p != nil && p.State().Halt == nil
	})
	s.meanwhile()
	service := s.newProcess("service", faults.Silence).serve()
	s.workOff(p, s.sent, s.sent+14)
	if s.after(); r.IntN(2) == 0 {
		for _, command := range commands {
			command.wake()
			command.Flush()
		}
	}
	s.send(s.sent+14, s.sent+30)
	s.must(p.End(ctx, 0))
	s.awaitDone()
	for _, process := range append(commands, service) {
		if process.awake.Load() != nil {
			process.wake()
			time.Sleep(afterWaking)
		}
		process.stop()
	}
	s.look()
	s.must(errors.Join(s.witness.Err(), s.anyHalt(ctx), s.ledger.CheckFiles(oracle.Dir(s.to), p.Spec.Window)))

	t, err := target.Open(s.to, target.Config{})
	s.must(err)
	report, err := target.Verify(ctx, t)
	if s.must(err); !report.OK() || len(report.Takeovers) == 0 || slices.ContainsFunc(report.Takeovers, func(t target.Takeover) bool { return t.Seam != nil }) {
		s.t.Errorf("verify finds %v, after the takeovers %v", report.Problems, report.Takeovers)
	}
	events := s.messages(p.Committed().Name())
	for i, data := range events {
		if event, err := commit.DecodeEvent(data); err != nil || event.Commit != report.Commits-int64(len(events)-i) {
			s.t.Errorf("event %d of %d is %.100s (%v)", i, len(events), data, err)
		}
	}
}

// takeOverUpToTheClaim returns a command that has finished the last round, and is held before it claims the next.
func (s scene) takeOverUpToTheClaim(name string) (command *process, release func()) {
	command = s.newProcess(name, faults.Silence)
	reached, release := command.Block(faults.On(faults.Create, commit.PlanDir))
	s.t.Cleanup(release)
	command.running.Go(command.takeOver)
	s.await(reached)
	return command, release
}

// A takeover finishes the last round and deletes its temp objects before it claims
// the next, which it may yet refuse to do. Until then the old pipeline must go on.
func TestAFinalizerGoesOnWhenATakeoverHasFinishedItsRound(t *testing.T) {
	t.Parallel()
	s, old := besideAFinalizerHeldAt(t, faults.On(faults.Copy, ""))
	command, release := s.takeOverUpToTheClaim("command")

	s.meanwhile()
	old.must(old.catchUp(t.Context(), old.pipeline("events")))
	release()
	s.goOn(dice("finished"), command)
}

// A finalizer that finds the manifests of a plan it has only just stored cannot tell who made them, and halts.
// If that was a takeover which then gave up, the halt's remedy must bring the pipeline back.
func TestAFinalizerThatATakeoverOvertookHaltsAndIsContinued(t *testing.T) {
	t.Parallel()
	var planned atomic.Bool
	s, old := besideAFinalizerHeldAt(t, func(op faults.Op) bool {
		if faults.On(faults.Create, commit.PlanDir)(op) {
			planned.Store(true)
		}
		return planned.Load() && faults.On(faults.Stat, commit.ManifestDir)(op)
	})
	abandoned, release := s.takeOverUpToTheClaim("abandoned")
	abandoned.kill()

	s.meanwhile()
	old.awaitHalt("a takeover", "millrace create events --continue --to "+old.to)
	command := old.newProcess("command", faults.Silence)
	command.running.Go(command.takeOver)
	scene{old, s.sent, release, func() {}}.goOn(dice("overtaken"), command)
}

func TestTakeoverCrashPoints(t *testing.T) {
	t.Parallel()
	scenes := map[string]func(*testing.T) scene{"continued": besideALiveFinalizer, "rejoined": afterAnOlderBackup}
	var points []point
	for _, name := range slices.Sorted(maps.Keys(scenes)) {
		s, ops := scenes[name](t), newTrace()
		clean := s.newProcess("clean", faults.Silence)
		clean.Hook(func(op faults.Op) faults.Mode {
			ops.count(op)
			return faults.Pass
		})
		clean.takeOver()
		points = append(points, ops.points(name)...)
		if s.goOn(dice(name), clean); t.Failed() {
			return
		}
	}
	total := len(points)
	if points = choose(t, points); *pointsFlag == sampleSize() {
		points = points[:min(len(points), max(*pointsFlag/10, 6))] // each has two servers
	}
	names := make([]string, len(points))
	for i, p := range points {
		names[i] = strings.ReplaceAll(p.String(), "/", "|")
	}
	var reached atomic.Int64
	atOnce(t, *widthFlag, names, func(t *testing.T, i int) {
		at := points[i]
		s, ops, r := scenes[at.shape](t), newTrace(), dice(at.String())
		first, second := s.newProcess("first", pick(r, faults.NoResponders, faults.Garbled)), s.newProcess("second", faults.Silence)
		first.SetLateBy(pick(r, 1, 3, 10, 40, math.MaxInt32))
		racing := r.IntN(2) == 0
		first.Hook(func(op faults.Op) faults.Mode {
			if site, n := ops.count(op); site != at.site || n != at.n {
				return faults.Pass
			}
			return first.suffer(op, at.way, func() {
				if reached.Add(1); racing {
					s.meanwhile()
				}
				if at.way == die || at.way == sleep {
					second.running.Go(second.takeOver)
				}
			})
		})
		wakeAfter(second, pick(r, 1, 4, 10, 25, math.MaxInt), first)
		first.running.Go(first.takeOver)
		s.goOn(r, first, second)
	})
	t.Logf("seed %d: tried %d of %d crash points, and reached %d", *seedFlag, len(points), total, reached.Load())
	if reached.Load() <= int64(len(points)/4) {
		t.Error("too few faults happened for this to be a test")
	}
}
