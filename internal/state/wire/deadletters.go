package wire

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/streams"
)

const deadLettersVersion = 1

// AppendDeadLetter adds a dead letter to an entry of a dead-letter log, which starts empty.
func AppendDeadLetter(entry []byte, letter deadletter.Letter) ([]byte, error) {
	if len(entry) == 0 {
		entry = append(entry, deadLettersVersion)
	}
	line, err := letter.MarshalJSON()
	return varint.AppendBytes(entry, line), err
}

func decodeDeadLetters(entry []byte) ([]deadletter.Letter, error) {
	var letters []deadletter.Letter
	var ids deadletter.Identifier
	d, err := Open(entry, deadLettersVersion)
	for len(d.Rest()) > 0 {
		var letter deadletter.Letter
		if err := letter.UnmarshalJSON(d.Bytes()); err != nil {
			return nil, err
		}
		ids.Identify(&letter)
		letters = append(letters, letter)
	}
	return letters, err
}

// A DeadLetterReader reads all the keyed stage's dead-letter logs, in the order
// in which their entries were stored.
type DeadLetterReader struct {
	dead    layout.Channel
	entries *streams.Assembler
	through uint64
}

// NewDeadLetterReader starts at the first dead letter.
func NewDeadLetterReader(p *control.Pipeline) *DeadLetterReader {
	return &DeadLetterReader{dead: p.Dead(), entries: p.Dead().Assembler()}
}

// Read yields each entry that is stored now and was not read before, until yield
// returns false. A later call goes on after that entry.
func (r *DeadLetterReader) Read(ctx context.Context, yield func([]deadletter.Letter) bool) error {
	return r.messages(ctx, func(_ *streams.Message, letters []deadletter.Letter) bool { return letters == nil || yield(letters) })
}

// messages yields each message, with the letters of the entry that it completes, if any.
// Discarded entries leave gaps.
func (r *DeadLetterReader) messages(ctx context.Context, yield func(*streams.Message, []deadletter.Letter) bool) error {
	info, err := r.dead.Info(ctx)
	if err != nil || info.State.LastSeq <= r.through {
		return err
	}
	for m, err := range r.dead.Messages(ctx, streams.Range{From: max(r.through+1, info.State.FirstSeq), To: info.State.LastSeq, Gaps: streams.IgnoreGaps}) {
		if err != nil {
			return err
		}
		entry, complete, err := r.entries.Add(m)
		if err != nil {
			return err
		}
		var letters []deadletter.Letter
		if r.through = m.Seq; complete {
			if letters, err = decodeDeadLetters(entry.Data); err != nil {
				return Damaged(r.dead, entry, err)
			}
		}
		if !yield(m, letters) {
			return nil
		}
	}
	return nil
}

// DeadLetters yields the keyed stage's dead letters in the order in which they were stored.
func DeadLetters(ctx context.Context, p *control.Pipeline) iter.Seq2[deadletter.Letter, error] {
	return func(yield func(deadletter.Letter, error) bool) {
		err := NewDeadLetterReader(p).Read(ctx, func(letters []deadletter.Letter) bool {
			return !slices.ContainsFunc(letters, func(letter deadletter.Letter) bool { return !yield(letter, nil) })
		})
		if err != nil {
			yield(deadletter.Letter{}, err)
		}
	}
}

// FreeDeadLetters removes the entries of which no letter is to be kept, and returns how many
// letters those had. It can be stopped at any point, and the stage may be running.
func FreeDeadLetters(ctx context.Context, p *control.Pipeline, keep func(deadletter.Letter) bool) (freed int64, err error) {
	type log struct {
		last             uint64
		unfinished, free []uint64 // sequences
	}
	logs := map[string]*log{}
	err = NewDeadLetterReader(p).messages(ctx, func(m *streams.Message, letters []deadletter.Letter) bool {
		if logs[m.Subject] == nil {
			logs[m.Subject] = &log{}
		}
		l := logs[m.Subject]
		if l.last, l.unfinished = m.Seq, append(l.unfinished, m.Seq); letters == nil {
			return true
		}
		if !slices.ContainsFunc(letters, keep) {
			l.free, freed = append(l.free, l.unfinished...), freed+int64(len(letters))
		}
		l.unfinished = nil
		return true
	})
	if err != nil {
		return 0, err
	}
	for subject, l := range logs {
		// A log's last message is its fence and has its position, so a claim takes its place.
		if slices.Contains(l.free, l.last) {
			if _, err := p.Dead().Log(subject).Claim(ctx, "discard"); err != nil {
				return 0, fmt.Errorf("freeing dead letters: %w", err)
			}
		}
		// Backwards, since an entry without its end is void, and one without its start is damage.
		for _, seq := range slices.Backward(l.free) {
			if err := p.Dead().Delete(ctx, seq); err != nil {
				return 0, fmt.Errorf("freeing dead letters: %w", err)
			}
		}
	}
	return freed, nil
}
