package ingest

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
)

// streamFormat stands for the format of an input that is a stream.
const streamFormat = "stream"

// PreviewStream shows the first records that a pipeline would read from its origin, under a normalized spec.
func PreviewStream(ctx context.Context, js jetstream.JetStream, origin source.Origin, s spec.Spec) (*Preview, error) {
	p, err := newPreviewer(s)
	if err != nil {
		return nil, err
	}
	messages, err := source.Sample(ctx, js, origin, &s, previewRecords)
	if err != nil {
		return nil, err
	}
	shown := InputPreview{Name: origin.Stream, Format: streamFormat, First: origin.First, Last: origin.Stop, Records: []RecordPreview{}}
	for i := range messages {
		for r := range p.shown.Records((*record.Message)(&messages[i])) {
			if len(shown.Records) == previewRecords {
				break
			} else if r.Skipped == record.Empty {
				continue
			}
			one := p.shaped(r, r.Source().Data)
			one.Sequence = messages[i].Seq
			shown.Records = append(shown.Records, one)
		}
	}
	return &Preview{Inputs: []InputPreview{shown}}, nil
}
