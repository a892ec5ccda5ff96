package run

import (
	"context"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/source"
)

// findUnread notes the messages that another's stream has got since the pipeline
// ended. A job that found nothing to do fails on them, since whoever repeats it
// expects them to be read. A source that is gone has none.
func (j *Job) findUnread(ctx context.Context, p *control.Pipeline, s *Summary) {
	if j.Spec.OwnsSource() || j.Spec.External || j.Spec.IsSet("stop") {
		return
	}
	var last uint64
	var from *source.Source
	if p != nil {
		last, from = p.State().Last, p.Source
	} else if last = s.Files.through; j.Spec.Stream != "" && !j.Spec.WritesOutputs() {
		from = source.New(j.Registry.JetStream(), source.Origin{Stream: j.Spec.Stream}, &j.Spec, layout.Layout{}, nil)
	} else {
		return
	}
	next, err := from.OldestAfter(ctx, last)
	if next == nil || err != nil {
		return
	}
	s.UnreadFrom = next.Seq
	news := fmt.Errorf("pipeline %s ended at sequence %d, and will never read the new messages in stream %s, from sequence %d on; to read them, give --start %d and another %s",
		j.Spec.Name, last, from.Stream, next.Seq, next.Seq, j.identity())
	if j.idle {
		s.unread = news
	} else {
		zerolog.Ctx(ctx).Info().Msg(news.Error())
	}
}
