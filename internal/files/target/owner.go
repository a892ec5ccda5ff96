package target

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/versioned"
	"github.com/millrace/millrace/objstore"
)

// ownerVersion is the version of the owner file's format.
const ownerVersion = 1

// Owner is the pipeline that writes to a target.
type Owner struct {
	Pipeline string `json:"pipeline"`
	ID       string `json:"pipeline_id"`
	// Spec and Inputs are opaque fingerprints, by which `run` knows the same command again.
	Spec   string `json:"spec,omitempty"`
	Inputs string `json:"inputs,omitempty"`
	// State is a copy of the pipeline's state from when it took the target. The first release wrote none.
	State json.RawMessage `json:"state,omitempty"`
	// Since is the first commit after the takeover that made it the owner, if one did.
	Since int64 `json:"since,omitempty"`
	// Clearing says that Clear has begun: the files are no longer whole, and only
	// another Clear can go on.
	Clearing bool `json:"clearing,omitempty"`
}

type ownerFile struct {
	V int `json:"v"`
	Owner
}

func (o Owner) encode() []byte {
	data, _ := json.Marshal(ownerFile{ownerVersion, o}) // State is JSON, and the rest cannot fail
	return append(data, '\n')
}

// ReadOwner returns a target's owner, objstore.ErrNotFound if it has none, or a
// *commit.FormatError if the file is damaged or newer.
func ReadOwner(ctx context.Context, store objstore.Store) (Owner, error) {
	data, err := objstore.ReadAll(ctx, store, commit.OwnerKey)
	if err != nil {
		return Owner{}, err
	}
	var file ownerFile
	err = versioned.Unmarshal(data, &file, &file.V, ownerVersion)
	if err == nil && file.ID == "" && !file.Clearing {
		err = errors.New("it lacks its pipeline")
	}
	if err != nil {
		return Owner{}, fmt.Errorf("%s: %w", commit.OwnerKey, &commit.FormatError{What: "owner file", Err: err})
	}
	return file.Owner, nil
}

// OwnedError says that a target holds the output of another pipeline.
type OwnedError struct{ Owner Owner }

func (e *OwnedError) Error() string {
	if e.Owner.Clearing {
		return "the target was being cleared, and that was interrupted; finish it with --overwrite"
	}
	return fmt.Sprintf("the target holds the output of another pipeline (%s, ID %s)",
		e.Owner.Pipeline, e.Owner.ID)
}

// Claim makes owner the target's owner, or returns an *OwnedError. Claiming again
// with the same ID succeeds and changes nothing.
func Claim(ctx context.Context, store objstore.Store, owner Owner) error {
	found, err := ReadOwner(ctx, store)
	if errors.Is(err, objstore.ErrNotFound) {
		if err := checkOrphans(ctx, store, owner); err != nil {
			return err
		}
		taken := store.Create(ctx, commit.OwnerKey, owner.encode())
		if !errors.Is(taken, objstore.ErrExists) {
			return taken
		}
		if found, err = ReadOwner(ctx, store); errors.Is(err, objstore.ErrNotFound) {
			return taken
		}
	}
	if err == nil && (found.ID != owner.ID || found.Clearing) {
		return &OwnedError{found}
	}
	return err
}

// checkOrphans refuses a target that has lost its owner file but not its manifests.
func checkOrphans(ctx context.Context, store objstore.Store, owner Owner) error {
	for info, err := range store.List(ctx, commit.ManifestDir) {
		if err != nil {
			return err
		}
		m, err := readManifest(ctx, store, info.Key)
		if err == nil && m.PipelineID != owner.ID {
			return &OwnedError{Owner{Pipeline: m.Pipeline, ID: m.PipelineID}}
		}
		return err
	}
	return nil
}

// PutOwner replaces the owner file. It fences nobody: the plans decide who owns a target that has any.
func PutOwner(ctx context.Context, store objstore.Store, owner Owner) error {
	data := owner.encode()
	return store.Put(ctx, commit.OwnerKey, bytes.NewReader(data), int64(len(data)))
}

// Finished reports whether a pipeline has made its last commit here and marked the
// target. The marker alone would not do: other programs write one too.
func Finished(ctx context.Context, store objstore.Store) (bool, error) {
	if marked, err := isMarked(ctx, store); !marked {
		return false, err
	}
	keys, err := listKeys(ctx, store, commit.ManifestDir)
	if err != nil || len(keys) == 0 {
		return false, err
	}
	m, err := readManifest(ctx, store, keys[len(keys)-1])
	if err != nil {
		return false, err
	}
	return m.Last, nil
}

func isMarked(ctx context.Context, store objstore.Store) (bool, error) {
	_, err := store.Stat(ctx, commit.Success)
	if errors.Is(err, objstore.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}
