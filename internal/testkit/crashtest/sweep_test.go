package crashtest

import (
	"cmp"
	"flag"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

var (
	seedFlag   = flag.Uint64("seed", 1, "chooses the sample, and the details of each fault")
	pointsFlag = flag.Int("points", sampleSize(), "how many crash points to try; 0 tries every one")
	onlyFlag   = flag.String("only", "", "try only the crash points whose names contain this")
	replayFlag = flag.String("replay", "", "try the one crash point of this name")
	widthFlag  = flag.Int("width", 24, "how many pipelines run at once")
)

// sampleSize is smaller under the race detector, where a run costs several times as much.
func sampleSize() int {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 24
	}
	return 100
}

// dice depends on the seed and the name alone, so a replay needs nothing else.
func dice(name string) *rand.Rand {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return rand.New(rand.NewPCG(*seedFlag, hash.Sum64()))
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func TestCrashPoints(t *testing.T) {
	t.Parallel()
	clean := map[string]*world{}
	var points []point
	for _, s := range smallShapes() {
		w, ops := runClean(t, s)
		clean[s.name], points = w, append(points, ops.points(s.name)...)
	}
	if t.Failed() {
		return
	}
	total := len(points)
	points = choose(t, points)
	names := make([]string, len(points))
	for i, p := range points {
		names[i] = strings.ReplaceAll(p.String(), "/", "|")
	}
	var reached atomic.Int64
	atOnce(t, *widthFlag, names, func(t *testing.T, i int) {
		defer func() {
			if t.Failed() {
				t.Logf("replay: go test ./internal/testkit/crashtest -run TestCrashPoints -seed %d -replay '%s'", *seedFlag, points[i])
			}
		}()
		if runFaulted(t, clean[points[i].shape], points[i]) {
			reached.Add(1)
		}
	})
	// How often a loop polls depends on timing, so a run may end before its point.
	t.Logf("seed %d: tried %d of %d crash points, and reached %d", *seedFlag, len(points), total, reached.Load())
	if reached.Load() <= int64(len(points)/2) {
		t.Error("too few faults happened for this to be a test: do the sites' names hold something random?")
	}
}

// choose returns the points that the flags ask for. A sample favours writes, and
// a site's first reads over its many polls.
func choose(t *testing.T, points []point) []point {
	if *replayFlag != "" {
		p, err := parsePoint(*replayFlag)
		if err != nil || !slices.ContainsFunc(points, func(known point) bool { return known.shape == p.shape }) {
			t.Fatalf("-replay %q is not SHAPE,SITE,N,WAY", *replayFlag)
		}
		return []point{p}
	}
	points = slices.DeleteFunc(points, func(p point) bool { return !strings.Contains(p.String(), *onlyFlag) })
	rank := map[point]float64{}
	for _, p := range points {
		if rank[p] = dice("rank " + p.String()).Float64(); p.read {
			rank[p] *= 4 * float64(p.n)
		}
	}
	slices.SortFunc(points, func(a, b point) int { return cmp.Compare(rank[a], rank[b]) })
	return points[:min(len(points), cmp.Or(*pointsFlag, len(points)))]
}

// runClean runs a shape with no fault, to learn its operations and its files.
func runClean(t *testing.T, s shape) (*world, *trace) {
	w, ops := newWorld(t, s), newTrace()
	p := w.newProcess("clean", faults.Silence)
	p.Hook(func(op faults.Op) faults.Mode {
		ops.count(op)
		return faults.Pass
	})
	p.serve().feed()
	w.awaitDone()
	p.stop()
	w.check()
	if p.kill(); !t.Failed() {
		w.log.lines = nil // or a faulted run's failure would print it too
	}
	return w, ops
}

// runFaulted runs a shape with one fault, and reports whether that happened.
func runFaulted(t *testing.T, clean *world, at point) (reached bool) {
	w, ops, r := newWorld(t, clean.shape), newTrace(), dice(at.String())
	first := w.newProcess("first", pick(r, faults.NoResponders, faults.NoResponders, faults.Garbled, faults.Garbled, faults.Silence))
	if !strings.Contains(at.site, "_millrace/temp") {
		// A put that lands after the last sweep does stay, as the docs say.
		first.SetLateBy(pick(r, 1, 3, 10, 40, math.MaxInt32))
	}
	struck := make(chan struct{})
	first.Hook(func(op faults.Op) faults.Mode {
		if site, n := ops.count(op); site != at.site || n != at.n {
			return faults.Pass
		}
		return first.suffer(op, at.way, func() { close(struck) })
	})
	all := []*process{first}
	if at.way == die || at.way == sleep {
		second := w.newProcess("second", faults.Silence)
		wakeAfter(second, pick(r, 1, 4, 10, 25, math.MaxInt), first)
		second.running.Go(func() {
			select {
			case <-struck:
				second.serve().feed()
			case <-second.ctx.Done():
			}
		})
		all = append(all, second)
	}
	first.serve().feed()
	w.finish(all...)
	if clean.shape.repeatable() {
		w.must(oracle.Same(oracle.Dir(w.to), oracle.Dir(clean.to)))
	}
	select {
	case <-struck:
		return true
	default:
		return false
	}
}

// suffer decides the fate of an operation, and calls struck once the harm is done.
func (p *process) suffer(op faults.Op, w way, struck func()) faults.Mode {
	switch w {
	case die:
		p.dead.Store(true)
		p.dialer.Cut()
		go p.kill() // closing the connection waits for callers that this operation may hold up
	case sleep:
		p.sleep()
	}
	if struck(); w == die || w == sleep {
		return p.fate(op)
	}
	return map[way]faults.Mode{failBefore: faults.FailBefore, loseReply: faults.LoseReply, landLate: faults.LandLate}[w]
}

// wakeAfter wakes a sleeper when a process has begun so many writes, leases aside.
func wakeAfter(p *process, writes int, sleeper *process) {
	var begun atomic.Int64
	p.Hook(func(op faults.Op) faults.Mode {
		if !reads(op) && !strings.Contains(op.Key, ".lease.") && !strings.Contains(op.Key, ".CONSUMER.") && begun.Add(1) == int64(writes) {
			sleeper.wake()
		}
		return faults.Pass
	})
}
