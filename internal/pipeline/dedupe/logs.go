package dedupe

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/versioned"
)

// An entry of the log of values has a version byte, the position of the entry before, the round's
// verdicts, and its sightings.
const seenVersion = 1

// trimEvery spaces the purges.
const trimEvery = 2 * time.Second

// logs are what a leader appends to.
type logs struct {
	p              *control.Pipeline
	seen, verdicts *streams.Log
	through        uint64 // the source sequence up to which both have all

	seenEnds, verdictEnds ends
	trimmedAt             time.Time
}

// ends lists where some of a log's entries end, with the greatest time or sequence up to there.
type ends []end

type end struct {
	seq   uint64
	reach int64
}

// note keeps the list short: an entry is left out if it reaches only a little further than the last.
func (e *ends) note(seq uint64, reach, step int64) {
	if n := len(*e); n == 0 || reach-(*e)[n-1].reach > step {
		*e = append(*e, end{seq, reach})
	}
}

// drop forgets the entries that reach no further than a bound, and returns where the last of them ends.
func (e *ends) drop(bound int64) (seq uint64) {
	for ; len(*e) > 0 && (*e)[0].reach <= bound; *e = (*e)[1:] {
		seq = (*e)[0].seq
	}
	return seq
}

// claim fences any predecessor, gives the judge what that had seen, and sends its last verdicts if it did not.
func claim(ctx context.Context, p *control.Pipeline, owner string, j *judge) (*logs, error) {
	c := p.Dedupe()
	l := &logs{p: p, seen: c.Log(p.Seen()), verdicts: c.Log(p.Verdicts())}
	if err := l.checkPurged(ctx); err != nil {
		return nil, err
	}
	for _, log := range []*streams.Log{l.seen, l.verdicts} {
		if _, err := log.Claim(ctx, owner); err != nil {
			return nil, err
		}
	}
	if err := p.Confirm(ctx); err != nil {
		return nil, err
	}
	follows, unsent, err := l.replay(ctx, j)
	if err != nil {
		return nil, err
	}
	switch sent := l.verdicts.Position().Seq; {
	case l.through != l.seen.Position().Seq:
		err = l.lost(ctx, fmt.Sprintf("its values end at source sequence %d, and should at %d", l.through, l.seen.Position().Seq))
	case sent == l.through:
	case sent < l.through && max(sent, p.Source.First-1) == follows:
		err = l.verdicts.Append(ctx, l.seen.Position(), unsent)
	default:
		err = l.lost(ctx, fmt.Sprintf("its values end at source sequence %d, and its verdicts at %d", l.through, sent))
	}
	l.verdictEnds.note(l.verdicts.Seq(), int64(l.through), 0)
	l.through = max(l.through, p.Source.First-1)
	return l, err
}

// checkPurged tells logs that were purged from new ones. To judge everything again brings them
// back only while the source still has its start.
func (l *logs) checkPurged(ctx context.Context) error {
	c := l.p.Dedupe()
	info, err := c.Info(ctx)
	if err != nil || info.State.LastSeq == 0 || info.State.Msgs > 0 {
		return err
	}
	if start, err := l.p.Source.MarkAt(ctx, max(l.p.Source.First, 1)); err != nil || start.Seq != 0 {
		return err
	}
	if _, done, err := l.p.Reached(ctx); err != nil || done {
		return err
	}
	return &streams.LostError{Stream: c.Name(), Detail: "it was purged, and the source no longer has the values that it had seen"}
}

// replay reads the log of values, which is trimmed by age and has no snapshot. It returns its last
// entry's verdicts, and the position that they follow.
func (l *logs) replay(ctx context.Context, j *judge) (follows uint64, verdicts []byte, _ error) {
	c := l.p.Dedupe()
	entries := c.Assembler()
	for m, err := range c.Messages(ctx, streams.Range{To: l.seen.Seq(), Subjects: []string{l.p.Seen()}, Gaps: streams.IgnoreGaps}) {
		if err != nil {
			return 0, nil, err
		}
		e, complete, err := entries.Add(m)
		if err != nil {
			return 0, nil, err
		} else if !complete {
			continue
		}
		r := varint.NewReader(e.Data)
		err = versioned.Check(int(r.Uint()), seenVersion)
		if follows, verdicts = r.Uint(), r.Bytes(); err == nil && (r.Failed() || !j.recall(r.Rest())) {
			err = errors.New("it is cut short")
		}
		if err != nil {
			return 0, nil, &streams.DamageError{Stream: c.Name(), Subject: e.Subject, Seq: e.Seq, Detail: err.Error()}
		}
		if l.through != 0 && follows != l.through {
			return 0, nil, l.lost(ctx, fmt.Sprintf("the values of source sequences %d to %d are gone", l.through+1, follows))
		}
		l.through = e.Position.Seq
		l.noteSeen(m.Seq, j)
	}
	return follows, verdicts, nil
}

// lost is the error for logs that are at odds, unless a successor has gone ahead.
func (l *logs) lost(ctx context.Context, detail string) error {
	last, err := l.p.Dedupe().Last(ctx, l.p.Seen())
	if err != nil {
		return err
	} else if last != nil && last.Seq > l.seen.Seq() {
		return streams.ErrFenced
	}
	return &streams.LostError{Stream: l.p.Dedupe().Name(), Detail: detail}
}

func (l *logs) noteSeen(seq uint64, j *judge) {
	const steps = 256 // in each span
	l.seenEnds.note(seq, j.now, j.span/steps)
}

// write stores what the judge has decided up to a source sequence, and starts its next round.
// The values go first, with the verdicts: once a stage has those, the source may be trimmed.
func (l *logs) write(ctx context.Context, j *judge, through uint64) error {
	entry := varint.AppendBytes(binary.AppendUvarint([]byte{seenVersion}, l.through), []byte(j.verdicts))
	position := streams.Position{Seq: through}
	if err := l.seen.Append(ctx, position, append(entry, j.sightings...)); err != nil {
		return err
	}
	if err := l.verdicts.Append(ctx, position, j.verdicts); err != nil {
		return err
	}
	l.through = through
	l.noteSeen(l.seen.Seq(), j)
	l.startRound(j)
	if time.Since(l.trimmedAt) < trimEvery {
		return nil
	}
	return l.trim(ctx, j)
}

func (l *logs) startRound(j *judge) {
	j.verdicts, j.sightings, j.sightedAt = source.NewVerdicts(l.through), j.sightings[:0], 0
}

// trim removes the values that are too old to matter, and the verdicts that every stage has
// passed. It follows a write, whose entries both stay.
func (l *logs) trim(ctx context.Context, j *judge) error {
	l.trimmedAt = time.Now()
	passed, _, err := l.p.Reached(ctx)
	if err != nil {
		return err
	}
	for subject, seq := range map[string]uint64{l.p.Seen(): l.seenEnds.drop(j.now - j.span - 1), l.p.Verdicts(): l.verdictEnds.drop(int64(passed))} {
		if seq > 0 {
			if err := l.p.Dedupe().Purge(ctx, subject, seq+1); err != nil {
				return err
			}
		}
	}
	l.verdictEnds.note(l.verdicts.Seq(), int64(l.through), 0)
	return nil
}
