// Package dedupe implements --dedupe. One reader for each pipeline decides, in source order, which
// records have a value that was seen before, and stores its verdicts. Both stages' readers of the
// source wait for those, so they leave out the same records.
//
// Its invariants:
//   - A verdict depends on the source alone, and is stored before any stage passes its record.
//   - The log of values has all that has been seen within --dedupe-for of its position.
//   - The log of verdicts is at that position, or one entry behind; the last entry of values holds it.
package dedupe

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

const (
	// A round is two synced appends, so rounds are spaced, unless one has roundBytes.
	roundEvery, emptyRoundEvery = 20 * time.Millisecond, time.Second
	roundBytes                  = 512 << 10
)

// Run judges the pipeline's records whenever it holds the lease, until every stage is done or ctx
// ends. The name is the process's.
func Run(ctx context.Context, p *control.Pipeline, name string) error {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watcher.Go(func() { awaitDone(ctx, p); cancel() })
	for ctx.Err() == nil {
		err := p.Between(ctx, nil, func(ctx context.Context, p *control.Pipeline) error { return term(ctx, p, name) })
		if ctx.Err() == nil && !errors.Is(err, streams.ErrFenced) {
			return err
		}
	}
	return nil
}

func awaitDone(ctx context.Context, p *control.Pipeline) {
	for ctx.Err() == nil {
		changed, again := p.Changed(), (<-chan time.Time)(nil)
		if p.State().Ended() {
			if _, done, err := p.Reached(ctx); err == nil && done {
				return
			}
			again = time.After(time.Second)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

func term(ctx context.Context, p *control.Pipeline, name string) error {
	lease, err := p.Leases().Acquire(ctx, p.Leases().Subject("dedupe"), []byte(name))
	if err != nil {
		return err
	}
	defer lease.Release()
	leading, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(lease.Context(), cancel)()
	err = lead(leading, p, name)
	if lost := context.Cause(lease.Context()); lost != nil {
		return lost
	}
	return err
}

type input struct {
	streams.Batch
	err error
}

func lead(ctx context.Context, p *control.Pipeline, name string) error {
	j, err := newJudge(&p.Spec)
	if err != nil {
		return err
	}
	l, err := claim(ctx, p, name, j)
	if err != nil {
		return err
	}
	l.startRound(j)

	var feeding sync.WaitGroup
	defer feeding.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The stages judge the gaps, which they get with the verdicts.
	reader, batches := p.Source.Unjudged().ReadPastGaps(ctx, l.through+1, 0), make(chan input)
	feeding.Go(func() {
		defer reader.Close()
		for in := (input{}); in.err == nil; {
			in.Batch, in.err = reader.Next(ctx)
			select {
			case batches <- in:
			case <-ctx.Done():
				return
			}
		}
	})
	return follow(ctx, l, j, batches)
}

func follow(ctx context.Context, l *logs, j *judge, batches <-chan input) error {
	var wroteAt time.Time
	for read, every := l.through, emptyRoundEvery; ; {
		var due <-chan time.Time
		if wait := every - time.Since(wroteAt); read > l.through && (wait <= 0 || len(j.sightings) >= roundBytes) {
			wroteAt, every = time.Now(), emptyRoundEvery
			if err := l.write(ctx, j, read); err != nil {
				return err
			}
			continue
		} else if read > l.through {
			due = time.After(wait)
		}
		select {
		case in := <-batches:
			if errors.Is(in.err, io.EOF) {
				continue // at --stop; the stages may yet wait for the last round
			} else if in.err != nil {
				return in.err
			}
			for _, g := range in.Gaps {
				j.verdicts = j.verdicts.AddGap(g)
			}
			for i := range in.Messages {
				j.message((*record.Message)(&in.Messages[i]))
				every = roundEvery
			}
			read = max(read, in.Through)
		case <-due:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
