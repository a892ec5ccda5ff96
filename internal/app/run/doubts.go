package run

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/ingest"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/record"
)

// A stream's first messages are asked for one by one, which takes no permission to consume.
const (
	sampleMessages = 100
	sampleRecords  = 1000
	sampleBytes    = 4 << 20
	sampleTime     = 2 * time.Second
)

func warn(ctx context.Context, doubts []string) {
	for _, doubt := range doubts {
		for line := range strings.Lines(doubt) {
			zerolog.Ctx(ctx).Warn().Msg(record.Printable(strings.TrimSpace(line)))
		}
	}
}

// warnOfStream holds the first messages of another's stream against a new pipeline.
// It is advice: what goes wrong here is for the stages to find.
func warnOfStream(ctx context.Context, p *control.Pipeline) {
	if p.Spec.Stream == "" {
		return
	}
	asking, cancel := context.WithTimeout(ctx, sampleTime)
	defer cancel()
	var records []record.Record
	for seq, n, size := uint64(0), 0, 0; n < sampleMessages && len(records) < sampleRecords && size < sampleBytes; n++ {
		m, err := p.Source.OldestAfter(asking, seq)
		if m == nil || err != nil {
			break
		}
		seq, size, records = m.Seq, size+len(m.Data), slices.AppendSeq(records, record.Split((*record.Message)(m)))
	}
	doubts, _ := ingest.Doubts(p.Spec, p.Spec.Stream, records)
	warn(ctx, doubts)
}
