package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// Outputs writes the keyed stage's outputs as JSON Lines, from the oldest that is
// within their retention. With follow it goes on until the pipeline is done.
func Outputs(ctx context.Context, p *control.Pipeline, follow bool, w io.Writer) error {
	if !p.Spec.HasKeyed() {
		return spec.Errorf("pipeline %s has no keyed stage, and so no outputs", p.Spec.Name)
	}
	what := streams.Range{From: p.State().Expired + 1, Dense: true}
	info, err := p.Out().Info(ctx)
	if err != nil {
		return err
	}
	if info.State.LastSeq == 0 && !p.Spec.HasOutputs() {
		return spec.Errorf("pipeline %[1]s emits no outputs; `millrace state %[1]s` prints its state, and `millrace update %[1]s --emit changes` emits each change from then on", p.Spec.Name)
	}
	if !follow {
		if what.To = info.State.LastSeq; what.To < what.From {
			return nil
		}
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	reader := p.Out().Read(ctx, what)
	defer reader.Close()
	if follow {
		watcher.Go(func() {
			err := await(ctx, p, untilDone)
			if err == nil {
				info, err = p.Out().Info(ctx)
			}
			if err != nil {
				stop(err)
			} else {
				reader.StopAt(info.State.LastSeq)
			}
		})
	}
	if err := copyOutputs(ctx, reader, w); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("reading the outputs: %w", err)
	}
	return nil
}

func copyOutputs(ctx context.Context, reader *streams.Reader, w io.Writer) error {
	for lines := []byte(nil); ; lines = lines[:0] {
		batch, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, m := range batch.Messages {
			if lines = append(lines, m.Data...); len(m.Data) > 0 && m.Data[len(m.Data)-1] != '\n' {
				lines = append(lines, '\n')
			}
		}
		if _, err := w.Write(lines); err != nil {
			return err
		}
	}
}
