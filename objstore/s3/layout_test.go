package s3

import (
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/objstore"
)

func TestLayOutGivesEveryByteOnceInPartsThatS3Takes(t *testing.T) {
	size := rapid.OneOf(rapid.Int64Range(0, 3), rapid.Int64Range(minPart-2, minPart+2), rapid.Int64Range(0, 4*minPart), rapid.Int64Range(0, 200<<30))
	rapid.Check(t, func(t *rapid.T) {
		var from []objstore.Info
		for i, size := range rapid.SliceOfN(size, 1, 20).Draw(t, "sizes") {
			from = append(from, objstore.Info{Key: strconv.Itoa(i), Size: size})
		}
		parts := layOut(from, rapid.Int64Range(2*minPart, maxCopy).Draw(t, "limit"))
		if len(parts) > maxParts {
			t.Fatalf("%d parts", len(parts))
		}
		var offset int64
		skipDone := func() {
			for len(from) > 0 && offset == from[0].Size {
				from, offset = from[1:], 0
			}
		}
		for i, p := range parts {
			if p.size() > maxCopy || p.size() < minPart && i < len(parts)-1 {
				t.Fatalf("part %d of %d has %d bytes", i, len(parts), p.size())
			}
			for _, span := range p {
				if skipDone(); span.Info != from[0] || span.offset != offset || span.length <= 0 {
					t.Fatalf("got %v, want %v from %d", span, from[0], offset)
				}
				offset += span.length
			}
		}
		if skipDone(); len(from) > 0 {
			t.Fatalf("%v is left out from %d", from, offset)
		}
	})
}
