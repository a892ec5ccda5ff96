package ingest

import (
	"context"

	"github.com/millrace/millrace/internal/pipeline/control"
)

// KnownTo reports whether any of the inputs has been published to the pipeline, whole or in part.
func (in *Inputs) KnownTo(ctx context.Context, p *control.Pipeline) (bool, error) {
	for _, f := range in.files {
		if last, err := newInputLog(p, f).fence.Sync(ctx); last != nil || err != nil {
			return last != nil, err
		}
	}
	return false, nil
}
