package writer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/faults"
)

// spread gives record i the destination d(i), and about so many bytes.
func spread(n, size int, d func(i int) int) (all []string, byDestination map[string][]string) {
	byDestination = map[string][]string{}
	for i := range n {
		line, name := fmt.Sprintf(`{"id":%d,"d":%d,"pad":"%s"}`, i, d(i), strings.Repeat("x", size)), fmt.Sprint("d=", d(i))
		all, byDestination[name] = append(all, line), append(byDestination[name], line)
	}
	return all, byDestination
}

// stored returns what tells an attempt's files apart, and checks that their names keep the order of their records.
func (r *rig) stored(results []commit.FileResult) (files []string) {
	for _, result := range results {
		if !slices.IsSortedFunc(result.Files, func(a, b commit.File) int { return strings.Compare(a.Temp, b.Temp) }) {
			r.Errorf("the files of %s are out of order: %v", result.Destination, result.Files)
		}
		for _, f := range result.Files {
			files = append(files, f.Temp[strings.LastIndex(f.Temp, "-"):]+f.SHA256)
		}
	}
	return files
}

func TestSmallFilesOutlastAFullBuffer(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		records, attempts int
		d                 func(i int) int
		least, most       int // files
	}{
		"beside a busy one":      {6000, 2, func(i int) int { return i % 2 * (i % 1200) }, 602, 610},
		"one turns busy":         {9000, 1, func(i int) int { return i % 600 * (1 - min(i/2000, 1)) }, 601, 620},
		"more spills than a few": {20_000, 1, func(i int) int { return i % 600 }, 1200, 1200},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all, want := spread(c.records, 200, c.d)
			files := make([][]string, c.attempts)
			for i := range files {
				r := newRig(t, spec.Spec{Files: spec.Files{Destination: "d={d}"}})
				r.service.buffer, r.singly = 256<<10, i > 0
				r.publish(500+i*300, append(all, "no record")...)
				r.start()
				results := r.finish()
				if diff := cmp.Diff(want, r.lines(results)); diff != "" {
					t.Fatalf("%.2000s", diff)
				}
				if files[i] = r.stored(results); len(r.temps()) != len(files[i])+1 {
					t.Errorf("%d temp objects, for %d files and a dead letter", len(r.temps()), len(files[i]))
				}
			}
			if n := len(files[0]); n < c.least || n > c.most || !slices.Equal(files[0], files[c.attempts-1]) {
				t.Errorf("%d files, or another attempt made others", n)
			}
		})
	}
}

func TestAnAttemptThatCannotReadItsSpillLeavesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, spec.Spec{Files: spec.Files{Destination: "d={d}"}})
	all, want := spread(1500, 200, func(i int) int { return i % 600 })
	r.service.buffer = 256 << 10
	r.faults.FailOnce(faults.On(faults.Open, "-spill"), faults.FailBefore)
	r.publish(500, all...)
	check(t, r.p.End(t.Context(), 0))
	result, _ := r.start()
	if err := <-result; err == nil || len(r.temps()) > 0 || len(r.results()) > 0 {
		t.Fatalf("%v, with %d temp objects and %d results", err, len(r.temps()), len(r.results()))
	}
	r.start()
	if diff := cmp.Diff(want, r.lines(r.finish())); diff != "" {
		t.Errorf("%.2000s", diff)
	}
}

func TestAnAttemptWhoseBatchFailsHalfwayIsNotAnnounced(t *testing.T) {
	t.Parallel()
	for _, mode := range faults.Modes() {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, spec.Spec{Files: spec.Files{Destination: "d={d}"}})
			all, want := spread(400, 0, func(i int) int { return i % 200 })
			r.faults.FailOnce(faults.On(faults.Put, "-0000100"), mode)
			r.publish(500, all...)
			check(t, r.p.End(t.Context(), 0))
			result, _ := r.start()
			if err := <-result; !errors.Is(err, faults.ErrInjected) || len(r.results()) > 0 {
				t.Fatalf("%v, with %d results", err, len(r.results()))
			}
			if left := r.temps(); len(left) > 0 {
				t.Errorf("the attempt has left %v", left)
			}
			r.start()
			if diff := cmp.Diff(want, r.lines(r.finish())); diff != "" {
				t.Errorf("%.2000s", diff)
			}
		})
	}
}

func TestBundlesGrowWhereManyDestinationsRecur(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		given spec.Size
		d     func(i int) int
		want  int
	}{
		"many":            {0, func(i int) int { return i % 1200 }, 3},
		"few":             {0, func(i int) int { return i % 8 }, 1},
		"ever new":        {0, func(i int) int { return i / 2 }, 1},
		"a size is given": {spec.DefaultBundleSize, func(i int) int { return i % 1200 }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, spec.Spec{Files: spec.Files{Destination: "d={d}", BundleSize: c.given}})
			all, _ := spread(4000, 0, c.d)
			r.publish(200, all...)
			if got := must((&run{p: r.p}).growth(t.Context(), commit.Bundle{Source: commit.Range{First: 1, Last: 20}})); got != c.want {
				t.Errorf("it grows by %d, not %d", got, c.want)
			}
		})
	}
}

// Records that are sorted by day show no new destination until the day changes, and then only new ones.
func TestGrowthStaysWithinTheLimitOnFilesIfAllLaterDestinationsAreNew(t *testing.T) {
	for _, c := range []struct{ groups, shards, limit, want int }{
		{0, 1, commit.MaxBundleFiles, 1},
		{10_000, 1, commit.MaxBundleFiles, maxGrowth},
		{10_000, 30, commit.MaxBundleFiles, 1},
		{100_000, 1, commit.MaxBundleFiles, 5},
		{4000, 1, 10_000, 2},
		{4000, 1, 3000, 1},
	} {
		if got := (census{groups: c.groups}).growth(c.shards, c.limit); got != c.want {
			t.Errorf("%+v: it grows by %d", c, got)
		}
	}
}
