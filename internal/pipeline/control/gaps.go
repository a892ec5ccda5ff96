package control

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// AcceptGap lets every stage pass the gap on which the pipeline has halted, once
// an update has cleared the halt.
func (p *Pipeline) AcceptGap(ctx context.Context) error {
	outputs := p.For(Files).Source
	return p.change(ctx, func(s *State) (err error) {
		switch err = source.ErrNoGap; {
		case s.Halt == nil:
		case p.Spec.WritesOutputs() && strings.Contains(s.Halt.Reason, outputs.Stream):
			s.Outputs.Accepted, err = outputs.Accept(ctx, s.Halt.Reason)
		default:
			s.Source.Accepted, err = p.Source.Accept(ctx, s.Halt.Reason)
		}
		if errors.Is(err, source.ErrNoGap) {
			return spec.Errorf("pipeline %s has no gap to accept: %w", p.Spec.Name, err)
		}
		s.Spec.Require(spec.Gaps)
		return err
	})
}

// Upstream returns the output retention of the pipeline that this one reads with
// --from, and the sequence up to which that has removed outputs.
func (p *Pipeline) Upstream() (retention time.Duration, expired uint64) {
	p.registry.mu.Lock()
	defer p.registry.mu.Unlock()
	if k := p.registry.known[p.Spec.From]; k != nil {
		return k.state.Spec.OutputRetention, k.state.Expired
	}
	return 0, 0
}
