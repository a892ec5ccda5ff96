package target

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/objstore"
)

// Output is what Millrace has written in a target, and Clear would delete.
type Output struct {
	// Files and Records count the data files that have a manifest, less those that --retain has
	// removed. For a table they count Millrace's in the current snapshot.
	Files, Records int64
	// Where and Table are there if a table would be dropped.
	Where *table.Where
	Table *table.Holdings
	// Spared are planned names that hold something else than the planned file.
	Spared []string

	markers, files []string
}

// ReadOutput reads the manifests and plans. A manifest makes a file Millrace's.
// A plan only intends one, so what stands under a name that no manifest lists
// is held against the plan's temp objects, which joins puts together.
func ReadOutput(ctx context.Context, store objstore.Store, joins *format.Format) (*Output, error) {
	o := &Output{}
	err := o.addCommitted(ctx, store)
	if err == nil {
		err = o.addPlanned(ctx, store, joins)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell which files Millrace wrote, so none is deleted; choose another --to: %w", err)
	}
	if err := o.addTable(ctx, store); err != nil {
		return nil, fmt.Errorf("cannot tell what the table holds, so nothing is deleted: %w", err)
	}
	return o, nil
}

func (o *Output) addTable(ctx context.Context, store objstore.Store) error {
	t, err := FindTable(ctx, store)
	if t == nil || err != nil {
		return err
	}
	if o.Table, err = t.Holdings(ctx); o.Table == nil {
		return err
	}
	if o.Where = new(t.Where()); o.Table.Unknown == nil && o.Table.Files+o.Table.Foreign > 0 {
		o.Files, o.Records = o.Table.Files, o.Table.Records
	}
	return nil
}

func (o *Output) addCommitted(ctx context.Context, store objstore.Store) (err error) {
	removed, err := readRemovals(ctx, store)
	if err != nil {
		return err
	}
	folders := make(map[string]bool)
	for m, err := range Manifests(ctx, store) {
		if err != nil {
			return err
		}
		folders[commit.Success] = true
		for _, file := range m.Files {
			if o.files = append(o.files, file.Name); !removed.cover(m.Commit, windowEnd(m)) {
				o.Files, o.Records = o.Files+1, o.Records+file.Records
			}
			if m.Window == commit.GlobalWindow {
				continue // only a windowed write marks its folders
			}
			for folder := path.Clean(file.Destination); folder != "." && folder != "/"; folder = path.Dir(folder) {
				folders[commit.SuccessKey(folder)] = true
			}
		}
	}
	rewrites, err := table.ReadRewrites(ctx, store)
	if err != nil {
		return err
	}
	o.files = slices.AppendSeq(o.files, maps.Keys(rewrites.Made))
	slices.Sort(o.files)
	o.markers, err = ownMarkers(ctx, store, slices.Sorted(maps.Keys(folders)))
	return err
}

func (o *Output) addPlanned(ctx context.Context, store objstore.Store, joins *format.Format) error {
	var unlisted []commit.PlannedFile
	for plan, err := range plans(ctx, store) {
		if err != nil {
			return err
		}
		for _, c := range plan.Commits {
			unlisted = append(unlisted, slices.DeleteFunc(c.Files, func(f commit.PlannedFile) bool { return o.has(f.Name) })...)
		}
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(comparedAtOnce)
	for _, f := range unlisted {
		group.Go(func() error {
			stands, ours, err := compare(ctx, store, f, joins)
			mu.Lock()
			defer mu.Unlock()
			if ours {
				o.files = append(o.files, f.Name)
			} else if stands {
				o.Spared = append(o.Spared, f.Name)
			}
			return err
		})
	}
	err := group.Wait()
	slices.Sort(o.files)
	slices.Sort(o.Spared)
	return err
}

// comparedAtOnce is small, since a comparison may hold a join's buffers.
const comparedAtOnce = 4

func (o *Output) has(name string) bool {
	_, found := slices.BinarySearch(o.files, name)
	return found
}

// compare says whether anything stands under a planned name, and whether it is the planned file.
func compare(ctx context.Context, store objstore.Store, f commit.PlannedFile, joins *format.Format) (stands, ours bool, err error) {
	object, err := store.Open(ctx, f.Name)
	if errors.Is(err, objstore.ErrNotFound) {
		return false, false, nil
	} else if err != nil {
		return false, false, err
	}
	defer object.Close()
	found, joined := sha256.New(), sha256.New()
	if _, err := io.Copy(found, object); err != nil {
		return true, false, err
	}
	if len(f.From) == 1 {
		return true, strings.EqualFold(hex.EncodeToString(found.Sum(nil)), f.From[0].SHA256), nil
	}
	// Parts that are gone, or cannot be joined, prove nothing: the file stays.
	proven := joins.Join(joined, parts(ctx, store, f.From)) == nil
	return true, proven && bytes.Equal(found.Sum(nil), joined.Sum(nil)), ctx.Err()
}

func parts(ctx context.Context, store objstore.Store, files []commit.File) iter.Seq2[format.Part, error] {
	return func(yield func(format.Part, error) bool) {
		for _, f := range files {
			object, err := store.Open(ctx, f.Temp)
			if err != nil {
				yield(format.Part{}, err)
				return
			}
			more := yield(format.Part{ReaderAt: object, Size: f.Size}, nil)
			if _ = object.Close(); !more {
				return
			}
		}
	}
}

// ownMarkers keeps the markers that stand and are empty, as Millrace's are.
func ownMarkers(ctx context.Context, store objstore.Store, keys []string) ([]string, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(manifestsAtOnce)
	for i, key := range keys {
		group.Go(func() error {
			info, err := store.Stat(ctx, key)
			if errors.Is(err, objstore.ErrNotFound) || err == nil && info.Size > 0 {
				keys[i], err = "", nil
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" }), err
}

// Holds returns one of the local files that is part of the target's output, or "".
func (t *Target) Holds(output *Output, paths []string) (string, error) {
	if t.Location.Bucket != "" || len(paths) == 0 {
		return "", nil
	}
	root, err := filepath.EvalSymlinks(t.Location.Path)
	if err != nil {
		return "", err
	}
	for _, given := range paths {
		full, err := filepath.Abs(given)
		if err == nil {
			full, err = filepath.EvalSymlinks(full)
		}
		if err != nil {
			return "", err
		}
		key, inside := strings.CutPrefix(filepath.ToSlash(full), strings.TrimSuffix(filepath.ToSlash(root), "/")+"/")
		if inside && (output.has(key) || strings.HasPrefix(key, commit.Dir)) {
			return given, nil
		}
	}
	return "", nil
}
