package writer

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/klauspost/compress/s2"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/objstore"
)

const (
	// A file that holds less than this part of a full buffer is not worth writing early.
	smallShare = 256
	// maxSpills is how many spills are read side by side.
	maxSpills = 16

	spillBlock, spillRead = 64 << 10, 256 << 10
)

// spill is a temp object with a buffer's worth of the rows of many small files. For each of
// the sorter's first spilled files, in order, it has a length and that many bytes, all in S2.
// Only its attempt reads it.
type spill struct {
	key   string
	size  int64
	files int
	rows  *s2.Reader
}

// relieve frees at least half of a full buffer. Large files are written early. Small
// ones would only get smaller by that, so their rows are spilled.
func (a *attempt) relieve(ctx context.Context, s *sorter) error {
	err := a.storeAll(ctx, s.closeDownTo(a.buffer/2, min(a.buffer/smallShare, busyFile)), func(int64) {})
	switch {
	case err != nil || s.memory <= a.buffer/2:
		return err
	case len(a.spills) == maxSpills:
		return a.storeRest(ctx, s, func(int64) {})
	}
	body, files := buffer{pool: &a.chunks}, s.spill()
	a.store.Working(1)
	z := s2.NewWriter(&body, s2.WriterConcurrency(1), s2.WriterBlockSize(spillBlock))
	var length [binary.MaxVarintLen64]byte
	for _, f := range files { // Close reports any failure
		_, _ = z.Write(binary.AppendUvarint(length[:0], uint64(f.rows.size)))
		for _, c := range f.rows.chunks {
			_, _ = z.Write(c.data)
		}
		f.spilled += f.rows.size
		f.rows.release()
	}
	err = z.Close()
	if a.store.Working(-1); err != nil {
		return err
	}
	key := commit.TempName(commit.TempPrefix(a.p.Spec.Name, a.p.ID), a.bundle.Number, a.id, len(a.temps)) + "-spill"
	a.temps, a.spills = append(a.temps, key), append(a.spills, spill{key: key, size: body.size, files: len(files)})
	a.wrote.Store(true)
	if err := a.store.Put(ctx, key, io.NewSectionReader(&body, 0, body.size), body.size); err != nil {
		return err
	}
	body.release()
	return nil
}

// storeRest stores all of the sorter's files, and deletes the spills.
func (a *attempt) storeRest(ctx context.Context, s *sorter, grew func(int64)) error {
	if len(a.spills) == 0 {
		return a.storeAll(ctx, s.closeDownTo(0, 0), grew)
	}
	var keys []string
	for i, one := range a.spills {
		object, err := a.store.Open(ctx, one.key)
		if err != nil {
			return err
		}
		defer object.Close()
		a.spills[i].open(object)
		keys = append(keys, one.key)
	}
	// Reading the spills back takes the room that the stored files leave, so grew hears of neither.
	if err := a.storeAll(ctx, append(s.closeSpilled(), s.closeDownTo(0, 0)...), func(int64) {}); err != nil {
		return err
	}
	a.spills = nil
	a.warn(ctx, "deleting the spills of attempt "+a.id, a.store.Delete(ctx, keys))
	return nil
}

// open reads in ranges, since a store may end a response that waits for its reader.
func (s *spill) open(object objstore.Object) {
	s.rows = s2.NewReader(bufio.NewReaderSize(io.NewSectionReader(object, 0, s.size), spillRead), s2.ReaderMaxBlockSize(spillBlock))
}

// unspill puts a file's spilled rows before those that it has in memory. It must be given
// the spilled files in their order.
func (a *attempt) unspill(f *file) error {
	rows := buffer{pool: &a.chunks}
	for i := range a.spills {
		s := &a.spills[i]
		if f.place >= s.files {
			continue
		}
		size, err := binary.ReadUvarint(s.rows)
		if err == nil && size > uint64(f.spilled-rows.size) {
			err = io.ErrShortBuffer
		} else if err == nil && size > 0 {
			_, err = io.ReadFull(s.rows, rows.extend(int(size)))
		}
		if err != nil {
			return fmt.Errorf("reading back %s: %w", s.key, err)
		}
	}
	if rows.size != f.spilled {
		return fmt.Errorf("the spills hold %d of the %d bytes of %s", rows.size, f.spilled, f.Temp)
	}
	rows.take(&f.rows)
	f.rows = rows
	return nil
}
