package source

import (
	"context"
	"strings"

	"github.com/millrace/millrace/internal/pipeline/room"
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
	defer room.Of(s.js).Reclaim(ctx)()
	for _, subject := range []string{s.layout.In().Subject(">"), s.layout.In().Subject()} {
		if err := s.layout.In().Purge(ctx, subject, through+1); err != nil {
			return err
		}
	}
	if trimmed := s.trimmed.Load(); trimmed == 0 {
		err = s.trimAllInputs(ctx, through)
	} else {
		err = s.trimInputsAfter(ctx, trimmed, through)
	}
	if err == nil {
		s.trimmed.Store(through)
	}
	return err
}

func (s *Source) inputOf(subject string) string {
	input, _, _ := strings.Cut(strings.TrimPrefix(subject, s.layout.Inputs().Prefix+"."), ".")
	return input
}

// trimAllInputs lists every input that was ever published, so a process does it once.
func (s *Source) trimAllInputs(ctx context.Context, through uint64) error {
	counts, err := s.layout.Inputs().Subjects(ctx, s.layout.Inputs().Subject(">"))
	if err != nil {
		return err
	}
	inputs := map[string]uint64{}
	for subject, count := range counts {
		inputs[s.inputOf(subject)] += count
	}
	s.manyInputs.Store(len(inputs) > 1)
	for input, count := range inputs {
		if count > 1 {
			if err := s.trimInput(ctx, input, through); err != nil {
				return err
			}
		}
	}
	return nil
}

// trimInputsAfter trims the inputs that have had a message since the last trim.
func (s *Source) trimInputsAfter(ctx context.Context, seq, through uint64) error {
	for done := map[string]bool{}; seq < through; {
		m, err := s.layout.Inputs().Next(ctx, s.layout.Inputs().Subject(">"), seq+1)
		if err != nil || m == nil || m.Seq > through {
			return err
		}
		if input := s.inputOf(m.Subject); !done[input] {
			if err := s.trimInput(ctx, input, through); err != nil {
				return err
			}
			done[input] = true
		}
		seq = m.Seq
	}
	return nil
}

// trimInput keeps an input's last message, which is its fence and says for
// good that the input was published.
func (s *Source) trimInput(ctx context.Context, input string, through uint64) error {
	subject := s.layout.Inputs().Subject(input, "*")
	last, err := s.layout.Inputs().Last(ctx, subject)
	if err != nil || last == nil {
		return err
	}
	if last.Seq <= through && s.sizeOf(last) == 0 {
		if err := s.layout.Blobs().PurgeAll(ctx, s.layout.Blobs().Subject(input, ">")); err != nil {
			return err
		}
	}
	if alone, err := s.alone(ctx, input); err != nil {
		return err
	} else if alone {
		// No other input's last message lies below. To purge by subject, the server
		// loads every block of the backlog; without one, it only drops the first few.
		subject = ""
	}
	return s.layout.Inputs().Purge(ctx, subject, min(through+1, last.Seq))
}

// alone reports whether the stream is sure to hold no other input.
func (s *Source) alone(ctx context.Context, input string) (bool, error) {
	if s.spec.Replicas > 1 || s.manyInputs.Load() {
		return false, nil // a replica that has just lost the lead could leave an input out of the list
	}
	counts, err := s.layout.Inputs().Subjects(ctx, s.layout.Inputs().Subject(">"))
	for subject := range counts {
		if s.inputOf(subject) != input {
			s.manyInputs.Store(true)
		}
	}
	return err == nil && !s.manyInputs.Load(), err
}

// DropInput empties the streams that a finished pipeline's input went through.
// Trimming alone can leave its bytes in the server's files, beside a kept message.
func (s *Source) DropInput(ctx context.Context) error {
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
