package writer

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func TestSchemasGrowInBundleOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, spec.Spec{Files: spec.Files{Format: "csv", Evolve: true, BundleSize: 1}})
	r.publish(1, `{"a":1,"c":null}`, `{"b":2}`, `broken`, `{"a":3}`, `{"d":4,"c":5}`)

	// A writer stores the schemas of the first two bundles, and dies before the second's cut.
	dead, fence := &run{Service: r.service, p: r.p}, r.p.Cuts().Fence(r.p.Cuts().Subject())
	must(fence.Sync(t.Context()))
	check(t, dead.appendCut(t.Context(), fence, &commit.Bundle{Source: commit.Range{First: 1, Last: 1}}))
	must(dead.schemaFor(t.Context(), commit.Bundle{Number: 1, Source: commit.Range{First: 2, Last: 2}}))

	r.start()
	r.start()
	var got []string
	for _, result := range r.finish() {
		for _, f := range result.Files {
			got = append(got, fmt.Sprint(result.Cut.Schema, " ", string(r.open(f))))
		}
	}
	want := []string{"0 a,c,_extra\n1,,\n", "1 a,c,b,_extra\n,,2,\n", "1 a,c,b,_extra\n3,,,\n", "2 a,c,b,d,_extra\n,5,,4,\n"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestABarrierFreesACutterThatWaitsForVerdicts(t *testing.T) {
	t.Parallel()
	r := newRig(t, spec.Spec{Files: spec.Files{Format: "csv", Evolve: true}, Deduplication: spec.Deduplication{Dedupe: "a"}})
	r.publish(1, `{"a":1}`)
	ctx, cancel := context.WithTimeout(t.Context(), natstest.Deadline)
	defer cancel()
	cutter, fence, cut := &run{Service: r.service, p: r.p}, r.p.Cuts().Fence(r.p.Cuts().Subject()), make(chan error, 1)
	go func() { cut <- cutter.appendCut(ctx, fence, &commit.Bundle{Source: commit.Range{First: 1, Last: 1}}) }()
	must(r.p.Pause(ctx))
	if err := <-cut; !errors.Is(err, streams.ErrFenced) {
		t.Errorf("the cut ends with %v", err)
	}
}
