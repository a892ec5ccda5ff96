package streams

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Log is a fenced log: a subject to which one owner at a time appends entries
// of any size, each with the position that the owner has reached.
//
// After any error from Append or Snapshot, Claim and Replay again. A Log is not
// safe for concurrent use.
type Log struct {
	fence   *Fence
	head    frame     // of the last message
	peeked  time.Time // when the server stored the last message that Peek found
	claimed bool
	least   int // the version that its claim must have
}

// Log returns the log on the subject, unclaimed.
func (s *Stream) Log(subject string) *Log { return &Log{fence: s.Fence(subject)} }

// Position returns that of the last complete entry which this Log knows of.
func (l *Log) Position() Position { return l.head.Position }

// Seq returns the sequence of the last message which this Log knows of.
func (l *Log) Seq() uint64 { return l.fence.last }

// Peek reads the log's position without claiming it, and gives up any claim.
func (l *Log) Peek(ctx context.Context) (Position, error) {
	l.claimed, l.head = false, frame{}
	last, err := l.fence.Sync(ctx)
	if err == nil && last != nil {
		l.peeked = last.Time
		l.head, err = readFrame(l.fence.stream.name, last)
	}
	return l.head.Position, err
}

// Claim takes the log over and returns its position. From then on the former
// owner's appends fail, so a Replay after it sees all that will ever count.
func (l *Log) Claim(ctx context.Context, owner string) (Position, error) {
	for {
		position, err := l.Peek(ctx)
		if err != nil {
			return Position{}, err
		}
		l.own(owner)
		if err = l.append(ctx, kindClaim, position, nil); !errors.Is(err, ErrFenced) {
			return position, err
		}
	}
}

// Upgraded makes l's claim shut out, for good, the builds that know only version 1.
func (l *Log) Upgraded() *Log {
	l.least = upgradedVersion
	return l
}

func (l *Log) own(owner string) {
	l.claimed, l.head.Owner, l.head.V = true, owner, max(l.head.V, l.least)
}

// Append adds an entry, which counts once its last message has landed.
func (l *Log) Append(ctx context.Context, position Position, data []byte) error {
	return l.append(ctx, kindData, position, data)
}

// Snapshot adds an entry that stands for all before it, and purges those.
func (l *Log) Snapshot(ctx context.Context, position Position, data []byte) error {
	if err := l.append(ctx, kindSnapshot, position, data); err != nil {
		return err
	}
	return l.compact(ctx)
}

func (l *Log) compact(ctx context.Context) error {
	return l.fence.stream.Purge(ctx, l.fence.subject, l.head.Base)
}

func (l *Log) append(ctx context.Context, kind string, position Position, data []byte) error {
	if !l.claimed {
		return fmt.Errorf("appending to %s without a claim: %w", l.fence.subject, ErrFenced)
	}
	size := l.fence.stream.MaxData()
	f := l.head
	f.Counter++
	f.Kind, f.Parts = kind, max(1, (len(data)+size-1)/size)
	var first uint64
	for f.Part = 0; f.Part < f.Parts; f.Part++ {
		f.Prev = l.fence.last
		if f.Part == f.Parts-1 {
			if f.Position = position; kind == kindSnapshot {
				f.Base = first
			}
		}
		m, err := f.message(data[f.Part*size : min(len(data), (f.Part+1)*size)])
		if err != nil {
			return err
		}
		seq, err := l.fence.Append(ctx, m)
		if err != nil {
			l.claimed = false
			return err
		}
		if f.Part == 0 {
			first = seq
		}
		if f.Base == 0 {
			f.Base = seq
		}
		l.head = f
	}
	return nil
}
