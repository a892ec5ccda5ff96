package finalizer

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/versioned"
	"github.com/millrace/millrace/objstore"
)

// recover claims the log, loads the checkpoint, and checks that NATS and the
// target tell the same history.
func (t *term) recover(ctx context.Context) error {
	if _, err := t.log.Claim(ctx, t.process); err != nil {
		return fmt.Errorf("claiming the checkpoint log: %w", err)
	}
	if err := t.p.Confirm(ctx); err != nil {
		return err
	}
	return t.load(ctx)
}

func (t *term) load(ctx context.Context) error {
	t.gatherer = commit.NewGatherer(t.config)
	err := t.log.Replay(ctx, func(e streams.Entry) (err error) {
		if !e.Snapshot {
			return nil
		}
		t.read, t.saved = e.Position.Seq, len(e.Data)
		if t.gatherer, t.committed, err = commit.Restore(t.config, e.Data); err != nil {
			return unreadable(control.WritesLost, fmt.Sprintf("%s, sequence %d", e.Subject, e.Seq), err)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("reading the checkpoint: %w", err)
	}
	t.commits = t.gatherer.Status().Commits
	if err := t.checkOwner(ctx); err != nil {
		return err
	}
	if err := t.checkNATS(ctx); err != nil {
		return err
	}
	if err := t.checkLastManifest(ctx); err != nil {
		return err
	}
	return NoteRevision(ctx, t.p, t.store)
}

// begun is the number of commits that may have left a trace in the target.
func (t *term) begun() int64 { return int64(t.log.Position().Index) }

// begin records that the round is about to touch the target.
func (t *term) begin(ctx context.Context, round *commit.Round) error {
	position := streams.Position{Seq: t.read, Index: int(round.First) + round.Commits()}
	if err := t.log.Append(ctx, position, nil); err != nil {
		return fmt.Errorf("beginning commit %d: %w", round.First, err)
	}
	return nil
}

// checkpoint saves the gatherer, and trims what no recovery will read again.
func (t *term) checkpoint(ctx context.Context) error {
	data := t.gatherer.Checkpoint(t.committed)
	if err := t.log.Snapshot(ctx, streams.Position{Seq: t.read, Index: int(t.begun())}, data); err != nil {
		return fmt.Errorf("saving the checkpoint: %w", err)
	}
	t.unsaved, t.saved = 0, len(data)
	return t.trim(ctx)
}

func (t *term) trim(ctx context.Context) error {
	if t.read > 0 {
		if err := t.p.Results().Purge(ctx, "", t.read+1); err != nil {
			return fmt.Errorf("trimming the results: %w", err)
		}
	}
	cuts, below := t.p.Cuts(), t.gatherer.Status().CutSeq
	if below <= 1 {
		return nil
	}
	// The last cut is the writers' fence, and stays whatever a FileResult says.
	last, err := cuts.Last(ctx, cuts.Subject())
	if err == nil && last != nil {
		err = cuts.Purge(ctx, cuts.Subject(), min(below, last.Seq))
	}
	if err != nil {
		return fmt.Errorf("trimming the cuts: %w", err)
	}
	return nil
}

// checkOwner halts unless the target is still this pipeline's.
func (t *term) checkOwner(ctx context.Context) error {
	switch owner, err := target.ReadOwner(ctx, t.store); {
	case errors.Is(err, objstore.ErrNotFound):
		return control.Haltf(control.TargetGone, "%s has no %s: the target was removed or replaced", t.p.Spec.To, commit.OwnerKey)
	case err != nil:
		return unreadable(control.TargetDamaged, t.p.Spec.To, err)
	case owner.ID != t.p.ID && owner.Since > 0:
		return t.checkTakenOver(ctx, owner)
	case owner.ID != t.p.ID || owner.Clearing:
		return control.Haltf(control.TargetTaken, "%s is no longer this pipeline's: %v", t.p.Spec.To, &target.OwnedError{Owner: owner})
	}
	return nil
}

// checkNATS halts if NATS has gone back in time. Its new history would reuse
// commit numbers and names for other records.
func (t *term) checkNATS(ctx context.Context) error {
	info, err := t.lookBack(ctx)
	if err != nil {
		return err
	}
	if read := t.log.Position().Seq; info.State.LastSeq < read {
		return control.Lostf("NATS has lost writes: the results end at sequence %d, but %d was read before", info.State.LastSeq, read)
	}
	for _, key := range []string{commit.PlanKey(t.p.ID, t.begun()), commit.ManifestKey(t.begun())} {
		if found, err := t.exists(ctx, key); err != nil {
			return err
		} else if found {
			return control.Lostf("NATS has lost writes that the target has kept: %s exists, but the checkpoint knows of only %d commits", key, t.begun())
		}
	}
	return t.checkNotes(ctx)
}

// checkLastManifest halts if the target has gone back in time.
func (t *term) checkLastManifest(ctx context.Context) error {
	if t.commits == 0 {
		return nil
	}
	_, err := t.readManifest(ctx, t.p.ID, t.commits-1)
	if errors.Is(err, objstore.ErrNotFound) {
		return control.Haltf(control.TargetDamaged, "%s is missing, though that commit was made", commit.ManifestKey(t.commits-1))
	}
	return err
}

func (t *term) readManifest(ctx context.Context, pipelineID string, number int64) (*commit.Manifest, error) {
	key := commit.ManifestKey(number)
	data, err := objstore.ReadAll(ctx, t.store, key)
	if err != nil {
		return nil, err
	}
	m, err := commit.DecodeManifest(data)
	if err != nil {
		return nil, unreadable(control.TargetDamaged, key, err)
	}
	if m.PipelineID != pipelineID || m.Commit != number {
		return nil, control.Haltf(control.TargetDamaged, "%s is the manifest of commit %d of pipeline %s (ID %s)", key, m.Commit, m.Pipeline, m.PipelineID)
	}
	return m, nil
}

// unreadable turns a *commit.FormatError into a halt that says where it is.
func unreadable(damaged control.HaltKind, where string, err error) error {
	switch _, ok := errors.AsType[*commit.FormatError](err); {
	case !ok:
		return err
	case versioned.IsNewer(err):
		return control.Haltf(control.NewerBuild, "%s: %v", where, err)
	default:
		return control.Haltf(damaged, "%s: %v", where, err)
	}
}
