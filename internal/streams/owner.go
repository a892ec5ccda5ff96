package streams

import "context"

// Owner returns who has last claimed the log on the subject, if anyone has.
func (s *Stream) Owner(ctx context.Context, subject string) (string, error) {
	log := s.Log(subject)
	_, err := log.Peek(ctx)
	return log.head.Owner, err
}
