package engine

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/state/handler"
)

// An Entry is a key and its state, as `millrace state` prints them.
type Entry struct {
	Key   json.RawMessage `json:"key"` // a string, or a number under an integer key type
	State json.RawMessage `json:"state"`
	// Version is that of a handler's state, if it has been given one.
	Version int `json:"version,omitempty"`
}

// AppendJSON appends the entry on one line, without the newline.
func (e Entry) AppendJSON(dst []byte) []byte {
	dst = append(append(dst, `{"key":`...), e.Key...)
	if dst = append(append(dst, `,"state":`...), e.State...); e.Version > 0 {
		dst = strconv.AppendInt(append(dst, `,"version":`...), int64(e.Version), 10)
	}
	return append(dst, '}')
}

// Get returns the entry of a key, as keying.Parse gives it, if the group has one. An engine that has
// the handler migrates the state that it returns.
func (g *Group) Get(key string) (Entry, bool, error) {
	if g.windows != nil {
		return g.openWindows([]byte(key))
	}
	return g.engine.Entry(key, g.table.get([]byte(key)))
}

// Entry is [Group.Get] for a state from [Committed.State]. Any goroutine may call it.
func (e *Engine) Entry(key string, state []byte) (Entry, bool, error) {
	if state == nil {
		return Entry{}, false, nil
	}
	entry, err := e.entry([]byte(key), state)
	if h := e.handler; h != nil && entry.Version < h.Version {
		err = protect(func() (err error) {
			entry.Version = h.Version
			entry.State, err = h.Current(state)
			return err
		})
	}
	return entry, err == nil, err
}

// Migrates reports whether [Engine.Entry] would call the handler's migration for a state.
func (e *Engine) Migrates(state []byte) bool {
	version, _ := handler.Unstamp(state)
	return e.handler != nil && state != nil && version < e.handler.Version
}

// List yields the entries of one pipeline's groups, sorted by key. The groups must not change
// meanwhile.
func List(groups []*Group) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		ListFrom(groups, "")(func(l Listed, err error) bool { return yield(l.Entry, err) })
	}
}

// Listed is an entry, and its key as keying.Compare takes it.
type Listed struct {
	Entry
	Text []byte
}

// ListFrom is List for the keys that start with a prefix.
func ListFrom(groups []*Group, prefix string) iter.Seq2[Listed, error] {
	return func(yield func(Listed, error) bool) {
		keys := 0
		for _, g := range groups {
			keys += g.Keys()
		}
		if keys == 0 {
			return
		}
		if groups[0].windows != nil {
			listWindows(groups, []byte(prefix), yield)
			return
		}
		e, rows := groups[0].engine, make([]row, 0, keys)
		for _, g := range groups {
			rows = slices.AppendSeq(rows, g.table.live())
		}
		rows = slices.DeleteFunc(rows, func(r row) bool { return !bytes.HasPrefix(r.key(), []byte(prefix)) })
		slices.SortFunc(rows, func(a, b row) int { return keying.Compare(e.scheme.KeyType, a.key(), b.key()) })
		for _, r := range rows {
			if entry, err := e.entry(r.key(), r.state()); !yield(Listed{entry, r.key()}, err) || err != nil {
				return
			}
		}
	}
}

// openWindows gives a key's state as {"windows":[...]}, the earliest first.
func (g *Group) openWindows(key []byte) (entry Entry, found bool, err error) {
	entry = Entry{Key: g.engine.appendKey(nil, key), State: []byte(`{"windows":[`)}
	err = g.windows.of(key, func(w window) (err error) {
		if found {
			entry.State = append(entry.State, ',')
		}
		entry.State, err = g.engine.appendWindow(append(entry.State, '{'), w)
		entry.State, found = append(entry.State, '}'), true
		return err
	})
	entry.State = append(entry.State, "]}"...)
	return entry, found && err == nil, err
}

func listWindows(groups []*Group, prefix []byte, yield func(Listed, error) bool) {
	type owned struct {
		key   []byte
		group *Group
	}
	var all []owned
	for _, g := range groups {
		for key := range g.windows.keys() {
			if bytes.HasPrefix(key, prefix) {
				all = append(all, owned{key, g})
			}
		}
	}
	slices.SortFunc(all, func(a, b owned) int { return keying.Compare(a.group.engine.scheme.KeyType, a.key, b.key) })
	for _, o := range slices.CompactFunc(all, func(a, b owned) bool { return bytes.Equal(a.key, b.key) }) {
		if entry, _, err := o.group.openWindows(o.key); !yield(Listed{entry, o.key}, err) || err != nil {
			return
		}
	}
}

// Top returns the n entries of one pipeline's groups whose first aggregate is greatest, the
// greatest first. Ties, and a handler's states, are in the order of their keys.
func Top(groups []*Group, n int) ([]Entry, error) {
	type ranked struct {
		row
		rank float64
	}
	e, top := groups[0].engine, make([]ranked, 0, n+1)
	order := func(a, b ranked) int {
		if byRank := cmp.Compare(b.rank, a.rank); byRank != 0 {
			return byRank
		}
		return keying.Compare(e.scheme.KeyType, a.key(), b.key())
	}
	for _, g := range groups {
		for row := range g.table.live() {
			r := ranked{row: row}
			if e.aggregates != nil {
				r.rank = e.aggregates.Rank(row.state())
			}
			if at, _ := slices.BinarySearchFunc(top, r, order); at < n {
				top = slices.Insert(top[:min(len(top), n-1)], at, r)
			}
		}
	}
	entries := make([]Entry, len(top))
	for i, r := range top {
		var err error
		if entries[i], err = e.entry(r.key(), r.state()); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

func (e *Engine) entry(key, state []byte) (entry Entry, err error) {
	entry.Key = e.appendKey(nil, key)
	if e.aggregates == nil {
		entry.Version, entry.State = handler.Unstamp(bytes.Clone(state))
	} else if entry.State, err = e.aggregates.AppendJSON(make([]byte, 0, 64), state); err != nil {
		return Entry{}, fmt.Errorf("%w: read key %q: %w", ErrDamaged, key, err)
	}
	return entry, nil
}
