package source

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/streams"
)

// HoldsEvents reports whether the pipeline's own stream has messages that came
// from a client, and so from no file that could be published again.
func (s *Source) HoldsEvents(ctx context.Context) (bool, error) {
	if !s.spec.OwnsSource() {
		return false, nil
	}
	for _, subject := range []string{s.layout.In().Subject(), s.layout.In().Subject(">")} {
		if m, err := s.layout.In().Last(ctx, subject); m != nil || err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return m != nil, err
		}
	}
	return false, nil
}

// Probe returns the sequence and the size of the first source message at
// or after from. The sequence is 0 if there is none.
func (s *Source) Probe(ctx context.Context, from uint64) (seq uint64, size int, err error) {
	filters := s.spec.Subjects
	if len(filters) == 0 {
		filters = []string{">"}
	}
	for _, filter := range filters {
		m, err := s.stream.Next(ctx, filter, from)
		if err != nil {
			return 0, 0, err
		}
		if m != nil && (seq == 0 || m.Seq < seq) {
			seq, size = m.Seq, s.sizeOf(m)
		}
	}
	return seq, size, nil
}

// OldestAfter returns the pipeline's first source message after a sequence, or
// nil. A large record's data is not loaded.
func (s *Source) OldestAfter(ctx context.Context, seq uint64) (oldest *streams.Message, err error) {
	filters := s.spec.Subjects
	if len(filters) == 0 {
		filters = []string{">"}
	}
	for _, filter := range filters {
		m, err := s.stream.Next(ctx, filter, max(seq+1, s.First))
		if err != nil {
			return nil, err
		}
		if m != nil && (oldest == nil || m.Seq < oldest.Seq) {
			oldest = m
		}
	}
	return oldest, nil
}
