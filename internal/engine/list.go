package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"slices"

	"github.com/millrace/millrace/internal/keying"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/partition"
)

// An Entry is a key and its state, as `millrace state` prints them.
type Entry struct {
	Key   json.RawMessage `json:"key"` // a string, or a number under an integer key type
	State json.RawMessage `json:"state"`
}

// AppendJSON appends the entry on one line, without the newline.
func (e Entry) AppendJSON(dst []byte) []byte {
	dst = append(append(dst, `{"key":`...), e.Key...)
	return append(append(append(dst, `,"state":`...), e.State...), '}')
}

// Get returns the entry of a key, as keying.Parse gives it, if the group has one.
func (g *Group) Get(key string) (Entry, bool, error) {
	_, state := g.table.find([]byte(key))
	if state == nil {
		return Entry{}, false, nil
	}
	entry, err := g.engine.entry([]byte(key), state)
	return entry, err == nil, err
}

// List yields the entries of one pipeline's groups, sorted by key. The groups must not change
// meanwhile.
func List(groups []*Group) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		keys := 0
		for _, g := range groups {
			keys += g.Keys()
		}
		if keys == 0 {
			return
		}
		e, rows := groups[0].engine, make([]row, 0, keys)
		for _, g := range groups {
			rows = slices.AppendSeq(rows, g.table.live())
		}
		slices.SortFunc(rows, func(a, b row) int { return keying.Compare(e.scheme.KeyType, a.key(), b.key()) })
		for _, r := range rows {
			if entry, err := e.entry(r.key(), r.state()); !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

func (e *Engine) entry(key, state []byte) (entry Entry, err error) {
	if e.scheme.KeyType == partition.String {
		entry.Key = record.AppendString(nil, key)
	} else {
		entry.Key = bytes.Clone(key)
	}
	if e.aggregates == nil {
		entry.State = bytes.Clone(state)
	} else if entry.State, err = e.aggregates.AppendJSON(make([]byte, 0, 64), state); err != nil {
		return Entry{}, fmt.Errorf("%w: read key %q: %w", ErrDamaged, key, err)
	}
	return entry, nil
}
