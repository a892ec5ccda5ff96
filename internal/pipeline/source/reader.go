package source

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/streams"
)

// expandedBytes is about the most that the large records and compressed packs of one batch hold.
const expandedBytes = 2 << 20

// Reader reads a pipeline's source, with large records made whole and packs decompressed.
type Reader struct {
	*streams.Reader
	s       *Source
	cancel  context.CancelFunc
	pending streams.Batch
}

// Read reads the sequences from to to, or with a to of 0 until the
// pipeline's end. No sequence before First is read. A range that has
// been trimmed, or removed by limits, is a *streams.GapError.
//
// Groups, for a source that is partitioned already, spares the reader most
// messages of other groups. It also hides those for which GroupOf finds no
// group, so one reader has to give none.
func (s *Source) Read(ctx context.Context, from, to uint64, groups ...int) *Reader {
	what := streams.Range{From: max(from, s.First), To: to, Subjects: s.filters(groups), Created: s.Created}
	// Millrace trims its own streams by subject, so their first sequence says little.
	what.Dense = s.spec.Stream == "" && len(what.Subjects) == 0
	if s.spec.AllowGaps {
		what.OnGap = func(gap *streams.GapError) { zerolog.Ctx(ctx).Warn().Err(gap).Msg("going on, as --allow-gaps says") }
	}
	readCtx, cancel := context.WithCancel(ctx)
	r := &Reader{Reader: s.stream.Read(readCtx, what), s: s, cancel: cancel}
	if to == 0 {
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

// Next is streams.Reader.Next.
func (r *Reader) Next(ctx context.Context) (batch streams.Batch, err error) {
	if len(r.pending.Messages) == 0 {
		if r.pending, err = r.Reader.Next(ctx); err != nil {
			return batch, err
		}
	}
	if !r.s.spec.OwnsSource() {
		batch, r.pending = r.pending, streams.Batch{}
		return batch, nil
	}
	messages, loaded := r.pending.Messages, 0
	for i := range messages {
		if m := &messages[i]; len(m.Data) == 0 || r.s.compressed(m) {
			if err := r.s.loadBlob(ctx, m); err != nil {
				return batch, err
			}
			if err := r.s.expand(m); err != nil {
				return batch, err
			}
			if loaded += len(m.Data); loaded > expandedBytes && i+1 < len(messages) {
				r.pending.Messages = slices.Clone(messages[i+1:])
				return streams.Batch{Messages: messages[:i+1], Through: m.Seq}, nil
			}
		}
	}
	batch, r.pending = r.pending, streams.Batch{}
	if n := len(messages); n > 0 && len(messages[n-1].Data) == 0 {
		end := r.s.layout.EndSubject()
		batch.Messages = slices.DeleteFunc(messages, func(m streams.Message) bool { return m.Subject == end })
	}
	return batch, nil
}

// Close stops the reader and waits for it.
func (r *Reader) Close() {
	r.cancel()
	r.Reader.Close()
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
	return filters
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
