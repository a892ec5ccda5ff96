package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/objstore"
)

// commit carries out a round, or what a predecessor left of it.
func (t *term) commit(ctx context.Context, round *commit.Round) error {
	start := time.Now()
	if err := t.checkOwner(ctx); err != nil {
		return err
	}
	var manifests []*commit.Manifest
	if round.Commits() > 0 {
		plan, resumed, err := t.plan(ctx, round)
		if err != nil {
			return err
		}
		if manifests, err = t.carryOut(ctx, plan, resumed); err != nil {
			if manifests, err = t.unlessFinished(ctx, plan, err); err != nil {
				return err
			}
		}
		if err := t.announce(ctx, manifests); err != nil {
			return err
		}
	}
	if err := each(ctx, len(round.Folders), func(ctx context.Context, i int) error { return t.mark(ctx, round.Folders[i]) }); err != nil {
		return err
	}
	for _, m := range manifests {
		t.committed.Add(m)
		t.commits++
	}
	if err := t.checkpoint(ctx); err != nil {
		return err
	}
	for _, m := range manifests {
		zerolog.Ctx(ctx).Debug().Int64("commit", m.Commit).Str("window", m.Window).Int("pane", m.Pane).
			Int("files", len(m.Files)).Int64("records", m.Records()).Msg("committed")
	}
	t.upkeep.committed(t.commits)
	t.metrics.committed(t.p.Spec.Name, manifests, time.Since(start))
	t.leaveForLater(ctx, errors.Join(t.store.Delete(ctx, round.Temps()), t.trimPlans(ctx)))
	return nil
}

// plan returns the round's stored plan, and whether a predecessor stored it.
func (t *term) plan(ctx context.Context, round *commit.Round) (_ *commit.Plan, resumed bool, err error) {
	if t.begun() > round.First {
		if plan, err := t.readPlan(ctx, round); !errors.Is(err, objstore.ErrNotFound) {
			return plan, true, err
		}
	}
	plan, err := round.Plan()
	if errors.Is(err, commit.ErrTooMany) {
		return nil, false, control.Haltf(control.TooManyFiles, "%v", err)
	} else if err != nil {
		return nil, false, control.Haltf(control.FilesUnfit, "%v", err)
	}
	if err := t.checkPlan(ctx, round, plan); err != nil {
		return nil, false, err
	}
	if err := t.addHandover(ctx, round, plan); err != nil {
		return nil, false, err
	}
	if err := t.begin(ctx, round); err != nil {
		return nil, false, err
	}
	err = t.store.Create(ctx, commit.PlanKey(t.p.ID, round.First), plan.Encode())
	if resumed = errors.Is(err, objstore.ErrExists); resumed {
		plan, err = t.readPlan(ctx, round)
	} else if err == nil {
		err = t.checkClaim(ctx, round.First)
	}
	if err == nil {
		// Nothing moves unless the plan stood before any successor looked for it.
		err = t.checkFence(ctx)
	}
	if err != nil {
		// After a long sleep this may have brought back a plan that was trimmed.
		parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingTime)
		defer cancel()
		t.leaveForLater(ctx, t.trimPlans(parting))
		return nil, false, fmt.Errorf("storing the plan of commit %d: %w", round.First, err)
	}
	return plan, resumed, nil
}

func (t *term) readPlan(ctx context.Context, round *commit.Round) (*commit.Plan, error) {
	key := commit.PlanKey(t.p.ID, round.First)
	data, err := objstore.ReadAll(ctx, t.store, key)
	if err != nil {
		return nil, err
	}
	plan, err := commit.DecodePlan(data)
	if err != nil {
		return nil, unreadable(control.TargetDamaged, key, err)
	}
	if last := plan.Last(); last.Takeover != nil {
		return nil, t.takenOver(last.Pipeline, last.PipelineID)
	}
	if plan.Digest != round.Digest() {
		return nil, control.Lostf("NATS has lost writes that the target has kept: %s names other temp objects than the results do", key)
	}
	return plan, nil
}

