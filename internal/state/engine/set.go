package engine

import (
	"bytes"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/state/handler"
)

// Fit returns what [Group.Set] takes for a state's JSON, or why the handler's type cannot hold it.
func (e *Engine) Fit(state []byte) (stored []byte, err error) {
	switch {
	case e.handler == nil:
		return nil, errNoHandler
	case len(state) > handler.MaxStateSize:
		return nil, errors.New("it is over the limit on a key's state")
	}
	err = protect(func() (err error) {
		stored, err = e.handler.Fit(state)
		return err
	})
	return stored, err
}

// Set mends a key: with an object of some aggregates' values, or with a handler's whole state from
// [Engine.Fit]. Its timers stay. After an error nothing has changed.
func (g *Group) Set(key string, value []byte) (err error) {
	if g.windows != nil {
		return errors.New("the state is kept by window, where a key can only be deleted")
	}
	slot, old := g.table.find([]byte(key))
	if list := g.engine.aggregates; list != nil {
		if value, err = list.Set(bytes.Clone(old), value); err != nil {
			return err
		}
	}
	g.table.put(slot, []byte(key), value, true)
	g.dirty = true
	return nil
}

// Erase removes a key's state, timers and open windows, and reports whether it had any. Commit it
// with [Group.Snapshot], which also leaves nothing of the key in the log.
func (g *Group) Erase(key string) (had bool) {
	before := g.Size()
	slot, _ := g.table.find([]byte(key))
	g.table.put(slot, []byte(key), nil, true)
	for _, ts := range []*timers{&g.timers, &g.alarms} {
		for _, t := range slices.Clone(ts.queue) {
			if t.key == key {
				ts.unschedule(t.timerID)
			}
		}
	}
	switch w := g.windows.(type) {
	case *slicedWindows:
		for _, s := range w.byStart {
			w.put(s, []byte(key), nil)
		}
	case *sessions:
		w.forget(key)
	}
	g.dirty = true
	return g.Size() < before
}
