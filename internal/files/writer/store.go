package writer

import (
	"context"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/internal/bulk"
	"github.com/millrace/millrace/internal/files/commit"
)

const (
	// bundleUploads is how many temp objects of one bundle are put at once.
	bundleUploads = 32
	// A store that takes batches gets them once there are manyFiles: a few at a time, so
	// that one is encoded while another is synced.
	manyFiles, batchesAtOnce = 64, 3
	batchFiles, batchBytes   = 256, 4 << 20
)

// storeAll encodes and puts files in parallel, and tells grew how their memory changes.
func (a *attempt) storeAll(ctx context.Context, files []*file, grew func(int64)) error {
	g, running := errgroup.WithContext(ctx)
	most, atOnce := 1, bundleUploads
	if a.store.Batches() && len(files) >= manyFiles {
		most, atOnce = batchFiles, batchesAtOnce
	}
	g.SetLimit(atOnce + 1)
	g.Go(func() error {
		readBack := semaphore.NewWeighted(a.buffer / 4)
		for len(files) > 0 && running.Err() == nil {
			n, size, spilled := 0, int64(0), int64(0)
			for ; n < min(len(files), most) && size+spilled < batchBytes; n++ {
				size, spilled = size+files[n].rows.size, spilled+files[n].spilled
			}
			batch, weight := files[:n], min(spilled, a.buffer/4)
			if err := readBack.Acquire(running, weight); err != nil {
				return err
			}
			if err := a.gather(batch); err != nil {
				return err
			}
			g.Go(func() error {
				defer readBack.Release(weight)
				return a.put(running, batch, grew)
			})
			files = files[n:]
		}
		return nil
	})
	if err := g.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// gather gives files their names, and all their rows.
func (a *attempt) gather(files []*file) error {
	prefix := commit.TempPrefix(a.p.Spec.Name, a.p.ID)
	a.wrote.Store(true)
	for _, f := range files {
		f.Temp = commit.TempName(prefix, a.bundle.Number, a.id, f.index)
		if a.temps = append(a.temps, f.Temp); f.spilled > 0 {
			if err := a.unspill(f); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *attempt) put(ctx context.Context, files []*file, grew func(int64)) error {
	puts := make([]bulk.Put, len(files))
	for i, f := range files {
		before := f.memory()
		if err := a.seal(ctx, f); err != nil {
			return err
		}
		grew(f.memory() - before)
		puts[i] = bulk.Put{Key: f.Temp, Body: io.NewSectionReader(&f.body, 0, f.Size), Size: f.Size}
	}
	// A failed put may still be reading, so only a good one frees the chunks.
	if err := a.store.PutAll(ctx, puts); err != nil {
		return err
	}
	for _, f := range files {
		grew(-f.memory())
		f.body.release()
		f.rows, f.body = buffer{}, buffer{}
	}
	return nil
}

// seal waits for a core, so that many uploads do not mean many compressors.
func (a *attempt) seal(ctx context.Context, f *file) error {
	a.store.Working(1)
	defer a.store.Working(-1)
	if err := a.cores.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.cores.Release(1)
	if err := f.seal(a.format); err != nil {
		return fmt.Errorf("encoding %s: %w", f.Temp, err)
	}
	return nil
}
