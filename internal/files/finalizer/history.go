package finalizer

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/record"
)

// history is what NATS said of the past when a term began. A backup takes one
// stream after the other, so after a restore they need not agree.
type history struct {
	through uint64 // the source sequence that was reported
	written uint64 // the cut up to which the writers were done
	results uint64 // the last FileResult, which must account for both
	checked record.Mark
}

// isAhead reports whether a report would be behind an unchecked one, and so only trim the source by that.
func (h *history) isAhead(p control.Progress) bool { return h != nil && p.Through < h.through }

// lookBack notes the history, and returns the state of the results.
func (t *term) lookBack(ctx context.Context) (*jetstream.StreamInfo, error) {
	h := &history{through: t.reported.Through}
	if !t.config.External {
		queue, err := t.p.Cuts().Queue(ctx, layout.WritersQueue)
		if err != nil {
			return nil, err
		}
		h.written, t.history = queue.Done(), h
	}
	info, err := t.p.Results().Info(ctx)
	if err != nil {
		return nil, fmt.Errorf("looking at the results: %w", err)
	}
	h.results = info.State.LastSeq
	return info, nil
}

// checkMark halts if the source has lost the last message that was taken. Every bundle
// of the past is checked, since the mark of one that was cut after a restore would fit.
func (t *term) checkMark(ctx context.Context) error {
	if t.history == nil || t.gatherer.Mark == t.history.checked || t.gatherer.Ended {
		return nil
	}
	mark := t.gatherer.Mark
	if err := t.p.Source.CheckMark(ctx, mark); err != nil {
		if !t.silent {
			return err
		}
		// The source may lack only a later message. A takeover takes the bundles up to that.
		found, findErr := t.p.Source.Find(ctx, source.Trace{Through: mark.Seq, Stamp: source.Stamp{Mark: mark}})
		if findErr != nil || !found.Same {
			return err
		}
	}
	t.history.checked = mark
	return nil
}

// checkHistory halts if the streams are not of one moment. It comes before a
// report, which would trim new messages that have taken lost ones' sequences.
func (t *term) checkHistory(ctx context.Context) error {
	h, s := t.history, t.gatherer.Status()
	if h == nil || s.Ended {
		return nil
	}
	// A round reports too, before the bundles that had come ahead of its own are taken.
	if err := t.checkMark(ctx); err != nil || t.read < h.results || t.gatherer.Ready() {
		return err
	}
	cuts, err := t.p.Cuts().Info(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("looking at the cuts: %w", err)
	case cuts.State.LastSeq < s.CutSeq:
		return control.Lostf("NATS has lost writes: the cuts end at sequence %d, but %d was written before", cuts.State.LastSeq, s.CutSeq)
	case s.CutSeq < h.written || s.Through < h.through:
		return control.Lostf("NATS has lost writes: bundle %d was written, but its results are gone", s.Bundles)
	}
	t.history = nil
	return nil
}
