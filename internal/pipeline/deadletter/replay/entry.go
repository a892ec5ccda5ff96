// Package replay is the log of a stage's settled dead letters: a second, small input
// of that stage.
//
// Its invariants:
//   - An entry is stored first, names the one before it, and counts only once the
//     pipeline's state names it as the head. One that lost is never reached.
//   - An entry is made against the IDs of all before it, so no letter is in two.
//   - The records of an entry are stored after the entry before it, and freed once
//     the stage has them in temp objects or in state. The IDs stay.
package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/versioned"
)

// Entry is letters that were settled together.
type Entry struct {
	deadletter.Settlement
	// After is the head that this entry follows.
	After control.ReplayHead `json:"after"`
	// Pieces are the sequences of the messages that hold the letters to replay, as JSON
	// Lines, and CRC is the checksum of those.
	Pieces []uint64 `json:"pieces,omitempty"`
	CRC    uint32   `json:"crc,omitempty"`

	// Head is the log's head with this entry.
	Head control.ReplayHead `json:"-"`
	time time.Time
}

// A Reader reads a stage's log. It is not safe for concurrent use.
type Reader struct {
	p     *control.Pipeline
	stage control.Stage
	// ahead has the entries that Next has passed on its way back, by the position before them.
	ahead map[uint64]control.ReplayHead
}

// NewReader returns a reader of a stage's log.
func NewReader(p *control.Pipeline, stage control.Stage) *Reader {
	return &Reader{p, stage, map[uint64]control.ReplayHead{}}
}

// Next returns the entry that follows a position, which is before head.
func (r *Reader) Next(ctx context.Context, position uint64, head control.ReplayHead) (*Entry, error) {
	if known, ok := r.ahead[position]; ok {
		head = known
	}
	for e, err := range r.back(ctx, head, position) {
		if err != nil || e.After.Settled == position {
			delete(r.ahead, position)
			return e, err
		}
		r.ahead[e.After.Settled] = e.Head
	}
	return nil, r.lost("no entry follows the first %d letters", position)
}

// back yields the entries from head back to a position. An error is its last element.
func (r *Reader) back(ctx context.Context, head control.ReplayHead, position uint64) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		for head.Seq != 0 && head.Settled > position {
			e, err := r.Entry(ctx, head)
			if !yield(e, err) || err != nil {
				return
			}
			head = e.After
		}
	}
}

// Entry returns the entry with which the log had this head.
func (r *Reader) Entry(ctx context.Context, head control.ReplayHead) (*Entry, error) {
	m, err := r.get(ctx, r.p.ReplayEntries(string(r.stage)), head.Seq)
	if err != nil {
		return nil, err
	}
	e := &Entry{Head: head, time: m.Time}
	if err := versioned.Unmarshal(m.Data, e, &e.V, deadletter.Version); err != nil {
		return nil, r.damaged(e, err)
	}
	if len(e.IDs) == 0 || e.After.Settled+uint64(len(e.IDs)) != head.Settled {
		return nil, r.lost("message %d is not the entry that ends with letter %d", head.Seq, head.Settled)
	}
	return e, nil
}

// Replays returns the letters that an entry gives to its stage, in order.
func (r *Reader) Replays(ctx context.Context, e *Entry) ([]*deadletter.Replay, error) {
	var lines []byte
	for _, seq := range e.Pieces {
		m, err := r.get(ctx, r.p.ReplayRecords(string(r.stage)), seq)
		if err != nil {
			return nil, err
		}
		lines = append(lines, m.Data...)
	}
	if crc32.ChecksumIEEE(lines) != e.CRC {
		return nil, r.damaged(e, errors.New("its records do not match their checksum"))
	}
	var replays []*deadletter.Replay
	for line := range bytes.Lines(lines) {
		var letter deadletter.Letter
		if err := letter.UnmarshalJSON(line); err != nil {
			return nil, r.damaged(e, err)
		}
		replays = append(replays, letter.Replay(e.time))
	}
	return replays, nil
}

func (r *Reader) get(ctx context.Context, subject string, seq uint64) (*streams.Message, error) {
	m, err := r.p.Meta().Next(ctx, subject, seq)
	if err == nil && (m == nil || m.Seq != seq) {
		err = r.lost("message %d is gone", seq)
	}
	return m, err
}

func (r *Reader) lost(format string, args ...any) error {
	return &streams.LostError{Stream: r.p.Meta().Name(), Detail: fmt.Sprintf("in the %s stage's log of replays, ", r.stage) + fmt.Sprintf(format, args...)}
}

func (r *Reader) damaged(e *Entry, err error) error {
	return &streams.DamageError{Stream: r.p.Meta().Name(), Subject: r.p.ReplayEntries(string(r.stage)), Seq: e.Head.Seq, Detail: err.Error()}
}
