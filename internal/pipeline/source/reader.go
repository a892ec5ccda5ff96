package source

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/streams"
)

// expandedBytes is about the most that the large records and compressed packs of one batch hold.
const expandedBytes = 2 << 20

// Reader reads a pipeline's source, with large records made whole and packs decompressed.
type Reader struct {
	*streams.Reader
	s        *Source
	cancel   context.CancelFunc
	pending  streams.Batch
	spare    spares
	bounds   bounds
	settler  settler
	verdicts *verdictReader // nil without --dedupe
	strict   bool           // its caller records no gaps
}

// Read reads the sequences from to to, or with a to of 0 until the
// pipeline's end. No sequence before First is read. A range that has
// been trimmed, or removed by limits, is a *GapError, unless the pipeline allows gaps.
//
// Groups, for a source that is partitioned already, spares the reader most
// messages of other groups. It also hides those for which GroupOf finds no
// group, so one reader has to give none.
func (s *Source) Read(ctx context.Context, from, to uint64, groups ...int) *Reader {
	r := s.ReadPastGaps(ctx, from, to, groups...)
	r.strict = true
	return r
}

// ReadPastGaps is Read for a stage, which finds the gaps in their batches. It must
// Pass them before it makes anything that follows them durable.
func (s *Source) ReadPastGaps(ctx context.Context, from, to uint64, groups ...int) *Reader {
	bounds, to := s.boundsFor(from, to)
	what := streams.Range{From: max(from, s.First), To: to, Subjects: s.filters(groups)}
	if !s.Created.IsZero() {
		what.Recognize = s.recognize
	}
	// Millrace trims its own streams by subject, so their first sequence says little.
	what.Dense = s.spec.Stream == "" && len(what.Subjects) == 0
	what.Gaps, what.Check = streams.ReportGaps, s.checkSettings
	readCtx, cancel := context.WithCancel(ctx)
	r := &Reader{Reader: s.stream.Read(readCtx, what), s: s, cancel: cancel, bounds: bounds}
	if r.settler.through = what.From - 1; s.Floats && s.spec.Stream != "" && what.From == s.First {
		r.settler.until = s.Held
	}
	if r.verdicts = s.readVerdicts(readCtx, what.From); to == 0 && !s.unjudged {
		go r.stopAtEnd(readCtx)
	}
	return r
}

func (r *Reader) stopAtEnd(ctx context.Context) {
	for ctx.Err() == nil {
		changed := r.s.pipeline.Changed()
		if last, ended := r.s.pipeline.EndsAt(); ended {
			r.StopAt(last)
			return
		}
		select {
		case <-changed:
			r.Nudge() // someone may be waiting for a flush
		case <-ctx.Done():
		}
	}
}

func (r *Reader) next(ctx context.Context) (batch streams.Batch, err error) {
	if len(r.pending.Messages) == 0 {
		if r.pending, err = r.fetch(ctx); err != nil {
			return batch, err
		}
	}
	n := len(r.pending.Messages)
	if r.s.packed {
		if n, err = r.unpack(ctx); err != nil {
			return batch, err
		}
	}
	if r.s.Tight() {
		for i, size := 0, 0; i < n; i++ {
			if size += len(r.pending.Messages[i].Data); size >= TightBytes {
				n = i + 1
			}
		}
	}
	return r.take(n), nil
}

// unpack restores the bodies of the first n pending messages of the own stream. It
// leaves out the end's marker, and makes a gap of a body that cannot be restored.
func (r *Reader) unpack(ctx context.Context) (n int, err error) {
	for p, loaded := &r.pending, 0; n < len(p.Messages) && loaded <= expandedBytes; {
		m := &p.Messages[n]
		if len(m.Data) > 0 && !r.s.compressed(m) {
			n++
			continue
		}
		whole, err := r.s.restore(ctx, m, &r.spare)
		if err != nil {
			return 0, err
		}
		if !whole {
			p.Gaps = append(p.Gaps, streams.Gap{First: m.Seq, Last: m.Seq})
			slices.SortFunc(p.Gaps, func(a, b streams.Gap) int { return cmp.Compare(a.First, b.First) })
		}
		if !whole || len(m.Data) == 0 && m.Subject == r.s.home.EndSubject() {
			p.Messages = slices.Delete(p.Messages, n, n+1)
			continue
		}
		n, loaded = n+1, loaded+len(m.Data)
	}
	return n, nil
}

// take returns the first n pending messages, with the gaps before them.
func (r *Reader) take(n int) (batch streams.Batch) {
	p := r.pending
	if r.pending = (streams.Batch{}); n == len(p.Messages) {
		return p
	}
	through := p.Messages[n-1].Seq
	gaps, _ := slices.BinarySearchFunc(p.Gaps, through, func(g streams.Gap, seq uint64) int { return cmp.Compare(g.First, seq) })
	r.pending = streams.Batch{Messages: slices.Clone(p.Messages[n:]), Through: p.Through, Gaps: slices.Clone(p.Gaps[gaps:])}
	return streams.Batch{Messages: p.Messages[:n], Through: through, Gaps: p.Gaps[:gaps]}
}

// Close stops the reader and waits for it.
func (r *Reader) Close() {
	r.cancel()
	r.Reader.Close()
	if r.verdicts != nil {
		r.verdicts.log.Close()
	}
}

func (s *Source) filters(groups []int) []string {
	patterns := s.spec.Subjects
	if s.spec.OwnsSource() && len(groups) > 0 {
		patterns = []string{s.layout.In().Subject("*"), s.layout.Inputs().Subject("*", "*")}
	}
	if len(groups) == 0 || slices.ContainsFunc(patterns, func(s string) bool { return !strings.HasSuffix(s, "*") }) {
		return patterns
	}
	var filters []string
	for _, pattern := range patterns {
		for _, group := range groups {
			filters = append(filters, strings.TrimSuffix(pattern, "*")+strconv.Itoa(group))
		}
	}
	return s.stream.Widen(filters)
}

// GroupOf returns the key group that a partitioned source's subject names.
func (s *Source) GroupOf(subject string) (group int, ok bool) {
	dot := strings.LastIndexByte(subject, '.')
	token := subject[dot+1:]
	group, err := strconv.Atoi(token)
	if err != nil || group >= s.spec.KeyGroups || token[0] < '0' || token[0] == '0' && len(token) > 1 {
		return 0, false
	}
	if s.spec.OwnsSource() {
		// Of the subjects below in, only in.GROUP would pass a group's filter.
		kind := subject[len("millrace.")+len(s.spec.Name)+1:]
		return group, strings.HasPrefix(kind, "input.") || len(kind) == len("in.")+len(token)
	}
	return group, true
}
