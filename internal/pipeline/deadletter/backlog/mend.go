package backlog

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/record"
)

const (
	// maxLine leaves room for the largest record with every byte escaped.
	maxLine = 7 * record.MaxRecordBytes
	// mendBytes is how much input is held while the stored letters are searched for its IDs.
	mendBytes = 48 << 20
	// mendOverhead is about the memory that a mend takes besides its line.
	mendOverhead = 128
)

type numbered struct {
	*deadletter.Mend
	line int
}

// Mend is Replay for the letters on the lines of in, as those have them. It tells refuse of
// each line that it cannot use, and goes on.
func (b *Backlog) Mend(ctx context.Context, in io.Reader, refuse func(line int, why error)) (r Result, err error) {
	if err := b.p.State().TakesReplays(); err != nil {
		return r, err
	}
	defer func() { r.Replayed = b.count() }()
	refused := func(line int, why error) {
		r.Refused++
		refuse(line, why)
	}
	mends, size := map[string]numbered{}, 0
	err = eachObject(in, func(line int, text []byte) error {
		switch m, why := deadletter.ParseMend(text); {
		case why != nil:
			refused(line, why)
		case m.Stage != "" && !(&deadletter.Filter{Stage: b.filter.Stage}).Matches(&deadletter.Letter{Stage: m.Stage}):
		case mends[m.ID].Mend != nil:
			r.Already++
		default:
			mends[m.ID], size = numbered{m, line}, size+len(text)+mendOverhead
		}
		if size < mendBytes {
			return nil
		}
		size = 0
		return b.mend(ctx, mends, &r, refused)
	})
	if len(mends) > 0 && (err == nil || errors.Is(err, bufio.ErrTooLong)) {
		err = errors.Join(b.mend(ctx, mends, &r, refused), err)
	}
	return r, err
}

// mend replays the mended letters in their stored order, and empties mends.
func (b *Backlog) mend(ctx context.Context, mends map[string]numbered, r *Result, refused func(int, error)) error {
	defer clear(mends)
	err := b.walk(ctx, true, func(s *stage, stored *deadletter.Letter) error {
		m, given := mends[stored.ID]
		if delete(mends, stored.ID); !given || !b.filter.Matches(stored) {
			return nil
		}
		stored.GuardNumbers()
		mended, why := m.Apply(*stored)
		if why == nil || stored.Settled != "" {
			return b.replay(ctx, s, &mended, !mended.SameRecord(stored), r)
		}
		refused(m.line, why)
		return nil
	})
	if err != nil {
		return err
	}
	for _, m := range slices.SortedFunc(maps.Values(mends), func(a, b numbered) int { return cmp.Compare(a.line, b.line) }) {
		if b.settled(m.ID) {
			r.Already++
		} else {
			refused(m.line, fmt.Errorf("%w %q", ErrUnknown, record.Clip(m.ID, 64)))
		}
	}
	return nil
}

// eachObject visits each line that is not blank. An object that is printed over many lines, as jq
// prints it, counts as its first.
func eachObject(in io.Reader, visit func(line int, text []byte) error) error {
	lines := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLine)
	number := 0
	for lines.Scan() {
		number++
		first, text := number, bytes.TrimSpace(lines.Bytes())
		if string(text) == "{" {
			text = []byte("{")
			for closed := false; !closed && len(text) < maxLine && lines.Scan(); number++ {
				text, closed = append(append(text, '\n'), lines.Bytes()...), bytes.HasPrefix(lines.Bytes(), []byte("}"))
			}
		}
		if len(text) == 0 {
			continue
		}
		if err := visit(first, text); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("reading line %d of the mended letters: %w", number+1, err)
	}
	return nil
}
