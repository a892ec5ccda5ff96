package target

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/versioned"
	"github.com/millrace/millrace/objstore"
)

// checkedManifests is how many of the newest manifests CheckHistory reads. No
// older one bears on a takeover, and Verify reads them all.
const checkedManifests = 1000

// Head is where a target's history ends.
type Head struct {
	// Owner is zero if the file is gone.
	Owner Owner
	// Pipeline and ID are those of the last round, or else the owner's.
	Pipeline, ID string
	// Next is the first commit that no round has claimed.
	Next int64
	// Plan is the last round's, if that still stands, and PlanKey where.
	Plan    *commit.Plan
	PlanKey string
	// Ended says that the last round is its pipeline's last.
	Ended bool
}

// ReadHead finds the last round that was claimed, or returns ErrNoOutput. What
// is damaged is an error that names it.
func ReadHead(ctx context.Context, store objstore.Store) (*Head, error) {
	owner, err := ReadOwner(ctx, store)
	if err != nil && !errors.Is(err, objstore.ErrNotFound) {
		return nil, err
	}
	for seen := "none yet"; ; {
		h := &Head{Owner: owner, Pipeline: owner.Pipeline, ID: owner.ID}
		keys, err := listKeys(ctx, store, commit.PlanDir)
		if err != nil {
			return nil, err
		}
		var newest string
		if len(keys) > 0 {
			newest = slices.MaxFunc(keys, func(a, b string) int { return strings.Compare(path.Base(a), path.Base(b)) })
		}
		if newest == seen {
			return h, h.readLastManifest(ctx, store)
		}
		if seen = newest; newest != "" {
			if h.Plan, err = readPlan(ctx, store, newest); errors.Is(err, objstore.ErrNotFound) {
				continue
			} else if err != nil {
				return nil, err
			}
			h.PlanKey = newest
			h.endsWith(h.Plan.Last().Header)
		}
		// If the next commit stands, either a finalizer is at work or its plan has been lost.
		if _, err := store.Stat(ctx, commit.ManifestKey(h.Next)); errors.Is(err, objstore.ErrNotFound) && h.Plan != nil {
			return h, nil
		} else if err != nil && !errors.Is(err, objstore.ErrNotFound) {
			return nil, err
		}
	}
}

func (h *Head) endsWith(last commit.Header) {
	h.Pipeline, h.ID, h.Next, h.Ended = last.Pipeline, last.PipelineID, last.Commit+1, last.Last
}

func (h *Head) readLastManifest(ctx context.Context, store objstore.Store) error {
	keys, err := listKeys(ctx, store, commit.ManifestDir)
	if err == nil && len(keys) > 0 {
		var m *commit.Manifest
		if m, err = readManifest(ctx, store, keys[len(keys)-1]); err == nil {
			h.endsWith(m.Header)
		}
	}
	if err == nil && h.ID == "" && !h.Owner.Clearing {
		return ErrNoOutput
	}
	return err
}

// Handover returns the last round's, or nil.
func (h *Head) Handover() *commit.Handover {
	if h.Plan == nil {
		return nil
	}
	return h.Plan.Handover
}

// States returns the copies of the last pipeline's state. Of two with
// the same revision, the earlier in the list is the newer.
func (h *Head) States(ctx context.Context, store objstore.Store) ([]Copy, error) {
	var copies []Copy
	if handover := h.Handover(); handover != nil {
		copies = append(copies, Copy{h.PlanKey, handover.State})
	}
	keys, err := listKeys(ctx, store, path.Dir(commit.StateKey(h.ID, 0))+"/")
	if err == nil && len(keys) > 0 {
		noted := Copy{Key: keys[len(keys)-1]}
		noted.State, err = objstore.ReadAll(ctx, store, noted.Key)
		copies = append(copies, noted)
	}
	if h.Owner.ID == h.ID && h.Owner.State != nil {
		copies = append(copies, Copy{commit.OwnerKey, h.Owner.State})
	}
	return copies, err
}

// Copy is a pipeline's state as a target has it, and where.
type Copy struct {
	Key   string
	State json.RawMessage
}

// CheckHistory returns the first thing that is wrong with the manifests before the
// last round, or "": one that is missing, or among the newest is damaged or does not fit.
func (h *Head) CheckHistory(ctx context.Context, store objstore.Store) (problem string, err error) {
	finished := h.Next
	if h.Plan != nil {
		finished = h.Plan.Commits[0].Commit
	}
	keys, err := listKeys(ctx, store, commit.ManifestDir)
	if err != nil {
		return "", err
	}
	var wanted []string
	for number := range finished {
		key := commit.ManifestKey(number)
		if _, found := slices.BinarySearch(keys, key); !found {
			return key + " is missing", nil
		} else if number >= finished-checkedManifests {
			wanted = append(wanted, key)
		}
	}
	var coverage commit.Coverage
	first := true
	for m, err := range readAll(ctx, store, wanted, readManifest) {
		if _, damaged := errors.AsType[*commit.FormatError](err); damaged && !versioned.IsNewer(err) {
			return err.Error(), nil
		} else if err != nil {
			return "", err
		}
		if problems := coverage.Add(m); len(problems) > 0 && !first {
			return commit.ManifestKey(m.Commit) + ": " + problems[0], nil
		}
		first = false
	}
	return "", nil
}
