package streams

import (
	"context"
	"fmt"
	"math"
	"slices"
)

// Replay calls apply with each entry from the last snapshot on. An unclaimed
// Log reads up to the present end; if the owner compacts meanwhile it goes on
// from the newer snapshot, so apply must let a snapshot replace all before it.
func (l *Log) Replay(ctx context.Context, apply func(Entry) error) error {
	return l.fence.stream.ReplayAll(ctx, []*Log{l}, func(_ int, e Entry) error { return apply(e) })
}

// ReplayAll is Replay for different logs of this stream, through one reader.
// Apply is told the index of each entry's log.
func (s *Stream) ReplayAll(ctx context.Context, logs []*Log, apply func(log int, e Entry) error) error {
	if err := s.peekAll(ctx, slices.DeleteFunc(slices.Clone(logs), func(l *Log) bool { return l.claimed })); err != nil {
		return err
	}
	chains := map[string]*chain{}
	for i, l := range logs {
		if !l.fresh() {
			chains[l.fence.subject] = &chain{Log: l, index: i}
		}
	}
	for len(chains) > 0 {
		if err := s.replay(ctx, chains, apply); err != nil {
			return err
		}
		for subject, c := range chains {
			if c.read == c.fence.last {
				delete(chains, subject)
			} else if err := c.restart(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// fresh reports whether the log has nothing, or nothing but its first claim.
func (l *Log) fresh() bool {
	return l.fence.last == 0 || l.head.Kind == kindClaim && l.head.Base == l.fence.last
}

// A chain follows a log's messages from its base to its head. Each names the one
// before it, so nothing after a missing one is taken.
type chain struct {
	*Log
	index int
	read  uint64 // the last message that was taken
}

// restart moves a broken chain to the snapshot whose purge has broken it.
func (c *chain) restart(ctx context.Context) error {
	base, last, claimed := c.head.Base, c.fence.last, c.claimed
	switch _, err := c.Peek(ctx); {
	case err != nil:
		return err
	case c.head.Base <= base:
		return &DamageError{c.fence.stream.name, c.fence.subject, last, "earlier messages of its log are missing"}
	case claimed:
		return fmt.Errorf("replaying %s: %w", c.fence.subject, ErrFenced)
	}
	c.read = 0
	return nil
}

// replay takes each chain as far as it is unbroken.
func (s *Stream) replay(ctx context.Context, chains map[string]*chain, apply func(int, Entry) error) error {
	what, err := s.span(ctx, chains)
	if err != nil {
		return err
	}
	entries := s.Assembler()
	for m, err := range s.Messages(ctx, what) {
		if err != nil {
			return err
		}
		c := chains[m.Subject]
		if c == nil || m.Seq < c.head.Base || m.Seq > c.fence.last {
			continue
		}
		f, err := readFrame(s.name, m)
		if err != nil {
			return err
		}
		if m.Seq != c.head.Base && (c.read == 0 || f.Prev != c.read) {
			continue
		}
		c.read = m.Seq
		entry, complete, err := entries.add(m, f)
		if complete {
			err = apply(c.index, entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// span returns a range that holds all of the chains.
func (s *Stream) span(ctx context.Context, chains map[string]*chain) (Range, error) {
	what := Range{From: math.MaxUint64, Gaps: IgnoreGaps} // a chain shows exactly what is missing
	for subject, c := range chains {
		what.From, what.To = min(what.From, c.head.Base), max(what.To, c.fence.last)
		what.Subjects = append(what.Subjects, subject)
	}
	if len(chains) > 1 {
		what.Subjects = s.Widen(what.Subjects)
		info, err := s.Info(ctx)
		if err != nil {
			return what, err
		}
		if 2*uint64(len(chains)) > info.State.NumSubjects {
			what.Subjects = nil // to filter would cost the server more than it saves
		}
	}
	return what, nil
}
