package source

import (
	"context"
	"time"
)

// Now returns the time of the clock that stamps the source's messages. Whatever
// comes after a later call of Last is stored after that time, or about then.
func (s *Source) Now(ctx context.Context) (time.Time, error) {
	info, err := s.stream.Info(ctx)
	if err != nil {
		return time.Time{}, err
	}
	return info.TimeStamp, nil
}
