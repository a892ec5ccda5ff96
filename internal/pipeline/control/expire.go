package control

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/pipeline/layout"
)

// Expire removes the stage's outputs or committed events that are older than
// the spec's retention. It keeps each subject's last, from which a relay resumes.
func (p *Pipeline) Expire(ctx context.Context, stage Stage) error {
	channel, filter := p.Committed(), p.Committed().Subject()
	if stage == Keyed {
		channel, filter = p.Out(), p.Out().Subject("*")
	}
	expired, err := lastBefore(ctx, channel, time.Now().Add(-p.Spec.OutputRetention))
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

// lastBefore finds by bisection the last message that was stored before t.
func lastBefore(ctx context.Context, c layout.Channel, t time.Time) (seq uint64, err error) {
	info, err := c.Info(ctx)
	if err != nil || info.State.Msgs == 0 || !info.State.FirstTime.Before(t) {
		return 0, err
	}
	for low, high := info.State.FirstSeq, info.State.LastSeq; low <= high; {
		middle := low + (high-low)/2
		m, err := c.Next(ctx, ">", middle)
		if err != nil {
			return 0, err
		}
		if m != nil && m.Time.Before(t) {
			seq, low = m.Seq, m.Seq+1
		} else {
			high = middle - 1
		}
	}
	return seq, nil
}
