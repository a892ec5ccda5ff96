package target

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/versioned"
	"github.com/millrace/millrace/objstore"
)

const (
	removalDir     = commit.Dir + "removals/"
	removalVersion = 1
)

// removal says, before they are deleted, that plain files go on purpose: those of
// every commit below Commits whose window ended before a time.
type removal struct {
	V       int       `json:"v"`
	Commits int64     `json:"commits"`
	Before  time.Time `json:"before"`
	// Done is the commit below which earlier removals have deleted everything.
	Done int64 `json:"done"`
}

func (r removal) key() string {
	return fmt.Sprintf("%s%010d-%d-%d", removalDir, r.Commits, r.Before.Unix(), r.Done)
}

// windowEnd is zero for a commit with no window, and for one whose year has not four digits.
func windowEnd(m *commit.Manifest) time.Time {
	end, _ := time.Parse(time.RFC3339, m.WindowEnd)
	return end
}

type removals []removal

func (all removals) cover(number int64, end time.Time) bool {
	return !end.IsZero() && slices.ContainsFunc(all, func(r removal) bool { return number < r.Commits && end.Before(r.Before) })
}

func readRemovals(ctx context.Context, store objstore.Store) (all removals, err error) {
	for r, err := range readEach(ctx, store, removalDir, func(ctx context.Context, store objstore.Store, key string) (r removal, err error) {
		data, err := objstore.ReadAll(ctx, store, key)
		if err == nil {
			if err = versioned.Unmarshal(data, &r, &r.V, removalVersion); err != nil {
				err = fmt.Errorf("%s: %w", key, err)
			}
		}
		return r, err
	}) {
		if errors.Is(err, objstore.ErrNotFound) {
			return readRemovals(ctx, store) // a later one has taken its place
		} else if err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, nil
}

// Reaper removes the plain files whose windows are long over. It is not safe for concurrent use.
type Reaper struct {
	store objstore.Store
	// Fence fails once the Reaper's owner has been replaced.
	fence func(context.Context) error

	loaded   bool
	recorded removals
	read     int64               // the commits that have been looked at
	standing map[int64]time.Time // those of them that may have files, with their windows' ends
}

// NewReaper returns a Reaper that asks fence before it changes anything.
func NewReaper(store objstore.Store, fence func(context.Context) error) *Reaper {
	return &Reaper{store: store, fence: fence, standing: map[int64]time.Time{}}
}

// Reap removes the files of those of so many finished commits whose windows ended before a time.
func (r *Reaper) Reap(ctx context.Context, commits int64, before time.Time) (err error) {
	if !r.loaded {
		if r.recorded, err = readRemovals(ctx, r.store); err != nil {
			return err
		}
		for _, earlier := range r.recorded {
			r.read = max(r.read, earlier.Done)
		}
		r.loaded = true
	}
	if err := r.catchUp(ctx, commits); err != nil {
		return err
	}
	next := removal{V: removalVersion, Commits: r.read, Before: before.UTC().Truncate(time.Second), Done: r.read}
	var due []int64
	for number, end := range r.standing {
		if next.Done = min(next.Done, number); (removals{next}).cover(number, end) || r.recorded.cover(number, end) {
			due = append(due, number)
		}
	}
	if len(due) == 0 {
		return nil
	}
	if err := r.record(ctx, next); err != nil {
		return err
	}
	slices.Sort(due)
	for some := range slices.Chunk(due, manifestsAtOnce) {
		if err := r.remove(ctx, some); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reaper) manifests(ctx context.Context, numbers []int64) ([]*commit.Manifest, error) {
	manifests := make([]*commit.Manifest, len(numbers))
	var reading errgroup.Group
	for i, number := range numbers {
		reading.Go(func() (err error) {
			manifests[i], err = readManifest(ctx, r.store, commit.ManifestKey(number))
			return err
		})
	}
	return manifests, reading.Wait()
}

func (r *Reaper) catchUp(ctx context.Context, commits int64) error {
	for r.read < commits {
		var numbers []int64
		for n := r.read; n < min(commits, r.read+manifestsAtOnce); n++ {
			numbers = append(numbers, n)
		}
		manifests, err := r.manifests(ctx, numbers)
		if err != nil {
			return err
		}
		for _, m := range manifests {
			if end := windowEnd(m); !end.IsZero() && len(m.Files) > 0 {
				r.standing[m.Commit] = end
			}
		}
		r.read += int64(len(numbers))
	}
	return nil
}

// record stores a removal, and deletes those that it covers.
func (r *Reaper) record(ctx context.Context, next removal) error {
	if err := r.fence(ctx); err != nil {
		return err
	}
	data, err := json.Marshal(next)
	if err == nil {
		err = r.store.Create(ctx, next.key(), data)
	}
	if err != nil {
		return err
	}
	var covered []string
	kept := removals{next}
	for _, earlier := range r.recorded {
		if earlier.Commits > next.Commits || earlier.Before.After(next.Before) || earlier.Done > next.Done {
			kept = append(kept, earlier)
		} else if earlier.key() != next.key() {
			covered = append(covered, earlier.key())
		}
	}
	r.recorded = kept
	return r.store.Delete(ctx, covered)
}

// remove deletes the markers first, so that no reader takes a folder that is losing files for whole.
func (r *Reaper) remove(ctx context.Context, numbers []int64) error {
	manifests, err := r.manifests(ctx, numbers)
	if err != nil {
		return err
	}
	var files []string
	folders := map[string]bool{}
	for _, m := range manifests {
		for _, file := range m.Files {
			files = append(files, file.Name)
			for folder := path.Clean(file.Destination); folder != "." && folder != "/"; folder = path.Dir(folder) {
				folders[commit.SuccessKey(folder)] = true
			}
		}
	}
	markers, err := ownMarkers(ctx, r.store, slices.Collect(maps.Keys(folders)))
	if err == nil {
		err = r.fence(ctx)
	}
	for _, keys := range [][]string{markers, files} {
		if err == nil {
			err = r.store.Delete(ctx, keys)
		}
	}
	if err != nil {
		return err
	}
	for _, number := range numbers {
		delete(r.standing, number)
	}
	return nil
}
