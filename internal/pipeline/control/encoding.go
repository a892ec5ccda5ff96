package control

import (
	"context"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

// AdmitEncoded is for a stage to call before it uses messages of the source. At the first with a
// compressed body, it keeps the pipeline from the builds that make one dead letter of such a
// message: one of those could take over halfway through its records.
func (p *Pipeline) AdmitEncoded(ctx context.Context, messages []streams.Message) error {
	if len(messages) == 0 || p.Spec.Steps().Verbatim || len(p.State().Spec.Requires) > 0 {
		return nil // the builds that read any requirement all expand bodies
	}
	for i := range messages {
		if (*record.Message)(&messages[i]).Encoding() != "" {
			return p.Require(ctx, spec.ContentEncoding)
		}
	}
	return nil
}
