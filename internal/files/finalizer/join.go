package finalizer

import (
	"bytes"
	"context"
	"io"
	"iter"
	"slices"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/share"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/objstore"
)

// uploadBuffers is about what a store and a format hold while a join streams.
const uploadBuffers = 32 << 20

// join makes a file of any number of temp objects, and returns its size and
// checksum. If the file stands already, it is only held against its parts.
func (t *term) join(ctx context.Context, f *commit.PlannedFile, stands bool) (made commit.Entry, err error) {
	size := f.Entry().Size
	weight := int64(uploadBuffers) + t.inMemory
	if size <= t.inMemory {
		weight = 3 * size // a part, the joined file, and the format's own copy
	}
	memory := t.memory.Share(commit.TempPrefix(t.p.Spec.Name, t.p.ID), share.Watched(t.store))
	err = memory.Hold(ctx, min(weight, joinMemory), func(ctx context.Context, _ func(int64)) (err error) {
		made, err = t.joinParts(ctx, f, size, stands)
		return err
	})
	return made, err
}

func (t *term) joinParts(ctx context.Context, f *commit.PlannedFile, size int64, stands bool) (commit.Entry, error) {
	files, err := t.p.Format(ctx, f.Entry().Schema)
	if err != nil {
		return commit.Entry{}, err
	}
	sum := newDigest()
	write := func(w io.Writer) error { return files.Join(io.MultiWriter(sum, w), t.parts(ctx, f.From)) }
	switch {
	case stands:
		if err = write(io.Discard); err == nil {
			err = t.checkMade(ctx, sum.entry(f.Name))
		}
	case size <= t.inMemory:
		whole := bytes.NewBuffer(make([]byte, 0, size))
		if err = write(whole); err == nil {
			err = t.store.Create(ctx, f.Name, whole.Bytes())
		}
	case !files.Concatenates():
		err = t.stream(ctx, f.Name, -1, write)
	case slices.ContainsFunc(f.From[:len(f.From)-1], func(part commit.File) bool { return part.Size < t.serverPart }):
		if t.config.External {
			size = -1 // a part may lack its last newline
		}
		err = t.stream(ctx, f.Name, size, write)
	default:
		// Checksums do not combine, so the parts are read; they need not be sent back.
		if err = write(io.Discard); err == nil && sum.size == size {
			err = t.store.Copy(ctx, []objstore.Copy{copyOf(f)})
		} else if err == nil { // the join added a newline, which a store cannot
			size, sum = sum.size, newDigest()
			err = t.stream(ctx, f.Name, size, write)
		}
	}
	return sum.entry(f.Name), err
}

// checkMade halts unless a file that was found is the one that a predecessor
// would have made. To take any other for it would lose the parts' records.
func (t *term) checkMade(ctx context.Context, want commit.Entry) error {
	found, err := t.describe(ctx, want.Name)
	if err == nil && (found.Size != want.Size || found.SHA256 != want.SHA256) {
		return t.takenSincePlan(want.Name)
	}
	return err
}

// stream stores what write writes. If write fails, nothing is stored.
func (t *term) stream(ctx context.Context, key string, size int64, write func(io.Writer) error) error {
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(w)
		written <- err
		w.CloseWithError(err)
	}()
	err := t.store.Put(ctx, key, r, size)
	r.CloseWithError(err)
	// The writer's error is the cause, or else the store's own come back to it.
	if writeErr := <-written; writeErr != nil {
		return writeErr
	}
	return err
}

// parts yields the temp objects, each checked first: a join would otherwise give
// damaged bytes a good checksum.
func (t *term) parts(ctx context.Context, files []commit.File) iter.Seq2[format.Part, error] {
	return func(yield func(format.Part, error) bool) {
		var held bytes.Buffer
		for _, f := range files {
			more, err := t.yieldPart(ctx, f, &held, yield)
			if err != nil {
				yield(format.Part{}, err)
			}
			if !more {
				return
			}
		}
	}
}

func (t *term) yieldPart(ctx context.Context, f commit.File, held *bytes.Buffer, yield func(format.Part, error) bool) (more bool, err error) {
	object, err := t.store.Open(ctx, f.Temp)
	if err != nil {
		return false, err
	}
	defer object.Close()
	sum, small := newDigest(), f.Size <= t.inMemory
	var to io.Writer = sum
	if small {
		held.Reset()
		held.Grow(int(f.Size))
		to = io.MultiWriter(sum, held)
	}
	if _, err := io.Copy(to, io.LimitReader(object, f.Size+1)); err != nil {
		return false, err
	}
	if found := sum.entry(f.Temp); found.Size != f.Size || found.SHA256 != f.SHA256 {
		return false, damagedTemp(control.PlanStuck, f.Temp, "its size or SHA-256 is not the one announced")
	}
	part := format.Part{ReaderAt: object, Size: f.Size}
	if small {
		part.ReaderAt = bytes.NewReader(held.Bytes())
	}
	return yield(part, nil), nil
}
