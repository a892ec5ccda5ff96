package worker

import (
	"context"
	"maps"
	"slices"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
)

// dropOldGenerations frees the logs that rewrites have left behind, those that never came into force
// too. Each keeps a claim as its last message, which fences any owner that slept and tells a reader
// that the log may be out of date. No generation's number is used twice, so a late call is harmless.
func dropOldGenerations(ctx context.Context, p *control.Pipeline) error {
	const owner = "drop"
	state, states := p.State(), p.States()
	if state.Generations == 0 {
		return nil
	}
	counts, err := states.Subjects(ctx, states.Subject("*"))
	if err != nil {
		return err
	}
	subjects := slices.DeleteFunc(slices.Collect(maps.Keys(counts)), func(subject string) bool {
		generation, _, isGroup := layout.GroupOf(subject)
		return !isGroup || generation == state.Generation || generation > state.Generations ||
			state.Barrier != nil && state.Barrier.Rewrite != 0 && generation == state.Barrier.Rewrite
	})
	return eachOf(ctx, len(subjects), func(ctx context.Context, i int) error {
		if counts[subjects[i]] == 1 {
			if last, err := states.Owner(ctx, subjects[i]); err != nil || last == owner {
				return err
			}
		}
		log := states.Log(subjects[i])
		if _, err := log.Claim(ctx, owner); err != nil {
			return err
		}
		return states.Purge(ctx, subjects[i], log.Seq())
	})
}

// tidyGenerations is dropOldGenerations for a worker, which can go on without.
func tidyGenerations(ctx context.Context, p *control.Pipeline) {
	if err := dropOldGenerations(ctx, p); err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot free the state from before a revision; the next start tries again")
	}
}
