package engine

import (
	"encoding/binary"
	"iter"
	"slices"

	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/state/watermark"
)

// slicedWindows keeps tumbling and hopping windows. Time is cut into slices of one slide, and a
// record is folded into its slice alone, however many windows it is in. A window's slices are
// merged when it closes.
type slicedWindows struct {
	engine        *Engine
	length, slide watermark.Time

	byStart map[watermark.Time]*slice
	starts  []watermark.Time // ascending
	latest  *slice           // the one that was added to last
	dirty   []*slice
	closed  watermark.Time // no window that ends here or before is open
	used    usage
}

type slice struct {
	start watermark.Time
	table
	dirty bool
}

func (w *slicedWindows) slice(start watermark.Time) *slice {
	if w.latest != nil && w.latest.start == start {
		return w.latest
	}
	if w.latest = w.byStart[start]; w.latest == nil {
		w.latest = &slice{start: start, table: newTable()}
		w.byStart[start] = w.latest
		at, _ := slices.BinarySearch(w.starts, start)
		w.starts = slices.Insert(w.starts, at, start)
	}
	return w.latest
}

func (w *slicedWindows) add(key []byte, at, now watermark.Time, operands []byte) error {
	if err := w.engine.checkTime(at, now); err != nil {
		return err
	}
	if now >= w.closed+w.slide {
		w.closed = now.Floor(w.slide) // windows that closed empty stay closed
	}
	s := w.slice(at.Floor(w.slide))
	w.used.add(s.usage(), -1)
	err := w.engine.fold(&s.table, key, at, operands)
	if w.used.add(s.usage(), 1); !s.dirty {
		s.dirty, w.dirty = true, append(w.dirty, s)
	}
	return err
}

func (w *slicedWindows) next() watermark.Time {
	if len(w.starts) == 0 {
		return watermark.End
	}
	return max(w.starts[0], w.closed) + w.slide
}

func (w *slicedWindows) closeNext(emit func(window) error) error {
	end := w.next()
	parts := w.within(end-w.length, end)
	for i, s := range parts {
		for r := range s.live() {
			// A key's row is made from the first slice that has it.
			if holds(parts[:i], r.key()) {
				continue
			}
			state, err := w.merge(r.key(), r.state(), parts[i+1:])
			if err == nil {
				err = emit(window{r.key(), state, end - w.length, end})
			}
			if err != nil {
				return err
			}
		}
	}
	w.closeThrough(end)
	return nil
}

// closeThrough frees the slices that no window after end holds.
func (w *slicedWindows) closeThrough(end watermark.Time) {
	for w.closed = end; len(w.starts) > 0 && w.starts[0]+w.length <= end; w.starts = w.starts[1:] {
		s := w.byStart[w.starts[0]]
		w.used.add(s.usage(), -1)
		delete(w.byStart, s.start)
		s.table, s.dirty, w.latest = table{}, false, nil
	}
}

func (w *slicedWindows) within(start, end watermark.Time) (parts []*slice) {
	from, _ := slices.BinarySearch(w.starts, start)
	for _, at := range w.starts[from:] {
		if at >= end {
			break
		}
		parts = append(parts, w.byStart[at])
	}
	return parts
}

// holds looks at the nearest slice first, where a key that is busy is found at once.
func holds(parts []*slice, key []byte) bool {
	for _, s := range slices.Backward(parts) {
		if _, state := s.find(key); state != nil {
			return true
		}
	}
	return false
}

// merge returns first, which may be nil, merged with the key's states in the parts.
func (w *slicedWindows) merge(key, first []byte, parts []*slice) ([]byte, error) {
	e := w.engine
	if e.merging = e.merging[:0]; first != nil {
		e.merging = append(e.merging, first)
	}
	for _, s := range parts {
		if _, state := s.find(key); state != nil {
			e.merging = append(e.merging, state)
		}
	}
	return e.merge(e.merging)
}

// open gives the key's open windows that hold a slice and end after another. It returns the last end.
func (w *slicedWindows) open(key []byte, s *slice, after watermark.Time, visit func(window) error) (watermark.Time, error) {
	for end := max(s.start, w.closed, after) + w.slide; end <= s.start+w.length; end += w.slide {
		state, err := w.merge(key, nil, w.within(end-w.length, end))
		if err == nil {
			err = visit(window{key, state, end - w.length, end})
		}
		if err != nil {
			return 0, err
		}
	}
	return s.start + w.length, nil
}

func (w *slicedWindows) of(key []byte, visit func(window) error) (err error) {
	after := watermark.None
	for _, start := range w.starts {
		if _, state := w.byStart[start].find(key); state != nil {
			if after, err = w.open(key, w.byStart[start], after, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *slicedWindows) changed(visit func(window) error) (err error) {
	slices.SortFunc(w.dirty, func(a, b *slice) int { return int(a.start - b.start) })
	given := map[string]watermark.Time{} // the end of each key's last window
	for _, s := range w.dirty {
		for r := range s.changes() {
			after, ok := given[string(r.key())]
			if !ok {
				after = watermark.None
			}
			if given[string(r.key())], err = w.open(r.key(), s, after, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *slicedWindows) keys() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, s := range w.byStart {
			for r := range s.live() {
				if !yield(r.key()) {
					return
				}
			}
		}
	}
}

func (w *slicedWindows) usage() usage { return w.used }

// encode gives the end of the last closed window and the number of slices; then for each its
// start, its number of keys, the number of those that follow, and each key and state.
func (w *slicedWindows) encode(dst []byte, all bool) []byte {
	written := slices.DeleteFunc(w.dirty, func(s *slice) bool { return !s.dirty })
	if all {
		written = w.within(watermark.None, watermark.End)
	}
	dst = binary.AppendUvarint(binary.AppendVarint(dst, int64(w.closed)), uint64(len(written)))
	for _, s := range written {
		rows, n := s.changes(), 0
		if all {
			rows = s.live()
		}
		for range rows {
			n++
		}
		dst = binary.AppendUvarint(binary.AppendVarint(dst, int64(s.start)), uint64(s.keys))
		dst = binary.AppendUvarint(dst, uint64(n))
		for r := range rows {
			dst = varint.AppendBytes(varint.AppendBytes(dst, r.key()), r.state())
		}
		s.settle()
		s.dirty = false
	}
	w.dirty, w.used.pending = nil, 0
	return dst
}

func (w *slicedWindows) restore(r *varint.Reader) {
	w.closeThrough(watermark.Time(r.Int()))
	for range r.Count() {
		s, keys := w.slice(watermark.Time(r.Int())), r.Uint()
		w.used.add(s.usage(), -1)
		for range r.Count() {
			key, state := readKey(r), r.Bytes()
			slot, _ := s.find(key)
			s.put(slot, key, state, false)
		}
		if w.used.add(s.usage(), 1); keys != uint64(s.keys) {
			r.Fail()
		}
	}
}
