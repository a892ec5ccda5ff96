package shuffle

import (
	"context"

	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// pass records a batch's gaps, or returns why the shuffle may not go past them.
func (s *shuffler) pass(ctx context.Context, batch streams.Batch) error {
	if len(batch.Gaps) == 0 {
		return nil
	}
	if writing := s.writing; writing != nil {
		s.writing = nil
		if err := <-writing; err != nil {
			return err
		}
	}
	// The source is trimmed behind a successor, too.
	if err := wire.StillOwns(ctx, s.p.Meta(), wire.Checkpoint(s.p), s.logs.checkpoint); err != nil {
		return err
	}
	fresh := s.router.totals.Records == 0 && s.logs.reach() == 0 && s.logs.unkeyed.Position().Seq == 0
	return s.p.Source.PassKeyed(ctx, batch, fresh)
}
