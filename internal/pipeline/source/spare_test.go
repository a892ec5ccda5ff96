package source_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
)

func TestOnlyRecycledBodiesAreUsedAgainAndEachOnce(t *testing.T) {
	t.Parallel()
	p := controltest.New(t, spec.Spec{Files: spec.Files{To: t.TempDir()}})
	bodies := map[uint64]string{}
	for i := range 40 {
		// Some are too large for an earlier one's memory, some leave a tail of it, and some are stored as they are.
		body := strings.Repeat(fmt.Sprintf("{\"n\":%3d}\n", i), []int{60_000, 50_000, 70_000, 500, 8000}[i%5])
		m := streams.Message{Subject: p.Inputs().Subject("file", "0"), Header: map[string][]string{}, Data: []byte(body)}
		if i%5 < 4 {
			source.Compress(&m, nil)
		}
		seq, err := p.In().Publish(t.Context(), m)
		check(t, err)
		bodies[seq] = body
	}
	wantIntact := func(messages []streams.Message) {
		t.Helper()
		for _, m := range messages {
			if string(m.Data) != bodies[m.Seq] {
				t.Fatalf("message %d has %d bytes, %.20q..., and not its own", m.Seq, len(m.Data), m.Data)
			}
		}
	}

	reader := p.Source.Read(t.Context(), 1, uint64(len(bodies)))
	defer reader.Close()
	var kept []streams.Message
	recycled, reused := map[*byte]bool{}, 0
	for n, read := 0, 0; read < len(bodies); n++ {
		batch, err := reader.Next(t.Context())
		check(t, err)
		wantIntact(batch.Messages)
		for _, m := range batch.Messages {
			if read++; recycled[&m.Data[0]] {
				reused++
			}
		}
		if n%3 == 2 {
			kept = append(kept, batch.Messages...)
			continue
		}
		for _, m := range batch.Messages {
			recycled[&m.Data[0]] = true
		}
		reader.Recycle(batch)
	}
	if wantIntact(kept); reused == 0 || len(kept) == 0 {
		t.Errorf("%d bodies were loaded into recycled memory, and %d were kept", reused, len(kept))
	}
}
