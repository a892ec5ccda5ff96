package source

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/versioned"
)

const verdictsVersion = 1

// Verdicts is an entry of the log that says which records are duplicates: a version byte, the
// position of the entry before, and for each message that has any, its sequence and which they are.
// A gap that the judge met is its first sequence, no duplicates, and its last sequence.
type Verdicts []byte

// NewVerdicts starts the entry that follows the one at a source sequence.
func NewVerdicts(follows uint64) Verdicts {
	return binary.AppendUvarint(Verdicts{verdictsVersion}, follows)
}

// Add notes the duplicates of the next message that has any.
func (v Verdicts) Add(seq uint64, d record.Duplicates) Verdicts {
	return varint.AppendBytes(binary.AppendUvarint(v, seq), []byte(d))
}

// AddGap notes sequences that had gone before they could be judged.
func (v Verdicts) AddGap(g streams.Gap) Verdicts {
	return binary.AppendUvarint(v.Add(g.First, nil), g.Last)
}

type verdict struct {
	seq        uint64
	duplicates record.Duplicates
}

// A verdictReader follows that log beside a reader of the source.
type verdictReader struct {
	source  *Source
	stream  *streams.Stream
	log     *streams.Reader
	entries *streams.Assembler
	through uint64 // the source sequence up to which pending has all that is not used yet
	pending []verdict
	missed  []streams.Gap // by the judge
	found   bool          // it has had a message of the log
	marked  uint64        // the source sequence up to which batches have been given out
}

// readVerdicts returns nil unless the pipeline removes duplicates.
func (s *Source) readVerdicts(ctx context.Context, from uint64) *verdictReader {
	if s.spec.Dedupe == "" || s.unjudged {
		return nil
	}
	c := s.layout.Dedupe()
	what := streams.Range{Subjects: []string{s.layout.Verdicts()}, Gaps: streams.IgnoreGaps} // the entries are chained
	return &verdictReader{source: s, stream: c.Stream, log: c.Read(ctx, what), entries: c.Assembler(), through: from - 1, marked: from - 1}
}

// Unjudged returns the source as it is before --dedupe. Its readers go on past the pipeline's
// end, since a stage that has not heard of that yet may wait for their verdicts.
func (s *Source) Unjudged() *Source {
	raw := New(s.js, s.Origin, s.spec, s.layout, s.pipeline)
	raw.barrier, raw.unjudged = s.barrier, true
	return raw
}

// mark waits for the verdicts on a batch's messages, and notes them there.
func (v *verdictReader) mark(ctx context.Context, batch *streams.Batch) error {
	for i := range batch.Messages {
		m := &batch.Messages[i]
		for v.through < m.Seq {
			if err := v.more(ctx); err != nil {
				return err
			}
		}
		for ; len(v.pending) > 0 && v.pending[0].seq <= m.Seq; v.pending = v.pending[1:] {
			if v.pending[0].seq == m.Seq {
				(*record.Message)(m).MarkDuplicates(v.pending[0].duplicates)
			}
		}
	}
	for ; len(v.missed) > 0 && v.missed[0].First <= batch.Through; v.missed = v.missed[1:] {
		g := v.missed[0]
		if dropUnjudged(batch, streams.Gap{First: max(g.First, v.marked+1), Last: min(g.Last, batch.Through)}); g.Last > batch.Through {
			break
		}
	}
	v.marked = batch.Through
	return nil
}

// dropUnjudged makes a gap of messages that this reader fetched in time, and the judge did not.
// They would pass with their duplicates, and in one stage alone.
func dropUnjudged(batch *streams.Batch, lost streams.Gap) {
	n := len(batch.Messages)
	batch.Messages = slices.DeleteFunc(batch.Messages, func(m streams.Message) bool { return lost.First <= m.Seq && m.Seq <= lost.Last })
	if len(batch.Messages) == n {
		return
	}
	batch.Gaps = slices.DeleteFunc(batch.Gaps, func(g streams.Gap) bool {
		overlaps := g.First <= lost.Last && lost.First <= g.Last
		if overlaps {
			lost.First, lost.Last = min(lost.First, g.First), max(lost.Last, g.Last)
		}
		return overlaps
	})
	at, _ := slices.BinarySearchFunc(batch.Gaps, lost.First, func(g streams.Gap, seq uint64) int { return cmp.Compare(g.First, seq) })
	batch.Gaps = slices.Insert(batch.Gaps, at, lost)
}

func (v *verdictReader) more(ctx context.Context) error {
	batch, err := v.log.Next(ctx)
	if err != nil {
		return fmt.Errorf("reading which records are duplicates: %w", err)
	}
	if v.found = v.found || len(batch.Messages) > 0; !v.found {
		return v.checkEmpty(ctx)
	}
	for i := range batch.Messages {
		entry, complete, err := v.entries.Add(&batch.Messages[i])
		// A trim may have taken the start of an entry. The next one shows whether that was needed.
		if damage, ok := errors.AsType[*streams.DamageError](err); err != nil && (!ok || damage.Detail != streams.PartsMissing) {
			return err
		}
		if complete && entry.Position.Seq > v.through {
			if err := v.take(ctx, entry); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkEmpty tells a log that the judge has yet to begin from one that was purged. An idle judge would not notice.
func (v *verdictReader) checkEmpty(ctx context.Context) error {
	judged, err := v.stream.Log(v.source.layout.Seen()).Peek(ctx)
	if err != nil || judged.Seq <= v.through {
		return err
	}
	if last, err := v.stream.Last(ctx, v.source.layout.Verdicts()); err != nil || last != nil {
		return err
	}
	return v.lacks(ctx, judged.Seq)
}

// lacks is the error for verdicts that are gone, up to a source sequence. The log is trimmed behind the
// stages, so that is a loss unless they have passed it, and this reader is an attempt that has lost.
func (v *verdictReader) lacks(ctx context.Context, last uint64) error {
	detail := fmt.Sprintf("it no longer says which of the source's sequences %d to %d hold duplicates", v.through+1, last)
	switch passed, _, err := v.source.pipeline.Reached(ctx); {
	case err != nil:
		return err
	case passed < last:
		return &streams.LostError{Stream: v.stream.Name(), Detail: detail}
	}
	return fmt.Errorf("reading stream %s: %s", v.stream.Name(), detail)
}

func (v *verdictReader) take(ctx context.Context, e streams.Entry) error {
	r := varint.NewReader(e.Data)
	err := versioned.Check(int(r.Uint()), verdictsVersion)
	if follows := r.Uint(); err == nil && follows > v.through {
		return v.lacks(ctx, follows)
	}
	for err == nil && len(r.Rest()) > 0 {
		if next := (verdict{r.Uint(), r.Bytes()}); len(next.duplicates) > 0 {
			v.pending = append(v.pending, next)
		} else {
			v.missed = append(v.missed, streams.Gap{First: next.seq, Last: r.Uint()})
		}
	}
	if err == nil && r.Failed() {
		err = errors.New("it is cut short")
	}
	if err != nil {
		return &streams.DamageError{Stream: v.stream.Name(), Subject: e.Subject, Seq: e.Seq, Detail: err.Error()}
	}
	v.through = e.Position.Seq
	return nil
}
