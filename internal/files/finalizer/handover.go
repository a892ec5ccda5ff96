package finalizer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/objstore"
)

// addHandover gives a plan what a takeover needs, at no further request to the store.
func (t *term) addHandover(ctx context.Context, round *commit.Round, plan *commit.Plan) error {
	if t.config.External {
		return nil
	}
	state, err := copyState(ctx, t.p)
	if err == nil {
		plan.Handover = t.gatherer.Handover(round, t.committed, state)
	}
	return err
}

// copyState reads the leader's state, since a writer may have changed the columns only just now.
func copyState(ctx context.Context, p *control.Pipeline) (json.RawMessage, error) {
	state, err := p.Refresh(ctx)
	if err == nil && state.Gone() {
		err = control.ErrNotFound
	}
	if err = cmp.Or(err, p.Check(state)); err != nil {
		return nil, fmt.Errorf("copying the pipeline's state: %w", err)
	}
	return state.Copy()
}

// NoteRevision tells the target of an update, which may be followed by no round
// for a long time. It needs no lease, since any copy of a revision will do.
func NoteRevision(ctx context.Context, p *control.Pipeline, store objstore.Store) error {
	if p.Revision == 1 || p.Spec.External || p.State().Ended() {
		return nil
	}
	key := commit.StateKey(p.ID, p.Revision)
	if _, err := store.Stat(ctx, key); !errors.Is(err, objstore.ErrNotFound) {
		return err
	}
	// A folder that is not the target, as where nothing is mounted, stays as it is.
	if owner, err := target.ReadOwner(ctx, store); err != nil || owner.ID != p.ID || owner.Clearing {
		return err
	}
	state, err := copyState(ctx, p)
	if err != nil {
		return err
	}
	if err := store.Create(ctx, key, state); err != nil && !errors.Is(err, objstore.ErrExists) {
		return fmt.Errorf("noting revision %d in the target: %w", p.Revision, err)
	}
	return nil
}

// checkNotes halts if the target has noted a revision that NATS has lost. A takeover
// would prefer that note to the settings with which the files are written from now on.
func (t *term) checkNotes(ctx context.Context) error {
	own := commit.StateKey(t.p.ID, t.p.Revision)
	keys, err := t.keys(ctx, path.Dir(own)+"/")
	if err != nil || len(keys) == 0 || slices.Max(keys) <= own {
		return err
	}
	data, err := objstore.ReadAll(ctx, t.store, slices.Max(keys))
	if err != nil {
		return err
	}
	if noted, err := control.DecodeCopy(t.p.Spec.Name, data); err == nil && noted.InForce() > t.p.InForce {
		return control.Lostf("NATS has lost writes that the target has kept: %s has revision %d in force", slices.Max(keys), noted.InForce())
	}
	return nil
}

// checkClaim halts if a plan that was just stored is for a commit that stands: only
// the newest plans stay, so one far behind can be created a second time.
func (t *term) checkClaim(ctx context.Context, first int64) error {
	key := commit.ManifestKey(first)
	if made, err := t.exists(ctx, key); err != nil || !made {
		return err
	}
	return control.Lostf("NATS has lost writes that the target has kept, or a restored copy of this pipeline or a takeover has committed in its place: %s exists already", key)
}

// checkTakenOver halts, unless the owner file is the late write of a takeover that came before this pipeline's.
func (t *term) checkTakenOver(ctx context.Context, owner target.Owner) error {
	head, err := target.ReadHead(ctx, t.store)
	if err != nil {
		return unreadable(control.TargetDamaged, t.p.Spec.To, err)
	} else if head.ID != t.p.ID {
		return t.takenOver(owner.Pipeline, owner.ID)
	}
	return t.putOwner(ctx, head.Next)
}

// unlessTakenOver returns err, unless that is a halt on what a takeover has cleaned up.
func (t *term) unlessTakenOver(ctx context.Context, err error) error {
	if _, halts := control.HaltReason(err); halts {
		if head, _ := target.ReadHead(ctx, t.store); head != nil && head.Handover() != nil && head.ID != t.p.ID {
			return t.takenOver(head.Pipeline, head.ID)
		}
	}
	return err
}

func (t *term) putOwner(ctx context.Context, since int64) error {
	state, err := copyState(ctx, t.p)
	if err != nil {
		return err
	}
	owner := target.Owner{Pipeline: t.p.Spec.Name, ID: t.p.ID, Spec: t.p.Spec.Fingerprint(), Inputs: t.p.State().Inputs, State: state, Since: since}
	return target.PutOwner(ctx, t.store, owner)
}

func (t *term) takenOver(name, id string) error {
	return control.Haltf(control.TargetTaken, "%s is no longer this pipeline's: pipeline %s (ID %s) has taken it over, and this one commits nothing more",
		t.p.Spec.To, name, id)
}
