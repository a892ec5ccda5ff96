package control

import (
	"context"
	"strings"
	"time"
)

// TrimSource removes from the pipeline's own stream what every stage has passed.
func (p *Pipeline) TrimSource(ctx context.Context) error {
	if !p.Spec.OwnsSource() {
		return nil
	}
	through, _, err := p.Reached(ctx)
	if err != nil || through <= p.trimmed.Load() {
		return err
	}
	for _, subject := range []string{p.In().Subject(), p.In().Subject(">")} {
		if err := p.In().Purge(ctx, subject, through+1); err != nil {
			return err
		}
	}
	counts, err := p.Inputs().Subjects(ctx, p.Inputs().Subject(">"))
	if err != nil {
		return err
	}
	inputs := map[string]uint64{}
	for subject, count := range counts {
		input, _, _ := strings.Cut(strings.TrimPrefix(subject, p.Inputs().Prefix+"."), ".")
		inputs[input] += count
	}
	for input, count := range inputs {
		if count > 1 {
			// A replica that has just lost the lead could leave an input out of the list.
			alone := len(inputs) == 1 && p.Spec.Replicas == 1
			if err := p.trimInput(ctx, input, through, alone); err != nil {
				return err
			}
		}
	}
	p.trimmed.Store(through)
	return nil
}

// trimInput keeps an input's last message, which is its fence and says for
// good that the input was published.
func (p *Pipeline) trimInput(ctx context.Context, input string, through uint64, alone bool) error {
	subject := p.Inputs().Subject(input, "*")
	last, err := p.Inputs().Last(ctx, subject)
	if err != nil || last == nil {
		return err
	}
	if _, size := p.blobOf(last); last.Seq <= through && len(last.Data) == 0 && size == 0 {
		if err := p.blobs().PurgeAll(ctx, p.blobs().Subject(input, ">")); err != nil {
			return err
		}
	}
	if alone {
		// No other input's last message lies below. To purge by subject, the server
		// loads every block of the backlog; without one, it only drops the first few.
		subject = ""
	}
	return p.Inputs().Purge(ctx, subject, min(through+1, last.Seq))
}

// DropInput empties the streams that a finished pipeline's input went through.
// Trimming alone can leave its bytes in the server's files, beside a kept message.
func (p *Pipeline) DropInput(ctx context.Context) error {
	if _, done, err := p.Reached(ctx); err != nil || !done {
		return err
	}
	if p.Spec.HasKeyed() && !p.Spec.SkipShuffle {
		if err := p.Shuffle().PurgeAll(ctx, ""); err != nil {
			return err
		}
	}
	if !p.Spec.OwnsSource() {
		return nil
	}
	if err := p.blobs().PurgeAll(ctx, p.blobs().Subject(">")); err != nil {
		return err
	}
	return p.In().PurgeAll(ctx, "")
}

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
func lastBefore(ctx context.Context, c Channel, t time.Time) (seq uint64, err error) {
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
