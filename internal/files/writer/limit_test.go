package writer

import (
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

func TestABundleOfTooManyFilesHaltsWithARemedyThatKeepsItsRecords(t *testing.T) {
	t.Parallel()
	r := newRig(t, spec.Spec{Files: spec.Files{Destination: "d={d}", MaxFiles: 3}})
	all, want := events(20, 9)
	r.publish(5, all...)
	check(t, r.p.End(t.Context(), 0))
	result, _ := r.start()
	reason, _ := control.HaltReason(<-result)
	remedy := regexp.MustCompile("`millrace update \\S+ --(\\S+) (\\d+)`").FindStringSubmatch(reason)
	if remedy == nil {
		t.Fatalf("the halt is %q", reason)
	}
	r.p = must(r.p.Update(t.Context(), func(s *spec.Spec) error { return s.Flags().Set(remedy[1], remedy[2]) }))
	r.start()
	if diff := cmp.Diff(want, r.lines(r.finish())); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}
