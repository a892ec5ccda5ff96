package crashtest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/faults"
)

// A way is what goes wrong at a point.
type way string

const (
	failBefore way = "fail-before"
	loseReply  way = "lose-reply"
	landLate   way = "land-late"
	die        way = "die"   // before the operation; a new process starts
	sleep      way = "sleep" // before the operation; a new process starts, and the first wakes later
)

// A point is the Nth operation at a site, and what goes wrong there. Loops run
// side by side, so a count over all sites would name another operation in each run.
type point struct {
	shape, site string
	n           int
	way         way
	read        bool // the operation changes nothing
}

func (p point) String() string { return fmt.Sprintf("%s,%s,%d,%s", p.shape, p.site, p.n, p.way) }

func parsePoint(text string) (p point, err error) {
	_, err = fmt.Sscan(strings.ReplaceAll(text, ",", " "), &p.shape, &p.site, &p.n, &p.way)
	return p, err
}

// reads reports whether an operation changes nothing that outlives its process.
func reads(op faults.Op) bool {
	switch op.Kind {
	case faults.Open, faults.Stat, faults.List:
		return true
	case faults.Publish:
		return strings.Contains(op.Key, ".INFO.") || strings.Contains(op.Key, ".MSG.GET.") ||
			strings.Contains(op.Key, ".CONSUMER.") && strings.Contains(op.Key, ".millrace_")
	}
	return false
}

// A trace counts a process's operations by site.
type trace struct {
	random *regexp.Regexp // the parts of a key that differ from run to run

	mu       sync.Mutex
	counts   map[string]int
	readOnly map[string]bool
}

func newTrace() *trace {
	return &trace{
		random: regexp.MustCompile(`/millrace-[-0-9a-f]{36}|millrace_[A-Z2-7]{10}|\$JS\.(API\.)?|[-_./][A-Za-z0-9]{12,}|(?:\.[0-9]+){5}$|process\..*`),
		counts: map[string]int{}, readOnly: map[string]bool{},
	}
}

// count returns the operation's site, and its number there, from 1.
func (t *trace) count(op faults.Op) (site string, n int) {
	site = string(op.Kind) + ":" + t.random.ReplaceAllString(op.Key, "")
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[site]++
	t.readOnly[site] = reads(op)
	return site, t.counts[site]
}

// points lists every way for every operation so far. A read that fails, fails in
// one way, and to die before it is to die before the next write.
func (t *trace) points(shape string) (points []point) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, site := range slices.Sorted(maps.Keys(t.counts)) {
		ways := []way{failBefore, sleep, loseReply, landLate, die}
		if t.readOnly[site] {
			ways = ways[:2]
		}
		for n := range t.counts[site] {
			for _, way := range ways {
				points = append(points, point{shape, site, n + 1, way, t.readOnly[site]})
			}
		}
	}
	return points
}

// A point at a site whose name differs from run to run would never be reached.
func TestAReadersSitesAreTheSameInEachRun(t *testing.T) {
	t.Parallel()
	w, ops := newWorld(t, bounded()), newTrace()
	p := w.newProcess("reader", faults.Silence)
	stream := controltest.Create(t, p.registry.JetStream(), keyedSpec()).In()
	_, err := stream.Publish(t.Context(), streams.Message{Subject: stream.Subject()})
	w.must(err)
	var mu sync.Mutex
	keys := map[string]map[string]bool{} // of each site
	p.Hook(func(op faults.Op) faults.Mode {
		if site, _ := ops.count(op); strings.Contains(op.Key, ".CONSUMER.") {
			mu.Lock()
			defer mu.Unlock()
			if keys[site] == nil {
				keys[site] = map[string]bool{}
			}
			keys[site][op.Key] = true
		}
		return faults.Pass
	})
	for range 2 {
		for _, err := range stream.Messages(t.Context(), streams.Range{From: 1, To: 1}) {
			w.must(err)
		}
	}
	w.must(p.conn.Flush())
	mu.Lock()
	defer mu.Unlock()
	if len(keys) == 0 {
		t.Error("no consumer was seen")
	}
	for site, met := range keys {
		if len(met) < 2 {
			t.Errorf("only one of two readers came to %s", site)
		}
	}
}
