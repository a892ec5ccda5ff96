package streams

import (
	"context"
	"iter"
	"math"

	"github.com/nats-io/nats.go/jetstream"
)

// GapPolicy is what a reader does about messages that were removed before it came to them.
type GapPolicy int

const (
	// FailOnGap ends the read with a *GapError before any later message is returned.
	FailOnGap GapPolicy = iota
	// ReportGaps goes on, and lists the gaps in their Batch.
	ReportGaps
	// IgnoreGaps goes on, and does not look for them.
	IgnoreGaps
)

// Gap is the sequences First to Last, which a reader has passed over. With
// filters, nobody can tell whether their messages matched.
type Gap struct {
	First, Last uint64
	// Inner says that older messages are still there, in a stream that is not read
	// as Dense. Only ReportGaps with no filter finds these, and not in a mirror,
	// which skips sequences by itself.
	Inner bool
}

// skipped returns the stretches after a sequence for which the batch has no message.
func (b *Batch) skipped(after uint64) iter.Seq[Gap] {
	return func(yield func(Gap) bool) {
		for i := range b.Messages {
			seq := b.Messages[i].Seq
			if seq > after+1 && !yield(Gap{First: after + 1, Last: seq - 1}) {
				return
			}
			after = seq
		}
		if b.Through > after {
			yield(Gap{First: after + 1, Last: b.Through})
		}
	}
}

// findGaps decides which of the sequences that the next batch passes over were
// lost. The stream's state, if given, must be from after they were passed.
func (r *Reader) findGaps(ctx context.Context, batch *Batch, info *jetstream.StreamInfo) (err error) {
	if r.what.Gaps == IgnoreGaps || batch.Through-r.through == uint64(len(batch.Messages)) {
		return nil
	}
	front, seesInner := uint64(math.MaxUint64), false
	if !r.what.Dense {
		if info == nil {
			if info, err = r.info(ctx); err != nil {
				return err
			}
		}
		front = info.State.FirstSeq
		seesInner = r.what.Gaps == ReportGaps && len(r.what.Subjects) == 0 && info.Config.Mirror == nil
	}
	for g := range batch.skipped(r.through) {
		switch {
		case g.First >= front && !seesInner:
			return nil
		case g.First >= front:
		case r.what.Gaps == ReportGaps:
			batch.Gaps = append(batch.Gaps, Gap{First: g.First, Last: min(g.Last, front-1)})
		case r.what.Dense:
			return &GapError{r.stream.name, g.First, g.Last}
		default:
			return &GapError{r.stream.name, g.First, min(front-1, r.to.Load())}
		}
		if seesInner && g.Last >= front {
			batch.Gaps = append(batch.Gaps, Gap{max(g.First, front), g.Last, true})
		}
	}
	return nil
}
