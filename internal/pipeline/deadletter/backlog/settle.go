package backlog

import (
	"context"
	"errors"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/state/wire"
)

// Result is what a call has done. It is true after an error too.
type Result struct {
	Replayed  int64 `json:"replayed"`
	Discarded int64 `json:"discarded"`
	// Freed is the number of the keyed stage's letters that were removed from NATS.
	Freed int64 `json:"freed"`
	// Already counts the letters that were asked for, and had been settled before.
	Already int64 `json:"already_settled"`
	// Held counts the letters that stay pending, by why, and what to do about it.
	Held map[string]int64 `json:"held,omitempty"`
	// Refused is the number of lines that could not be used.
	Refused int64 `json:"refused"`
}

// Replay gives each pending letter to the stage that rejected it.
func (b *Backlog) Replay(ctx context.Context) (r Result, err error) {
	if err := b.p.State().TakesReplays(); err != nil {
		return r, err
	}
	err = b.each(ctx, true, func(s *stage, l *deadletter.Letter) error {
		l.GuardNumbers()
		return b.replay(ctx, s, l, false, &r)
	})
	r.Replayed = b.count()
	return r, err
}

func (b *Backlog) replay(ctx context.Context, s *stage, l *deadletter.Letter, mended bool, r *Result) error {
	if l.Settled != "" {
		r.Already++
		return nil
	}
	why := s.keeper.Lacks(l, b.p.Spec.Name, mended)
	if why == "" {
		return s.log.Settle(ctx, l, deadletter.Replayed)
	}
	if r.Held == nil {
		r.Held = map[string]int64{}
	}
	r.Held[why]++
	return nil
}

// Discard settles the pending letters without replaying them. Then it frees those of the
// keyed stage, with the settled ones that the filter takes: a call that was stopped leaves such.
func (b *Backlog) Discard(ctx context.Context) (r Result, err error) {
	err = b.each(ctx, true, func(s *stage, l *deadletter.Letter) error {
		if l.Settled != "" {
			r.Already++
			return nil
		}
		return s.log.Settle(ctx, l, deadletter.Discarded)
	})
	if r.Discarded = b.count(); err != nil && !errors.Is(err, ErrUnknown) {
		return r, err
	}
	if s := b.stages[len(b.stages)-1]; s.name == control.Keyed {
		var freeErr error
		r.Freed, freeErr = wire.FreeDeadLetters(ctx, b.p, func(l deadletter.Letter) (keep bool) {
			l.Settled = s.log.Of(l.ID)
			return l.Settled == "" || l.Settled == deadletter.Replayed && !b.filter.Matches(&l)
		})
		err = errors.Join(err, freeErr)
	}
	return r, err
}

func (b *Backlog) count() (settled int64) {
	for _, s := range b.stages {
		settled += s.log.Settled()
	}
	return settled
}
