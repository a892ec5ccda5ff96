package control

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/pipeline/source"
)

// Expire removes the stage's outputs or committed events that are older than
// the spec's retention. It keeps each subject's last, from which a relay resumes.
func (p *Pipeline) Expire(ctx context.Context, stage Stage) error {
	channel, filter := p.Committed(), p.Committed().Subject()
	if stage == Keyed {
		channel, filter = p.Out(), p.Out().Subject("*")
	}
	info, err := channel.Info(ctx)
	if err != nil {
		return err
	}
	expired, err := source.LastBefore(ctx, channel.Stream, info.State, time.Now().Add(-p.Spec.OutputRetention))
	if err == nil && stage == Keyed && p.Spec.WritesOutputs() {
		var files Progress
		files, err = p.Progress(ctx, Files)
		expired = min(expired, files.Through) // what is in no file yet stays
	}
	if err != nil || expired == 0 {
		return err
	}
	if stage == Keyed {
		// First, so that a pipeline which is created on these outputs starts after them.
		if err := p.change(ctx, func(s *State) error { s.Expired = max(s.Expired, expired); return nil }); err != nil {
			return err
		}
	}
	counts, err := channel.Subjects(ctx, filter)
	if err != nil {
		return err
	}
	for subject, count := range counts {
		if count == 1 {
			continue
		}
		last, err := channel.Last(ctx, subject)
		if err == nil && last != nil {
			err = channel.Purge(ctx, subject, min(expired+1, last.Seq))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
