package writer

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"hash/fnv"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/record"
)

const (
	// A bundle grows by its first size for each filesPerSize files that it makes, up to maxGrowth times that size.
	filesPerSize, maxGrowth = 512, 8
	// A glance at the first records of the first part of a bundle tells whether its files are worth counting.
	glanceRecords, glanceShare = 1024, 128
	// maxCounted bounds the cutter's memory. A bundle of so many files is large enough.
	maxCounted = 150_000
)

// growFunc returns by what factor a bundle that is full at its first size is to grow.
type growFunc func(ctx context.Context, full commit.Bundle) (int, error)

// census counts the groups, a destination and a window each, of a stretch of the source.
type census struct {
	records, groups int
	late            int // the groups that only its second half has
}

// growth is the pipeline's growFunc. The answer depends on the bundle's records alone.
func (r *run) growth(ctx context.Context, full commit.Bundle) (factor int, err error) {
	folders, err := r.p.Spec.Folders()
	if err != nil || len(folders.Fields()) == 0 || !r.p.State().BundlesGrow() {
		return 1, err
	}
	err = r.beforeBarrier(ctx, full, func(ctx context.Context) error {
		shards, start := max(r.p.Spec.Shards, 1), full
		start.Source.Last = full.Source.First + (full.Source.Last-full.Source.First)/glanceShare
		c, err := r.count(ctx, start, glanceRecords)
		if err != nil || c.groups*shards < min(filesPerSize/4, c.records/2) {
			return err
		}
		c, err = r.count(ctx, full, 0)
		factor = c.growth(shards, cmp.Or(r.p.Spec.MaxFiles, commit.MaxBundleFiles))
		return err
	})
	return max(factor, 1), err
}

// growth lets a bundle grow only as far as its destinations recur. If new ones go on coming as they
// did in its second half, it gets at most half as many files again. Should all the later ones be new, as
// after midnight in sorted records, it still stays within the limit.
func (c census) growth(shards, maxFiles int) int {
	files := c.groups * shards
	if c.groups >= maxCounted {
		return 1
	}
	return max(1, min((files+filesPerSize-1)/filesPerSize, 1+c.groups/max(4*c.late, 1), maxFiles/max(files, 1), maxGrowth))
}

// count reads a bundle, or with a limit no more than so many of its records.
func (r *run) count(ctx context.Context, bundle commit.Bundle, limit int) (c census, err error) {
	lines, err := format.New(format.Config{}) // has no columns to look for
	if err != nil {
		return c, err
	}
	p, _, err := r.p.Spec.FilesProgram(lines)
	if err != nil {
		return c, err
	}
	seen, hash, middle := map[uint64]struct{}{}, fnv.New64a(), bundle.Source.First+(bundle.Source.Last-bundle.Source.First)/2
	var key []byte
	err = r.read(ctx, bundle, p, &missed{}, func(rec *record.Record) error {
		if rec.Skipped != 0 {
			return nil
		}
		if placed, t, reason := p.Place(key[:0], rec); reason == nil {
			if key = placed; r.p.Spec.Windowed() {
				key = binary.LittleEndian.AppendUint64(key, uint64(commit.MillisOf(t).WindowStart(r.p.Spec.Window)))
			}
			hash.Reset()
			hash.Write(key)
			if seen[hash.Sum64()] = struct{}{}; len(seen) > c.groups && rec.Msg.Seq > middle {
				c.late++
			}
			c.groups = len(seen)
		}
		if c.records++; c.records == limit || c.groups == maxCounted {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return c, err
}
