package source

import (
	"context"

	"github.com/millrace/millrace/internal/record"
)

// mostCounted is the number of messages whose records Count reads, with a request each.
const mostCounted = 2000

// Count returns the number of records after a sequence. In a long backlog it
// counts only the first, and is not exact. It needs no consumer.
func (s *Source) Count(ctx context.Context, after uint64) (records int64, exact bool, err error) {
	for range mostCounted {
		m, err := s.OldestAfter(ctx, after)
		if m == nil || err != nil {
			return records, err == nil, err
		}
		sp, _ := s.spanOf(m)
		if records += int64(sp.records); s.packed && sp.size == 0 {
			if _, err := s.restore(ctx, m, nil); err != nil {
				return records, false, err
			}
		}
		for range record.Split((*record.Message)(m)) {
			records++
		}
		after = m.Seq
	}
	return records, false, nil
}
