package writer

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

func TestRowsOutliveThePacksWhoseMemoryIsUsedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, spec.Spec{Files: spec.Files{Destination: "d={d}"}})
	all, want := spread(4000, 2000, func(i int) int { return i % 7 })
	for pack := range slices.Chunk(all, 200) {
		m := streams.Message{
			Subject: r.p.Inputs().Subject("file", "0"), Header: map[string][]string{"Content-Type": {record.ContentTypePack}}, Data: []byte(strings.Join(pack, "\n")),
		}
		source.Compress(&m, nil)
		must(r.p.In().Publish(t.Context(), m))
	}
	r.start()
	if diff := cmp.Diff(want, r.lines(r.finish())); diff != "" {
		t.Errorf("%.2000s", diff)
	}
}
