package source

import (
	"context"
	"strings"
)

// Trim removes from the pipeline's own stream what every stage has passed.
func (s *Source) Trim(ctx context.Context) error {
	if !s.spec.OwnsSource() {
		return nil
	}
	through, _, err := s.pipeline.Reached(ctx)
	if err != nil || through <= s.trimmed.Load() {
		return err
	}
	for _, subject := range []string{s.layout.In().Subject(), s.layout.In().Subject(">")} {
		if err := s.layout.In().Purge(ctx, subject, through+1); err != nil {
			return err
		}
	}
	counts, err := s.layout.Inputs().Subjects(ctx, s.layout.Inputs().Subject(">"))
	if err != nil {
		return err
	}
	inputs := map[string]uint64{}
	for subject, count := range counts {
		input, _, _ := strings.Cut(strings.TrimPrefix(subject, s.layout.Inputs().Prefix+"."), ".")
		inputs[input] += count
	}
	for input, count := range inputs {
		if count > 1 {
			// A replica that has just lost the lead could leave an input out of the list.
			alone := len(inputs) == 1 && s.spec.Replicas == 1
			if err := s.trimInput(ctx, input, through, alone); err != nil {
				return err
			}
		}
	}
	s.trimmed.Store(through)
	return nil
}

// trimInput keeps an input's last message, which is its fence and says for
// good that the input was published.
func (s *Source) trimInput(ctx context.Context, input string, through uint64, alone bool) error {
	subject := s.layout.Inputs().Subject(input, "*")
	last, err := s.layout.Inputs().Last(ctx, subject)
	if err != nil || last == nil {
		return err
	}
	if _, size := s.blobOf(last); last.Seq <= through && len(last.Data) == 0 && size == 0 {
		if err := s.layout.Blobs().PurgeAll(ctx, s.layout.Blobs().Subject(input, ">")); err != nil {
			return err
		}
	}
	if alone {
		// No other input's last message lies below. To purge by subject, the server
		// loads every block of the backlog; without one, it only drops the first few.
		subject = ""
	}
	return s.layout.Inputs().Purge(ctx, subject, min(through+1, last.Seq))
}

// DropInput empties the streams that a finished pipeline's input went through.
// Trimming alone can leave its bytes in the server's files, beside a kept message.
func (s *Source) DropInput(ctx context.Context) error {
	if _, done, err := s.pipeline.Reached(ctx); err != nil || !done {
		return err
	}
	if s.spec.HasKeyed() && !s.spec.SkipShuffle {
		if err := s.layout.Shuffle().PurgeAll(ctx, ""); err != nil {
			return err
		}
	}
	if !s.spec.OwnsSource() {
		return nil
	}
	if err := s.layout.Blobs().PurgeAll(ctx, s.layout.Blobs().Subject(">")); err != nil {
		return err
	}
	return s.layout.In().PurgeAll(ctx, "")
}
