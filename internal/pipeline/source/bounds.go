package source

import (
	"context"
	"errors"
	"io"

	"github.com/millrace/millrace/internal/streams"
)

// Until returns the source as far as a barrier. A reader that would follow it to
// its end waits at that sequence instead, until it is closed.
func (s *Source) Until(through uint64) *Source {
	bounded := New(s.js, s.Origin, s.spec, s.layout, s.pipeline)
	bounded.barrier = &through
	return bounded
}

// Beyond reports whether a sequence comes after the barrier that bounds s.
func (s *Source) Beyond(seq uint64) bool { return s.barrier != nil && seq > *s.barrier }

// Next is streams.Reader.Next, within the source's bounds.
func (r *Reader) Next(ctx context.Context) (batch streams.Batch, err error) {
	if r.barred && *r.s.barrier == 0 {
		err = io.EOF // a range cannot end there
	} else {
		batch, err = r.next(ctx)
	}
	if r.barred && errors.Is(err, io.EOF) {
		<-ctx.Done()
		err = ctx.Err()
	}
	return batch, err
}
