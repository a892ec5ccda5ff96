package streams

import "context"

// Owner returns who has last claimed the log on the subject, if anyone has.
func (s *Stream) Owner(ctx context.Context, subject string) (string, error) {
	log := s.Log(subject)
	_, err := log.Peek(ctx)
	return log.Owner(), err
}

// Owner returns who wrote the last message that l knows of.
func (l *Log) Owner() string { return l.head.Owner }
