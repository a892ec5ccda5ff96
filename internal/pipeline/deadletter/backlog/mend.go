package backlog

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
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
	// Lines in the order of dead-letters take one pass, however many they are.
	mendBytes = 24 << 20
	// mendOverhead is about the memory that a mend takes besides its line.
	mendOverhead = 512
)

// A mender matches the lines of its input with the stored letters.
type mender struct {
	*Backlog
	result Result
	refuse func(line int, why error)

	lines  *bufio.Scanner
	number int // of the last line read
	ended  bool

	held map[string]heldMend // by ID
	size int
	pass int // over the stored letters, from 1
}

type heldMend struct {
	*deadletter.Mend
	line, size int
	pass       int // in which it was read
}

// Mend is Replay for the letters on the lines of in, as those have them. It tells refuse of
// each line that it cannot use, and goes on.
func (b *Backlog) Mend(ctx context.Context, in io.Reader, refuse func(line int, why error)) (_ Result, err error) {
	m := &mender{Backlog: b, refuse: refuse, held: map[string]heldMend{}}
	m.lines = bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	m.lines.Buffer(nil, maxLine)
	for err = b.p.State().TakesReplays(); err == nil && m.fill(); {
		m.pass++
		if err = b.walk(ctx, true, func(s *stage, l *deadletter.Letter) error { return m.match(ctx, s, l) }); err == nil {
			m.refuseUnknown()
		}
	}
	if err == nil && m.lines.Err() != nil {
		err = fmt.Errorf("reading line %d of the mended letters: %w", m.number+1, m.lines.Err())
	}
	m.result.Replayed = b.count()
	return m.result, err
}

// fill reads lines until enough are held, and reports whether any are.
func (m *mender) fill() bool {
	stage := deadletter.Filter{Stage: m.filter.Stage}
	for !m.ended && m.size < m.room {
		line, text := m.next()
		if len(text) == 0 {
			continue
		}
		switch mend, why := deadletter.ParseMend(text); {
		case why != nil:
			m.refused(line, why)
		case mend.Stage != "" && !stage.Matches(&deadletter.Letter{Stage: mend.Stage}):
		case m.held[mend.ID].Mend != nil || m.settled(mend.ID):
			m.result.Already++
		default:
			m.held[mend.ID] = heldMend{mend, line, len(text) + mendOverhead, m.pass}
			m.size += len(text) + mendOverhead
		}
	}
	return len(m.held) > 0
}

// next returns a line, and its number. An object that is printed over many lines, as jq
// prints it, counts as its first.
func (m *mender) next() (line int, text []byte) {
	if m.ended = !m.lines.Scan(); m.ended {
		return 0, nil
	}
	m.number++
	if line, text = m.number, bytes.TrimSpace(m.lines.Bytes()); string(text) != "{" {
		return line, text
	}
	text = []byte("{")
	for closed := false; !closed && len(text) < maxLine && m.lines.Scan(); m.number++ {
		text, closed = append(append(text, '\n'), m.lines.Bytes()...), bytes.HasPrefix(m.lines.Bytes(), []byte("}"))
	}
	return line, text
}

func (m *mender) match(ctx context.Context, s *stage, stored *deadletter.Letter) error {
	mend, given := m.held[stored.ID]
	if !given {
		return nil
	}
	m.drop(mend)
	if m.fill(); !m.filter.Matches(stored) {
		return nil
	}
	stored.GuardNumbers()
	mended, why := mend.Apply(*stored)
	if why == nil || stored.Settled != "" {
		return m.replay(ctx, s, &mended, !mended.SameRecord(stored), &m.result)
	}
	m.refused(mend.line, why)
	return nil
}

// refuseUnknown drops the lines that were held for a whole pass.
func (m *mender) refuseUnknown() {
	for _, mend := range slices.SortedFunc(maps.Values(m.held), func(a, b heldMend) int { return cmp.Compare(a.line, b.line) }) {
		if mend.pass < m.pass {
			m.drop(mend)
			m.refused(mend.line, fmt.Errorf("%w %q", ErrUnknown, record.Clip(mend.ID, 64)))
		}
	}
}

func (m *mender) drop(mend heldMend) {
	delete(m.held, mend.ID)
	m.size -= mend.size
}

func (m *mender) refused(line int, why error) {
	m.result.Refused++
	m.refuse(line, why)
}
