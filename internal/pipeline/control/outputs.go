package control

import (
	"context"

	"github.com/millrace/millrace/internal/pipeline/source"
)

// Outputs is how far the files stage is to read the keyed stage's outputs, with
// --write outputs. Its sequences are those of their stream.
type Outputs struct {
	// Flush is as State.Flush.
	Flush uint64 `json:"flush,omitempty"`
	// Last is set once the keyed stage has sent its last output.
	Last *uint64 `json:"last,omitempty"`
	// Accepted is the gap in them that an operator has accepted.
	Accepted source.Accepted `json:"accepted,omitzero"`
}

// For returns the handle with which a stage works. That is p, but for the files
// stage of --write outputs: it gets a pipeline whose source is the outputs, which
// ends when they do, so that none of its loops needs to know.
func (p *Pipeline) For(stage Stage) *Pipeline {
	if stage != Files || !p.Spec.WritesOutputs() {
		return p
	}
	q := new(*p)
	q.Spec, q.cell = p.Spec.ForFiles(), &cell{registry: p.registry, name: p.name, id: p.id, ofOutputs: true}
	q.Source = source.New(p.registry.js, source.Origin{Stream: p.Out().Name(), First: 1, Accepted: p.State().Outputs.Accepted}, &q.Spec, q.Layout, q)
	q.reports = &reports{state: q.cell, log: q.ProgressLog(), stages: q.Stages(), source: q.Source, layout: q.Layout}
	return q
}

// seen returns the state with the positions that hold for the cell's stage.
func (c *cell) seen(s State) State {
	if !c.ofOutputs || s.Gone() {
		return s
	}
	if s.Flush, s.Last = s.Outputs.Flush, 0; s.Outputs.Last != nil {
		s.Last = *s.Outputs.Last
	} else {
		s.Phase = Open
	}
	if s.Barrier != nil {
		b := *s.Barrier
		if b.End, b.Through, b.Placed = nil, 0, b.Outputs != nil; b.Placed {
			b.Through = *b.Outputs
		}
		s.Barrier = &b
	}
	return s
}

func (p *Pipeline) lastOutput(ctx context.Context) (uint64, error) {
	info, err := p.Out().Info(ctx)
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}

// FlushOutputs asks the files stage to cut all the outputs so far, and returns the last one's sequence.
func (p *Pipeline) FlushOutputs(ctx context.Context) (uint64, error) {
	last, err := p.lastOutput(ctx)
	if err != nil {
		return 0, err
	}
	return last, p.change(ctx, func(s *State) error {
		s.Outputs.Flush = max(s.Outputs.Flush, last)
		return nil
	})
}

// EndOutputs tells a files stage that reads the outputs that it has them all. The
// keyed stage calls it before it reports that it is done.
func (p *Pipeline) EndOutputs(ctx context.Context) error {
	if !p.Spec.WritesOutputs() {
		return nil
	}
	last, err := p.lastOutput(ctx)
	if err != nil {
		return err
	}
	return p.change(ctx, func(s *State) error {
		if s.Outputs.Last == nil {
			s.Outputs.Last = &last
		}
		return nil
	})
}

// placeOutputs places a barrier among the outputs, once the keyed stage has stopped at it.
func (p *Pipeline) placeOutputs(ctx context.Context, b *Barrier) error {
	progress, err := p.Progress(ctx, Keyed)
	if err != nil || !p.stoppedAt(b, Keyed, progress) {
		return err
	}
	last, err := p.lastOutput(ctx)
	if err != nil {
		return err
	}
	return p.change(ctx, func(s *State) error {
		if s.Barrier != nil && s.Barrier.Number == b.Number && s.Barrier.Outputs == nil {
			s.Barrier.Outputs = new(max(last, s.Barrier.Frozen[Files]))
		}
		return nil
	})
}
