package worker

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/state/engine"
)

// batchBytes is about how much stored state a reader holds at a time.
const batchBytes = 16 << 20

// batches yields the numbers of all groups, in runs that each have about so many of their bytes.
func batches(groups int, size, most uint64) iter.Seq[[]int] {
	indexes := make([]int, groups)
	for i := range indexes {
		indexes[i] = i
	}
	return slices.Chunk(indexes, max(1, int(uint64(groups)*most/max(size, most))))
}

func storedBytes(ctx context.Context, p *control.Pipeline) (uint64, error) {
	info, err := p.States().Info(ctx)
	if err != nil {
		return 0, fmt.Errorf("reading the keyed state: %w", err)
	}
	return info.State.Bytes, nil
}

// eachBatch loads the committed groups, a few at a time.
func eachBatch(ctx context.Context, p *control.Pipeline, most uint64, take func([]*engine.Group) error) error {
	e, err := newReader(p)
	if err != nil {
		return err
	}
	size, err := storedBytes(ctx, p)
	if err != nil {
		return err
	}
	for indexes := range batches(p.Spec.KeyGroups, size, most) {
		groups, err := load(ctx, p, e, indexes)
		if err == nil {
			err = take(groups)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// EachGroup gives the committed state of each group in turn, and holds only a few in memory.
func EachGroup(ctx context.Context, p *control.Pipeline, take func(*engine.Group) error) error {
	return eachBatch(ctx, p, batchBytes/2, func(groups []*engine.Group) error {
		for _, g := range groups {
			if err := take(g); err != nil {
				return err
			}
		}
		return nil
	})
}

// StateFrom is State for the keys that start with a prefix. More state than one batch is sorted
// through a temporary file.
func StateFrom(ctx context.Context, p *control.Pipeline, prefix string) iter.Seq2[engine.Entry, error] {
	return list(ctx, p, prefix, batchBytes)
}

func list(ctx context.Context, p *control.Pipeline, prefix string, most uint64) iter.Seq2[engine.Entry, error] {
	return func(yield func(engine.Entry, error) bool) {
		p := p.At(p.State())
		var sorted spool
		defer sorted.close()
		err := eachBatch(ctx, p, most, func(groups []*engine.Group) error {
			if len(groups) < p.Spec.KeyGroups {
				return sorted.add(engine.ListFrom(groups, prefix))
			}
			for entry, err := range engine.ListFrom(groups, prefix) {
				if err != nil || !yield(entry.Entry, nil) {
					return err
				}
			}
			return nil
		})
		if keyType := p.Spec.Scheme().KeyType; err == nil {
			err = sorted.merge(func(a, b []byte) int { return keying.Compare(keyType, a, b) }, func(e engine.Entry) bool { return yield(e, nil) })
		}
		if err != nil {
			yield(engine.Entry{}, err)
		}
	}
}

// A spool is sorted runs of entries in a temporary file.
type spool struct {
	file *os.File
	size int64
	runs []*run
}

type run struct {
	entries *gob.Decoder
	head    engine.Listed
}

func (s *spool) add(entries iter.Seq2[engine.Listed, error]) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "millrace-state-"); err != nil {
			return fmt.Errorf("sorting the keys: %w", err)
		}
		_ = os.Remove(s.file.Name()) // where an open file can be, so that a kill leaves nothing
	}
	out := bufio.NewWriter(s.file)
	encoder := gob.NewEncoder(out)
	for entry, err := range entries {
		if err == nil {
			err = encoder.Encode(entry)
		}
		if err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	start := s.size
	s.size, err = s.file.Seek(0, io.SeekCurrent)
	s.runs = append(s.runs, &run{entries: gob.NewDecoder(io.NewSectionReader(s.file, start, s.size-start))})
	return err
}

func (s *spool) merge(compare func(a, b []byte) int, yield func(engine.Entry) bool) error {
	var ready []*run // the least head last
	next := func(r *run) error {
		r.head = engine.Listed{}
		if err := r.entries.Decode(&r.head); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("sorting the keys: %w", err)
		}
		at, _ := slices.BinarySearchFunc(ready, r, func(a, b *run) int { return compare(b.head.Text, a.head.Text) })
		ready = slices.Insert(ready, at, r)
		return nil
	}
	for _, r := range s.runs {
		if err := next(r); err != nil {
			return err
		}
	}
	for len(ready) > 0 && yield(ready[len(ready)-1].head.Entry) {
		least := ready[len(ready)-1]
		ready = ready[:len(ready)-1]
		if err := next(least); err != nil {
			return err
		}
	}
	return nil
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
