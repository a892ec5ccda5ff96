package replay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/streams"
)

const (
	// entryBytes is the size of its records at which an entry is full. A stage holds one
	// entry in memory, and the files stage makes a bundle of it.
	entryBytes = 4 << 20
	// entryLetters is the most letters in an entry. Their IDs must also fit one message,
	// where each takes less than idRoom.
	entryLetters, idRoom = 20_000, 40
)

// A Log knows which of a stage's letters are settled, and settles others. Any number may
// do so at once. It is not safe for concurrent use.
type Log struct {
	reader   *Reader
	head     control.ReplayHead
	outcomes deadletter.Outcomes

	outcome deadletter.Outcome // of the letters that wait for Flush
	waiting []waiting
	size    int
	settled int64
}

type waiting struct {
	id   string
	line []byte // to replay
}

// Open reads the IDs in a stage's log.
func Open(ctx context.Context, p *control.Pipeline, stage control.Stage) (*Log, error) {
	l := &Log{reader: NewReader(p, stage)}
	return l, l.sync(ctx)
}

// Of returns how the log has settled a letter, or "" if it has not.
func (l *Log) Of(id string) deadletter.Outcome { return l.outcomes.Of(id) }

// Settled is the number of letters that this Log has settled.
func (l *Log) Settled() int64 { return l.settled }

func (l *Log) sync(ctx context.Context) error {
	state, err := l.reader.p.Refresh(ctx)
	if err != nil {
		return err
	} else if state.Gone() {
		return fmt.Errorf("%w: %s was deleted", control.ErrNotFound, l.reader.p.Spec.Name)
	}
	head := *state.Replays.Of(l.reader.stage)
	for e, err := range l.reader.back(ctx, head, l.head.Settled) {
		if err != nil {
			return err
		}
		l.outcomes.Add(e.Settlement)
	}
	l.head = head
	return nil
}

// Settle replays or discards a letter, by the next Flush at the latest, unless it is settled by then.
func (l *Log) Settle(ctx context.Context, letter *deadletter.Letter, outcome deadletter.Outcome) (err error) {
	if outcome != l.outcome || l.size >= entryBytes || len(l.waiting) >= min(entryLetters, l.reader.p.Meta().MaxData()/idRoom) {
		if err := l.Flush(ctx); err != nil {
			return err
		}
	}
	next := waiting{id: letter.ID}
	if outcome == deadletter.Replayed {
		given := *letter
		given.Reason = "" // the stage has no use for it
		if next.line, err = given.MarshalJSON(); err != nil {
			return err
		}
	}
	l.outcome, l.waiting, l.size = outcome, append(l.waiting, next), l.size+len(next.line)
	return nil
}

// Flush appends the letters that wait.
func (l *Log) Flush(ctx context.Context) error {
	for {
		e, lines := l.nextEntry()
		if len(e.IDs) == 0 {
			break
		}
		err := l.append(ctx, e, lines)
		if errors.Is(err, streams.ErrFenced) {
			err = l.sync(ctx)
		}
		if err != nil {
			return err
		}
	}
	l.waiting, l.size = nil, 0
	return nil
}

// nextEntry makes an entry of the waiting letters that are still pending. A record with
// several letters is given to the stage for the first of them only.
func (l *Log) nextEntry() (e *Entry, lines []byte) {
	e = &Entry{Settlement: deadletter.Settlement{V: deadletter.Version, Outcome: l.outcome}, After: l.head}
	taken, given := make(map[string]bool, len(l.waiting)), map[string]bool{}
	lines = make([]byte, 0, l.size+len(l.waiting))
	for _, w := range l.waiting {
		if l.outcomes.Of(w.id) != "" || taken[w.id] {
			continue
		}
		e.IDs, taken[w.id] = append(e.IDs, w.id), true
		if of := deadletter.RecordOf(w.id); w.line != nil && !given[of] && !l.outcomes.Given(w.id) {
			lines, given[of] = append(append(lines, w.line...), '\n'), true
		}
	}
	return e, lines
}

func (l *Log) append(ctx context.Context, e *Entry, lines []byte) error {
	p, stage := l.reader.p, l.reader.stage
	for piece := range slices.Chunk(lines, p.Meta().MaxData()) {
		seq, err := p.Meta().Publish(ctx, streams.Message{Subject: p.ReplayRecords(string(stage)), Data: piece})
		if err != nil {
			return fmt.Errorf("storing the records to replay: %w", err)
		}
		e.Pieces = append(e.Pieces, seq)
	}
	e.CRC = crc32.ChecksumIEEE(lines)
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	head := control.ReplayHead{Settled: l.head.Settled + uint64(len(e.IDs))}
	if head.Seq, err = p.Meta().Publish(ctx, streams.Message{Subject: p.ReplayEntries(string(stage)), Data: data}); err != nil {
		return fmt.Errorf("storing the IDs of settled letters: %w", err)
	}
	if err := p.Settle(ctx, stage, l.head, head, l.outcome == deadletter.Replayed); err != nil {
		return err
	}
	l.outcomes.Add(e.Settlement)
	l.head, l.settled = head, l.settled+int64(len(e.IDs))
	return nil
}
