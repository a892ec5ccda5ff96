package finalizer

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/objstore"
)

// plansKept is the number of plans that stay in the target.
const plansKept = 8

// leaveForLater logs a clean-up that failed. It holds up no commit, and the next
// sweep does it again.
func (t *term) leaveForLater(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		t.metrics.cleanupFailures.WithLabelValues(t.p.Spec.Name).Inc()
		zerolog.Ctx(ctx).Warn().Err(err).Msg("a clean-up failed, and will be tried again")
	}
}

func (t *term) keys(ctx context.Context, prefix string) ([]string, error) {
	var keys []string
	for info, err := range t.store.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, info.Key)
	}
	return keys, nil
}

// sweep removes the temp objects of losing attempts, announced or not, and those
// that a crash or a refused delete has left.
func (t *term) sweep(ctx context.Context) error {
	temps, err := t.keys(ctx, t.config.TempPrefix())
	if garbage := t.gatherer.Garbage(temps); len(garbage) > 0 {
		return t.store.Delete(ctx, garbage)
	}
	return err
}

// trimPlans removes all but the newest plans. Those stay so that a finalizer
// which slept a short while finds its plan there, and writes nothing.
func (t *term) trimPlans(ctx context.Context) error {
	plans, err := t.keys(ctx, commit.PlanPrefix(t.p.ID))
	if len(plans) <= plansKept {
		return err
	}
	slices.Sort(plans)
	return t.store.Delete(ctx, plans[:len(plans)-plansKept])
}

// finish follows the last commit: it empties the temp folder, marks the target
// and reports that the stage is done.
func (t *term) finish(ctx context.Context) error {
	if change := t.gatherer.Takeover; change != nil {
		if _, err := t.dropVoid(ctx, change); err != nil {
			return err
		}
	}
	temps, err := t.keys(ctx, commit.TempDir)
	if err != nil {
		return fmt.Errorf("listing the temp folder: %w", err)
	}
	// What was listed before this check cannot be a later pipeline's.
	if err := t.checkOwner(ctx); err != nil {
		return err
	}
	err = t.store.Delete(ctx, temps)
	if err == nil {
		err = errors.Join(t.store.Sweep(ctx, t.config.TempPrefix()), t.trimPlans(ctx))
	}
	if err != nil {
		return fmt.Errorf("every file is committed, but cleaning up failed: %w", err)
	}
	if err := t.trim(ctx); err != nil {
		return err
	}
	if err := t.checkOwner(ctx); err != nil {
		return err
	}
	if err := t.mark(ctx, ""); err != nil {
		return err
	}
	done := t.progress()
	// An external pipeline may have ended below a bundle that was reported.
	done.Done, done.Bundles = true, max(done.Bundles, t.mostBundles)
	return t.report(ctx, done)
}

// dropVoid removes the objects of the bundles before a takeover that no commit names or
// needs, and returns how many of them it has moved to commit.UnclaimedDir.
func (t *term) dropVoid(ctx context.Context, change *commit.Takeover) (unclaimed int, err error) {
	sizes := map[string]int64{}
	var temps, void []string
	for _, folder := range []string{commit.TempDir, commit.DeadLetterDir} {
		for info, err := range t.store.List(ctx, folder) {
			if err != nil {
				return 0, fmt.Errorf("looking for what no commit names: %w", err)
			}
			if sizes[info.Key] = info.Size; folder == commit.TempDir {
				temps = append(temps, info.Key)
			} else if change.Voids(info.Key) {
				void = append(void, info.Key)
			}
		}
	}
	void = append(void, t.gatherer.Garbage(temps)...)
	kept := slices.DeleteFunc(slices.Clone(void), func(key string) bool { return !change.Salvages(key) })
	err = each(ctx, len(kept), func(ctx context.Context, i int) error {
		from := []objstore.Info{{Key: kept[i], Size: sizes[kept[i]]}}
		err := t.store.Copy(ctx, []objstore.Copy{{To: commit.UnclaimedDir + path.Base(kept[i]), From: from}})
		if errors.Is(err, objstore.ErrNotFound) {
			return nil // the old pipeline has swept it
		}
		return err
	})
	if err == nil {
		err = t.store.Delete(ctx, void)
	}
	if err != nil {
		return 0, fmt.Errorf("removing what no commit names: %w", err)
	}
	return len(kept), nil
}
