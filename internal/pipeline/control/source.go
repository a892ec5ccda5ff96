package control

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/streams"
)

// expandedBytes is about the most that the large records and compressed packs of one batch hold.
const expandedBytes = 2 << 20

func (p *Pipeline) source() *streams.Stream { return streams.Bind(p.registry.js, p.Source.Stream) }

// SourceReader reads a pipeline's source, with large records made whole and packs decompressed.
type SourceReader struct {
	*streams.Reader
	p       *Pipeline
	cancel  context.CancelFunc
	pending streams.Batch
}

// ReadSource reads the sequences from to to, or with a to of 0 until the
// pipeline's end. No sequence before Source.First is read. A range that has
// been trimmed, or removed by limits, is a *streams.GapError.
//
// Groups, for a source that is partitioned already, spares the reader most
// messages of other groups. It also hides those for which GroupOf finds no
// group, so one reader has to give none.
func (p *Pipeline) ReadSource(ctx context.Context, from, to uint64, groups ...int) *SourceReader {
	what := streams.Range{From: max(from, p.Source.First), To: to, Subjects: p.filters(groups), Created: p.Source.Created}
	// Millrace trims its own streams by subject, so their first sequence says little.
	what.Dense = p.Spec.Stream == "" && len(what.Subjects) == 0
	if p.Spec.AllowGaps {
		what.OnGap = func(gap *streams.GapError) { zerolog.Ctx(ctx).Warn().Err(gap).Msg("going on, as --allow-gaps says") }
	}
	readCtx, cancel := context.WithCancel(ctx)
	r := &SourceReader{Reader: p.source().Read(readCtx, what), p: p, cancel: cancel}
	if to == 0 {
		go r.stopAtEnd(readCtx)
	}
	return r
}

func (r *SourceReader) stopAtEnd(ctx context.Context) {
	for ctx.Err() == nil {
		changed := r.p.Changed()
		if state := r.p.State(); state.Ended() {
			r.StopAt(state.Last)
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
func (r *SourceReader) Next(ctx context.Context) (batch streams.Batch, err error) {
	if len(r.pending.Messages) == 0 {
		if r.pending, err = r.Reader.Next(ctx); err != nil {
			return batch, err
		}
	}
	if !r.p.Spec.OwnsSource() {
		batch, r.pending = r.pending, streams.Batch{}
		return batch, nil
	}
	messages, loaded := r.pending.Messages, 0
	for i := range messages {
		if m := &messages[i]; len(m.Data) == 0 || r.p.compressed(m) {
			if err := r.p.loadBlob(ctx, m); err != nil {
				return batch, err
			}
			if err := r.p.expand(m); err != nil {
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
		end := r.p.endSubject()
		batch.Messages = slices.DeleteFunc(messages, func(m streams.Message) bool { return m.Subject == end })
	}
	return batch, nil
}

// Close stops the reader and waits for it.
func (r *SourceReader) Close() {
	r.cancel()
	r.Reader.Close()
}

func (p *Pipeline) filters(groups []int) []string {
	patterns := p.Spec.Subjects
	if p.Spec.OwnsSource() && len(groups) > 0 {
		patterns = []string{p.In().Subject("*"), p.Inputs().Subject("*", "*")}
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
func (p *Pipeline) GroupOf(subject string) (group int, ok bool) {
	dot := strings.LastIndexByte(subject, '.')
	token := subject[dot+1:]
	group, err := strconv.Atoi(token)
	if err != nil || group >= p.Spec.KeyGroups || token[0] < '0' || token[0] == '0' && len(token) > 1 {
		return 0, false
	}
	if p.Spec.OwnsSource() {
		// Of the subjects below in, only in.GROUP would pass a group's filter.
		kind := subject[len("millrace.")+len(p.Spec.Name)+1:]
		return group, strings.HasPrefix(kind, "input.") || len(kind) == len("in.")+len(token)
	}
	return group, true
}

// HoldsEvents reports whether the pipeline's own stream has messages that came
// from a client, and so from no file that could be published again.
func (p *Pipeline) HoldsEvents(ctx context.Context) (bool, error) {
	if !p.Spec.OwnsSource() {
		return false, nil
	}
	for _, subject := range []string{p.In().Subject(), p.In().Subject(">")} {
		if m, err := p.In().Last(ctx, subject); m != nil || err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return m != nil, err
		}
	}
	return false, nil
}

// ProbeSource returns the sequence and the size of the first source message at
// or after from. The sequence is 0 if there is none.
func (p *Pipeline) ProbeSource(ctx context.Context, from uint64) (seq uint64, size int, err error) {
	filters := p.Spec.Subjects
	if len(filters) == 0 {
		filters = []string{">"}
	}
	for _, filter := range filters {
		m, err := p.source().Next(ctx, filter, from)
		if err != nil {
			return 0, 0, err
		}
		if m != nil && (seq == 0 || m.Seq < seq) {
			seq, size = m.Seq, p.sizeOf(m)
		}
	}
	return seq, size, nil
}