// carryOut makes the plan's files and then its manifests. The target itself is
// the record of progress: after a crash, whatever stands there is left alone.
func (t *term) carryOut(ctx context.Context, plan *commit.Plan, resumed bool) ([]*commit.Manifest, error) {
	manifests := make([]*commit.Manifest, len(plan.Commits))
	if resumed {
		if err := t.findManifests(ctx, plan, manifests); err != nil {
			return nil, err
		}
	}
	var unfinished []int
	var commits []commit.PlannedCommit
	for i, m := range manifests {
		if m == nil {
			unfinished, commits = append(unfinished, i), append(commits, plan.Commits[i])
		}
	}
	entries, err := t.rename(ctx, commits, resumed)
	if err != nil {
		return nil, haltIfFinal(control.PlanStuck, err)
	}
	made := make([]*commit.Manifest, len(commits))
	for n, i := range unfinished {
		made[n] = commits[n].Manifest(entries[n])
		manifests[i] = made[n]
	}
	if err := t.storeManifests(ctx, made); err != nil {
		return nil, err
	}
	return manifests, t.addToTable(ctx, manifests)
}

// unlessFinished returns cause, unless that is the loss of a temp object that a takeover
// deleted on finishing the round. The takeover may yet refuse, and so this pipeline goes on.
func (t *term) unlessFinished(ctx context.Context, plan *commit.Plan, cause error) ([]*commit.Manifest, error) {
	if halt := control.HaltOf(cause); halt == nil || halt.Kind != control.PlanStuck {
		return nil, cause
	}
	if made, err := t.exists(ctx, commit.ManifestKey(plan.Last().Commit)); err != nil || !made {
		return nil, cmp.Or(err, cause)
	}
	return t.carryOut(ctx, plan, true)
}

// storeManifests goes in order, so that a reader sees no gap. Only a round of
// very many windows goes in parallel, and even there the last comes last.
func (t *term) storeManifests(ctx context.Context, manifests []*commit.Manifest) error {
	store := func(ctx context.Context, i int) error {
		if err := t.store.Create(ctx, commit.ManifestKey(manifests[i].Commit), manifests[i].Encode()); err != nil {
			return haltIfFinal(control.PlanStuck, fmt.Errorf("storing a manifest: %w", err))
		}
		return nil
	}
	next := 0
	if len(manifests) > requestsAtOnce {
		next = len(manifests) - 1
		if err := each(ctx, next, store); err != nil {
			return err
		}
	}
	for ; next < len(manifests); next++ {
		if err := store(ctx, next); err != nil {
			return err
		}
	}
	return nil
}

// findManifests fills in the manifests that a predecessor stored.
func (t *term) findManifests(ctx context.Context, plan *commit.Plan, manifests []*commit.Manifest) error {
	return each(ctx, len(manifests), func(ctx context.Context, i int) error {
		planned := &plan.Commits[i]
		m, err := t.readManifest(ctx, planned.PipelineID, planned.Commit)
		if errors.Is(err, objstore.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		if !slices.EqualFunc(m.Files, planned.Files, func(e commit.Entry, f commit.PlannedFile) bool {
			return e.Name == f.Name && e.Records == f.Entry().Records
		}) {
			return control.Haltf(control.TargetDamaged, "%s lists other files than its plan", commit.ManifestKey(m.Commit))
		}
		manifests[i] = m
		return nil
	})
}

// mark gives a folder its _SUCCESS. One that stands there already is left alone,
// whoever wrote it.
func (t *term) mark(ctx context.Context, folder string) error {
	key := commit.SuccessKey(folder)
	if found, err := t.exists(ctx, key); found || err != nil {
		return err
	}
	if err := t.store.Create(ctx, key, nil); err != nil && !errors.Is(err, objstore.ErrExists) {
		return fmt.Errorf("marking a finished folder: %w", err)
	}
	return nil
}
