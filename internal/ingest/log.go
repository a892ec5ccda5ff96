package ingest

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/cenkalti/backoff/v5"
	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
)

// errOutOfStep means that another publisher of the input has left its log where
// none of our messages begins, so that the input must be cut again from there.
var errOutOfStep = errors.New("another publisher packs the input differently")

// inputLog is the fenced log of one input in a pipeline's stream. It has no
// owner: whoever reads the input may append what follows its last message.
type inputLog struct {
	pipeline *control.Pipeline
	file     *file
	fence    *streams.Fence
	maxData  int
	at       position
}

func newInputLog(p *control.Pipeline, f *file) *inputLog {
	inputs := p.Inputs()
	return &inputLog{pipeline: p, file: f, fence: inputs.Fence(inputs.Subject(f.id, "*")), maxData: inputs.MaxData()}
}

// sync reads the position from the log's last message.
func (l *inputLog) sync(ctx context.Context) error {
	last, err := l.fence.Sync(ctx)
	if err != nil {
		return err
	}
	at, reading := position{}, l.file.reading
	if last != nil {
		if at, reading, err = parsePosition(l.pipeline.Inputs().Name(), last); err != nil {
			return err
		}
	}
	switch {
	case at.count() < l.at.count():
		return &streams.LostError{
			Stream: l.pipeline.Inputs().Name(),
			Detail: fmt.Sprintf("it had %d records of this input, and now has %d", l.at.count(), at.count()),
		}
	case reading == l.file.reading:
	case at.end:
		zerolog.Ctx(ctx).Warn().Msgf("%s was published before and read in another way then; it is not added again", l.file.name)
	default:
		return refuse("its first %d records were published when it was read in another way: "+
			"use the same file name ending, --input-format, --encoding, --delimiter and --header as then", at.count())
	}
	l.at = at
	return nil
}

// append adds m unless the log is past it, and returns the records that it added.
func (l *inputLog) append(ctx context.Context, m message) (int64, error) {
	if l.file.live == nil {
		return l.appendWhenRoom(ctx, m)
	}
	// A live input cannot be given again, so it waits for NATS however long that takes.
	_, err := backoff.Retry(ctx, func() (int64, error) {
		added, err := l.appendWhenRoom(ctx, m)
		if _, halts := control.HaltReason(err); halts || errors.Is(err, streams.ErrClosed) || err != nil && l.pipeline.State().Gone() {
			return added, backoff.Permanent(err)
		}
		if err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("publishing standard input failed; trying again")
		}
		return added, err
	}, backoff.WithMaxElapsedTime(0))
	if err != nil {
		return 0, err
	}
	return m.to.count() - m.from.count(), nil
}

func (l *inputLog) appendOnce(ctx context.Context, m message) (int64, error) {
	for l.at == m.from {
		err := l.store(ctx, m)
		if err == nil {
			l.at = m.to
			return m.to.count() - m.from.count(), nil
		}
		closed := errors.Is(err, streams.ErrClosed)
		if !closed && !errors.Is(err, streams.ErrFenced) {
			return 0, err
		}
		if err := l.sync(ctx); err != nil {
			return 0, err
		}
		if closed && l.at == m.from {
			if m.to.end { // Every record is in; only the marker is missing.
				l.at = m.to
				break
			}
			return 0, fmt.Errorf("pipeline %s has ended, with %d records of this input: %w", l.pipeline.Spec.Name, l.at.count(), err)
		}
	}
	if !l.at.end && l.at.count() < m.to.count() || m.to.end && !l.at.end {
		return 0, errOutOfStep
	}
	return 0, nil
}

func (l *inputLog) store(ctx context.Context, m message) (err error) {
	out := streams.Message{Subject: l.pipeline.Inputs().Subject(l.file.id, strconv.Itoa(m.group)), Header: m.header, Data: m.data}
	out.Header[positionHeader] = []string{m.to.header(l.file.reading)}
	if len(out.Data) > 0 && len(out.Data)+headerSize(out.Header) > l.maxData {
		if out, err = l.pipeline.Source.PutBlob(ctx, l.file.id, m.first, out); err != nil {
			return err
		}
	}
	_, err = l.fence.Append(ctx, out)
	return err
}
