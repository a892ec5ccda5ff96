package worker

import (
	"context"

	"github.com/millrace/millrace/internal/pipeline/control"
)

// List is StateFrom with batches of a given size.
var List = list

// HoldAtMost lowers the limit on waiting input.
func (s *Service) HoldAtMost(bytes int) *Service { s.mostWaiting = bytes; return s }

// CommitAndDie is a set that is killed just after its commit has landed.
func (m Mend) CommitAndDie(ctx context.Context, p *control.Pipeline, index int) error {
	e, err := newReader(p)
	if err != nil {
		return err
	}
	g, err := takeGroup(ctx, p, e, index, &view{})
	if err == nil {
		err = g.state.Set(m.key, m.value)
	}
	if err != nil {
		return err
	}
	c, err := g.takeChange()
	if err != nil {
		return err
	}
	return g.changelog.log.Append(ctx, c.entry.Position, c.entry.Data)
}
