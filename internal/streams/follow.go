package streams

import "context"

// mostCatchUp is the number of messages beyond which a replay costs less than a request for each.
const mostCatchUp = 32

// CatchUp calls apply with each entry that has been stored since an unclaimed Log was replayed or
// last caught up. It asks the stream's leader, so when it reports true, the caller has seen every
// entry that was stored before the call. On false or an error, start afresh with Replay.
func (l *Log) CatchUp(ctx context.Context, apply func(Entry) error) (done bool, err error) {
	s := l.fence.stream
	entries, read := s.Assembler(), l.fence.last
	for range mostCatchUp {
		m, err := s.Next(ctx, l.fence.subject, read+1)
		if err != nil || m == nil {
			return err == nil, err
		}
		f, err := readFrame(s.name, m)
		if err != nil || f.Prev != read || f.Part > 0 && !entries.Unfinished(m.Subject) {
			return false, err
		}
		entry, complete, err := entries.add(m, f)
		if complete {
			err = apply(entry)
		}
		if err != nil {
			return false, err
		}
		if read = m.Seq; !entries.Unfinished(m.Subject) {
			l.fence.last, l.head = read, f
		}
	}
	return false, nil
}

// EndsWithEntry reports whether the last message that l knows of completes an entry, and is no claim.
func (l *Log) EndsWithEntry() bool {
	return (l.head.Kind == kindData || l.head.Kind == kindSnapshot) && l.head.Part == l.head.Parts-1
}
