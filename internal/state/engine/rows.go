package engine

import (
	"bytes"
	"fmt"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/partition"
)

// KeyJSON returns a key as an [Entry] has it.
func (e *Engine) KeyJSON(key string) []byte { return e.appendKey(nil, []byte(key)) }

// rowOverhead is about the memory of the message that carries a row, which is several times the row's own.
const rowOverhead = 512

func (e *Engine) appendKey(dst, key []byte) []byte {
	if e.scheme.KeyType == partition.String {
		return record.AppendString(dst, key)
	}
	return append(dst, key...)
}

// appendWindow appends a window's bounds and aggregates, as members of an object.
func (e *Engine) appendWindow(dst []byte, w window) ([]byte, error) {
	if e.Windowed() {
		dst = appendTime(append(dst, `"window_start":"`...), w.start)
		dst = append(appendTime(append(dst, `","window_end":"`...), w.end), `",`...)
	}
	dst, err := e.aggregates.AppendMembers(dst, w.state)
	if err != nil {
		return nil, fmt.Errorf("%w: read key %q: %w", ErrDamaged, w.key, err)
	}
	return dst, nil
}

// emitRow puts a key's aggregates in the outbox. Open marks a window that may still change.
func (g *Group) emitRow(w window, open bool) error {
	e := g.engine
	row, err := e.appendWindow(append(e.appendKey(append(e.row[:0], `{"key":`...), w.key), ','), w)
	if err != nil {
		return err
	}
	if open {
		row = append(row, `,"open":true`...)
	}
	e.row = append(row, '}')
	g.emit(bytes.Clone(e.row))
	return nil
}

// emit makes a dead letter of a row that no message could hold.
func (g *Group) emit(row []byte) {
	if len(row) > handler.MaxOutputSize {
		g.deadLetter(&record.Record{Msg: &record.Message{}, Data: row}, fmt.Sprintf("an output of %d bytes is over the limit of %d", len(row), handler.MaxOutputSize))
		return
	}
	g.outbox.Outputs = append(g.outbox.Outputs, row)
	g.outboxSize += len(row) + rowOverhead
	g.counts.Outputs++
}

// emitChanges emits a row for each key, or open window, that has changed since the last commit.
func (g *Group) emitChanges() error {
	if g.windows != nil {
		return g.windows.changed(func(w window) error { return g.emitRow(w, true) })
	}
	for r := range g.table.changes() {
		if g.engine.aggregates != nil {
			if err := g.emitRow(window{key: r.key(), state: r.state()}, false); err != nil {
				return err
			}
			continue
		}
		entry := Entry{Key: g.engine.appendKey(nil, r.key())}
		if entry.Version, entry.State = handler.Unstamp(r.state()); entry.State == nil {
			entry.State = []byte("null")
		}
		g.emit(entry.AppendJSON(nil))
	}
	return nil
}
