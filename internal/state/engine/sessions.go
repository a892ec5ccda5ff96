package engine

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/state/watermark"
)

// sessionOverhead is about what a session takes besides its aggregates.
const sessionOverhead = 20

// sessions keeps session windows. A record that would reach into a session that has closed is
// late, so the sessions of a key never overlap, and are those of the records that were not late.
type sessions struct {
	engine *Engine
	gap    watermark.Time
	byKey  map[string]*keySessions
	due    timers // each key's next closing, which follows from its sessions
	dirty  map[string]struct{}
	used   usage
}

type keySessions struct {
	// floor is the earliest time that a record may have. It outlives the key's last session by
	// one gap, after which the watermark alone says as much.
	floor watermark.Time
	open  []session // ascending
	size  int
}

type session struct {
	start, end watermark.Time
	state      []byte
	changed    bool
}

func (s *sessions) add(key []byte, at, now watermark.Time, operands []byte) error {
	k := s.byKey[string(key)]
	if k == nil {
		k = &keySessions{floor: now - s.gap + 1}
	}
	// The record touches at most two sessions, since it is shorter than any.
	from, _ := slices.BinarySearchFunc(k.open, at+1, func(o session, t watermark.Time) int { return cmp.Compare(o.end, t) })
	to := from
	for to < len(k.open) && k.open[to].start < at+s.gap {
		to++
	}
	if at < k.floor || from == to && at+s.gap <= now {
		return late(at, now)
	}
	if k.size > handler.MaxStateSize {
		return fmt.Errorf("the key's open sessions take more than %d bytes, the limit on a key's state; "+
			"use a shorter --session-gap or --lateness, a finer --key, or fewer distinct counts", handler.MaxStateSize)
	}
	joined, err := s.join(k.open[from:to], at, operands)
	if err != nil {
		return err
	}
	name := string(key)
	s.account(name, k, -1)
	for _, o := range k.open[from:to] {
		k.size -= len(o.state) + sessionOverhead
	}
	k.open, k.size = slices.Replace(k.open, from, to, joined), k.size+len(joined.state)+sessionOverhead
	s.keep(name, k)
	s.touch(name, k)
	return nil
}

// join returns the session that a record makes of those that it touches.
func (s *sessions) join(touched []session, at watermark.Time, operands []byte) (session, error) {
	e, joined := s.engine, session{start: at, end: at + s.gap, changed: true}
	for _, o := range touched {
		joined.start, joined.end, joined.state = min(joined.start, o.start), max(joined.end, o.end), o.state
	}
	if len(touched) > 1 {
		merged, err := e.merge([][]byte{touched[0].state, touched[1].state})
		if err != nil {
			return joined, err
		}
		joined.state = bytes.Clone(merged)
	}
	kept, rest, err := e.update(joined.state, at, operands)
	if err == nil {
		joined.state = append(joined.state[:kept], rest...)
	}
	return joined, err
}

func (s *sessions) account(key string, k *keySessions, sign int) {
	if s.byKey[key] != nil {
		s.used.add(usage{states: len(k.open), size: len(key) + k.size}, sign)
	}
}

// keep stores a key's sessions, after account has taken off those that it had.
func (s *sessions) keep(key string, k *keySessions) {
	s.byKey[key] = k
	s.account(key, k, 1)
	due := k.floor + s.gap
	if len(k.open) > 0 {
		due = k.open[0].end
	}
	s.due.set(timerID{key: key}, int64(due))
}

func (s *sessions) forget(key string) {
	if k := s.byKey[key]; k != nil {
		s.account(key, k, -1)
		delete(s.byKey, key)
		s.due.cancel(timerID{key: key})
	}
}

func (s *sessions) touch(key string, k *keySessions) {
	if _, dirty := s.dirty[key]; dirty {
		return
	} else if s.dirty == nil {
		s.dirty = map[string]struct{}{}
	}
	s.dirty[key] = struct{}{}
	s.used.pending += len(key) + k.size
}

func (s *sessions) next() watermark.Time {
	if len(s.due.queue) == 0 {
		return watermark.End
	}
	return watermark.Time(s.due.queue[0].at)
}

func (s *sessions) closeNext(emit func(window) error) error {
	key := s.due.queue[0].key
	k := s.byKey[key]
	if s.touch(key, k); len(k.open) == 0 {
		s.forget(key)
		return nil
	}
	first := k.open[0]
	s.account(key, k, -1)
	k.open[0] = session{}
	k.open, k.floor, k.size = k.open[1:], first.end, k.size-len(first.state)-sessionOverhead
	s.keep(key, k)
	return emit(window{[]byte(key), first.state, first.start, first.end})
}

func (s *sessions) each(key []byte, onlyChanged bool, visit func(window) error) error {
	if k := s.byKey[string(key)]; k != nil {
		for _, o := range k.open {
			if onlyChanged && !o.changed {
				continue
			}
			if err := visit(window{key, o.state, o.start, o.end}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sessions) of(key []byte, visit func(window) error) error { return s.each(key, false, visit) }

func (s *sessions) changed(visit func(window) error) error {
	for _, key := range slices.Sorted(maps.Keys(s.dirty)) {
		if err := s.each([]byte(key), true, visit); err != nil {
			return err
		}
	}
	return nil
}

func (s *sessions) keys() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for key, k := range s.byKey {
			if len(k.open) > 0 && !yield([]byte(key)) {
				return
			}
		}
	}
}

func (s *sessions) usage() usage { return s.used }

// encode gives the number of keys that follow; then each key, and 0 if it is forgotten, or else 1,
// its floor, its number of sessions and the start, length and state of each; then the number of
// keys in all.
func (s *sessions) encode(dst []byte, all bool) []byte {
	keys := maps.Keys(s.dirty)
	if all {
		keys = maps.Keys(s.byKey)
	}
	sorted := slices.Sorted(keys)
	dst = binary.AppendUvarint(dst, uint64(len(sorted)))
	for _, key := range sorted {
		k := s.byKey[key]
		if dst = varint.AppendBytes(dst, key); k == nil {
			dst = append(dst, 0)
			continue
		}
		dst = binary.AppendUvarint(binary.AppendVarint(append(dst, 1), int64(k.floor)), uint64(len(k.open)))
		for i, o := range k.open {
			dst = binary.AppendUvarint(binary.AppendVarint(dst, int64(o.start)), uint64(o.end-o.start))
			dst, k.open[i].changed = varint.AppendBytes(dst, o.state), false
		}
	}
	s.dirty, s.used.pending = nil, 0
	return binary.AppendUvarint(dst, uint64(len(s.byKey)))
}

func (s *sessions) restore(r *varint.Reader) {
	for range r.Count() {
		key := string(readKey(r))
		if s.forget(key); r.Uint() == 0 {
			continue
		}
		k := &keySessions{floor: watermark.Time(r.Int())}
		for range r.Count() {
			o := session{start: watermark.Time(r.Int())}
			o.end, o.state = o.start+watermark.Time(r.Uint()), bytes.Clone(r.Bytes())
			k.open, k.size = append(k.open, o), k.size+len(o.state)+sessionOverhead
		}
		s.keep(key, k)
	}
	if r.Uint() != uint64(len(s.byKey)) {
		r.Fail()
	}
}
