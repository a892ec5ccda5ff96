package dir

import (
	"context"
	"os"
	"path"
	"slices"

	"github.com/millrace/millrace/internal/bulk"
	"github.com/millrace/millrace/objstore/internal/shared"
)

const (
	// manySyncs is from how many files or folders on it pays to sync their file system instead.
	// That also writes out what other programs have left in its cache.
	manySyncs = 64
	// An unfinished file takes a descriptor. A store has at most batchesAtOnce times batchFiles of them.
	batchFiles, batchesAtOnce = 256, 2
)

var _ bulk.Store = (*Store)(nil)

// PutAll is for Millrace's own writer. Where one sync of the file system is as safe
// as one of each file, neighbours that share a folder share that too.
func (s *Store) PutAll(ctx context.Context, puts []bulk.Put) error {
	keys := make([]string, len(puts))
	for i, p := range puts {
		keys[i] = p.Key
	}
	if err := shared.Check(ctx, "put", keys...); err != nil || len(puts) == 0 {
		return err
	}
	return shared.Wrap("put", keys[0], s.change(keys, func(root *os.Root) error {
		var singles []bulk.Put
		for batch := range slices.Chunk(puts, batchFiles) {
			if len(batch) >= manySyncs && !s.options.noHardLinks &&
				!slices.ContainsFunc(batch, func(p bulk.Put) bool { return !sameFolder(p.Key, batch[0].Key) }) {
				var err error
				if batch, err = s.putTogether(ctx, root, batch); err != nil {
					return err
				}
			}
			singles = append(singles, batch...)
		}
		return shared.Each(ctx, len(singles), workers, func(ctx context.Context, i int) error {
			p := singles[i]
			return shared.Wrap("put", p.Key, s.write(root, p.Key, shared.Sized(ctx, p.Body, p.Size), (*staged).replace))
		})
	}))
}

// putTogether writes files of one folder, syncs once, and only then names them. It
// returns those that it has left unread, since they cannot be written that way.
func (s *Store) putTogether(ctx context.Context, root *os.Root, puts []bulk.Put) (left []bulk.Put, err error) {
	if err := s.batches.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.batches.Release(1)
	var files []*staged
	var whole *volume
	defer func() {
		for _, st := range files {
			st.discard()
		}
		if whole.close(); err != nil {
			prune(root, []string{puts[0].Key})
		}
	}()
	err = inFolder(root, puts[0].Key, func() (err error) {
		whole.close()
		whole, err = s.openVolume(root, path.Dir(puts[0].Key))
		return err
	})
	if err != nil || whole == nil {
		return puts, err
	}
	for _, p := range puts {
		file, refused := unnamedIn(whole.folder)
		if refused != nil {
			break // out of descriptors, say; a put of its own reports what lasts
		}
		files = append(files, &staged{root: root, file: file, links: true})
		if err := s.fill(file, shared.Sized(ctx, p.Body, p.Size)); err != nil {
			return nil, shared.Wrap("put", p.Key, err)
		}
	}
	if !s.options.NoSync {
		if err := whole.sync(); err != nil {
			return nil, err
		}
	}
	for i, st := range files {
		// The name may be taken, or the folder pruned.
		if key := puts[i].Key; linkIn(whole.folder, st.file, path.Base(key)) != nil {
			if err := inFolder(root, key, func() error { return st.replace(key) }); err != nil {
				return nil, shared.Wrap("put", key, err)
			}
		}
	}
	return puts[len(files):], nil
}

// syncFolders makes a change of the folders durable. The volume, which may be nil, was opened before the change.
func (s *Store) syncFolders(root *os.Root, whole *volume, folders map[string]bool) error {
	if whole != nil {
		if err := whole.sync(); err != nil {
			return err
		}
		for name := range folders {
			if info, err := root.Stat(name); err == nil && whole.holds(info) {
				delete(folders, name) // any other may be a mount point
			}
		}
	}
	return s.folders.sync(root, folders)
}
