package writer

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/dir"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a pipeline on a real server and directory. The test plays the finalizer.
type rig struct {
	testing.TB
	p       *control.Pipeline
	store   objstore.Store
	faults  *faults.Injector
	service *Service
	singly  bool // the writer's store takes no batches, like a bucket
}

func newRig(t testing.TB, s spec.Spec) *rig {
	s.To = t.TempDir()
	return &rig{t, controltest.New(t, s), must(dir.Open(s.To, dir.Options{NoSync: true})), faults.New(), New(prometheus.NewRegistry()), false}
}

// start runs a writer until stop. The channel gets what Run returns.
func (r *rig) start() (result <-chan error, stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	errs, done := make(chan error, 1), make(chan struct{})
	store := r.faults.Store(r.store)
	if r.singly {
		store = struct{ objstore.Store }{store}
	}
	go func() {
		defer close(done)
		errs <- r.service.Run(ctx, r.p, store)
	}()
	stop = func() { cancel(); <-done }
	r.Cleanup(stop)
	return errs, stop
}

// publish sends the lines in packs of n.
func (r *rig) publish(n int, lines ...string) {
	for pack := range slices.Chunk(lines, n) {
		must(r.p.In().Publish(r.Context(), streams.Message{
			Subject: r.p.In().Subject(), Header: nats.Header{"Content-Type": {record.ContentTypePack}}, Data: []byte(strings.Join(pack, "\n")),
		}))
	}
}

// results returns all that has been announced, by bundle and part. Like the finalizer, it drops the
// exact repeats that a late reply causes.
func (r *rig) results() (results []commit.FileResult) {
	seen := map[string]bool{}
	if last := must(r.p.Results().Info(r.Context())).State.LastSeq; last > 0 {
		for m, err := range r.p.Results().Messages(r.Context(), streams.Range{From: 1, To: last}) {
			check(r, err)
			if seen[string(m.Data)] {
				continue
			}
			seen[string(m.Data)] = true
			var result commit.FileResult
			check(r, json.Unmarshal(m.Data, &result))
			results = append(results, result)
		}
	}
	slices.SortFunc(results, func(a, b commit.FileResult) int { return int(a.Bundle-b.Bundle)<<20 + a.Part - b.Part })
	return results
}

// await returns the first whole attempt at each bundle, once those from 0 to one that ends them are there.
func (r *rig) await(ends func(*commit.Bundle) bool) (winners []commit.FileResult) {
	natstest.Eventually(r, "the bundles are announced", func() bool {
		attempts, next := map[string][]commit.FileResult{}, int64(0)
		winners = nil
		for _, result := range r.results() {
			parts := append(attempts[result.Attempt], result)
			if attempts[result.Attempt] = parts; len(parts) == result.Parts && result.Bundle == next {
				if winners, next = append(winners, parts...), next+1; ends(result.Cut) {
					return true
				}
			}
		}
		return false
	})
	return winners
}

// finish ends the pipeline and returns the winners.
func (r *rig) finish() []commit.FileResult {
	check(r, r.p.End(r.Context(), 0))
	return r.await(func(b *commit.Bundle) bool { return b.Last })
}

// open returns a temp object that is as its description says.
func (r *rig) open(f commit.File) []byte {
	data := must(objstore.ReadAll(r.Context(), r.store, f.Temp))
	if int64(len(data)) != f.Size || commit.Checksum(data) != f.SHA256 {
		r.Fatalf("%s does not match %+v", f.Temp, f)
	}
	return data
}

// lines returns the lines of uncompressed files by destination, in order.
func (r *rig) lines(results []commit.FileResult) map[string][]string {
	lines := map[string][]string{}
	for _, result := range results {
		for _, f := range result.Files {
			data := r.open(f)
			if int64(bytes.Count(data, []byte("\n"))) != f.Records {
				r.Fatalf("%s does not have %d records", f.Temp, f.Records)
			}
			lines[result.Destination] = append(lines[result.Destination], strings.Fields(string(data))...)
		}
	}
	return lines
}

func (r *rig) temps() (keys []string) {
	for info, err := range r.store.List(r.Context(), commit.TempDir) {
		check(r, err)
		keys = append(keys, info.Key)
	}
	return keys
}

// events returns n records of about 200 bytes, and which of them each value of d has.
func events(n, destinations int) (all []string, byDestination map[string][]string) {
	byDestination = map[string][]string{}
	for i := range n {
		line := fmt.Sprintf(`{"id":%d,"d":%d,"at":"2026-01-01T00:00:%02dZ","user":"user-%d","amount":%d.%02d,"paid":%t,"ref":"%016x","note":"%s"}`,
			i, i%destinations, i%60, i*7919%100_000, i%977, i%100, i%3 == 0, uint64(i)*0x9e3779b97f4a7c15, strings.Repeat("lorem-ipsum-", 6))
		d := fmt.Sprintf("d=%d", i%destinations)
		all, byDestination[d] = append(all, line), append(byDestination[d], line)
	}
	return all, byDestination
}
