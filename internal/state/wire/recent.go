package wire

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/streams"
)

// furthestBack bounds the search for dead letters behind the claims that a
// rebalance leaves at the end of the stream.
const furthestBack = 1 << 16

// RecentDeadLetters returns up to the last n dead letters of the keyed stage, in
// the order in which they were stored. It reads only the end of their stream.
func RecentDeadLetters(ctx context.Context, p *control.Pipeline, n int) (letters []deadletter.Letter, err error) {
	info, err := p.Dead().Info(ctx)
	if err != nil || info.State.Msgs == 0 {
		return nil, err
	}
	first, last := info.State.FirstSeq, info.State.LastSeq
	for back := uint64(1); ; back *= 4 {
		from := last - min(back-1, last-first)
		if letters, err = lastLetters(ctx, p.Dead(), from, last, n); err != nil || len(letters) == n || from == first || back >= furthestBack {
			return letters, err
		}
	}
}

func lastLetters(ctx context.Context, dead layout.Channel, from, to uint64, n int) (letters []deadletter.Letter, err error) {
	entries := dead.Assembler()
	begun := map[string]bool{}
	for m, err := range dead.Messages(ctx, streams.Range{From: from, To: to, Gaps: streams.IgnoreGaps}) {
		if err != nil {
			return nil, err
		}
		entry, complete, err := entries.Add(m)
		if err != nil && begun[m.Subject] {
			return nil, err
		}
		// The range may start in the middle of a log's entry.
		if begun[m.Subject] = err == nil; !complete {
			continue
		}
		more, err := decodeDeadLetters(entry.Data)
		if err != nil {
			return nil, Damaged(dead, entry, err)
		}
		letters = append(letters, more...)
		letters = slices.Clone(letters[max(len(letters)-n, 0):])
	}
	return letters, nil
}
