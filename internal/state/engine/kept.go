package engine

import (
	"errors"
	"fmt"
	"hash/maphash"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/handler"
)

const (
	// leastKept is the size of the smallest state that stays decoded. Below it that saves too little.
	leastKept = 512
	// journalPerByte bounds the weight of a key's journal, by the size of its state.
	journalPerByte = 16
)

// kept is a group's large handler states, which stay decoded from call to call.
//
// The table has each as it was last encoded, and a journal has the calls since. A call that fails may
// have changed the decoded value, so that is dropped, and the journal's calls are made again on the
// table's state. Their effects are in the group already. If they now have others, or if a state cannot
// be encoded, the group has gone astray: it must be dropped and restored, as after a crash.
type kept struct {
	cells   map[string]*cell
	pending int    // the weight of the journals, and the bytes of the states that have one
	latest  *cause // of the last call in any journal

	// broken has a journal and no value: that is with the call at lent, or else that call has failed.
	broken *cell
	lent   Site
	astray error
}

type cell struct {
	key     string
	value   handler.Decoded
	journal journal
	size    int // its part of pending
}

// KeepDecoded has large handler states encoded only by [Group.Encode]. The caller must then heed
// [Group.Broken] and [Group.Astray]. Once a group has gone astray, the engine stops doing so.
func (e *Engine) KeepDecoded() { e.keeps, e.seed = true, maphash.MakeSeed() }

// Broken reports that the group cannot be committed before [Group.Repair] has succeeded.
func (g *Group) Broken() bool { return g.kept.broken != nil || g.kept.astray != nil }

// Astray returns why the group must be dropped and restored, or nil.
func (g *Group) Astray() error { return g.kept.astray }

// callOnState is [Group.call] for a key's event, or with none for its timer. It gives the call
// the key's state, and stores that if the call succeeds.
func (g *Group) callOnState(at Site, c *handler.Call, e *event.Event, about func() *record.Record, run func() error) (ok bool, err error) {
	k, key := &g.kept, []byte(c.Key)
	if k.lent != at || k.astray != nil { // else the call that has the value comes to its end now
		if err := g.Repair(); err != nil {
			return false, err
		}
	}
	slot, state := g.table.find(key)
	// Starting as deleted means that a timer creates no state unless it sets something.
	c.State, c.Deleted, c.Keep = state, state == nil && e == nil, g.engine.keeps && len(state) >= leastKept
	held := k.cells[c.Key]
	if held != nil {
		c.Decoded, held.value, c.Keep = held.value, nil, c.Keep && held.size < journalPerByte*len(state)
		if len(held.journal.calls) > 0 {
			if k.broken, k.lent = held, at; c.Decoded == nil {
				run = func() error { return ErrLater } // the Caller has dropped the result that it had
			}
		}
	}
	given := c.Decoded
	ok, err = g.call(at, c, about, run)
	switch k.lent = (Site{}); {
	case ok && c.Decoded != nil:
		k.broken = nil
		k.note(held, c, at.Timer, e, g.engine.effects(c))
	case ok:
		k.drop(held)
		g.table.put(slot, key, c.State, true)
	case given != nil && !c.Begun:
		held.value, k.broken = given, nil
	}
	return ok, err
}

func (k *kept) note(held *cell, c *handler.Call, timer string, e *event.Event, effects uint64) {
	if held == nil {
		if held = (&cell{key: c.Key}); k.cells == nil {
			k.cells = map[string]*cell{}
		}
		k.cells[c.Key] = held
	}
	if e == nil {
		e = &event.Event{}
	}
	size := 0
	if !k.latest.is(c, timer, e) {
		k.latest = causeOf(c, timer, e)
		size = k.latest.weight()
	}
	if len(held.journal.calls) == 0 {
		size += len(c.State)
	}
	held.value, size = c.Decoded, size+held.journal.add(k.latest, e, effects)
	held.size, k.pending = held.size+size, k.pending+size
}

func (k *kept) drop(held *cell) {
	if held == nil {
		return
	}
	delete(k.cells, held.key)
	if k.pending -= held.size; k.broken == held {
		k.broken, k.lent = nil, Site{}
	}
}

// effects returns a hash of all that a call has asked for besides its state.
func (e *Engine) effects(c *handler.Call) (sum uint64) {
	for _, output := range c.Outputs {
		sum = maphash.Comparable(e.seed, [2]uint64{sum, maphash.Bytes(e.seed, output)})
	}
	for _, reason := range c.Reasons {
		sum = maphash.Comparable(e.seed, [2]uint64{^sum, maphash.String(e.seed, reason)})
	}
	for _, t := range c.Timers {
		t.At = t.At.Round(0).UTC()
		sum = maphash.Comparable(e.seed, [2]uint64{sum, maphash.Comparable(e.seed, t)})
	}
	return sum
}

// Repair undoes what a call that failed may have done to a decoded state. It calls the handler, and
// its only error is [ErrLater].
func (g *Group) Repair() (err error) {
	e, k := g.engine, &g.kept
	if k.astray != nil {
		return ErrLater
	} else if k.broken == nil {
		return nil
	}
	held, key := k.broken, []byte(k.broken.key)
	slot, state := g.table.find(key)
	at, c, journal := Site{Key: held.key}, &handler.Call{Key: held.key, Group: g.index, State: state}, held.journal
	run := func() error { return protect(func() error { return e.redo(c, journal) }) }
	switch k.lent = (Site{}); {
	case g.failing.skipped && g.failing.site == at:
		err = errors.New("they were skipped")
	case e.caller != nil:
		err = e.caller(g.index, at, c, run)
	default:
		err = run()
	}
	if err == nil {
		k.drop(held)
		g.table.put(slot, key, c.State, true)
		return nil
	} else if !errors.Is(err, ErrLater) {
		g.goAstray(fmt.Errorf("making %s again: %w", at, err))
	}
	return ErrLater
}

// redo makes a journal's calls within c, and leaves their state in it. Like any call it may be left
// behind, so it reads nothing that changes.
func (e *Engine) redo(c *handler.Call, journal journal) (err error) {
	var value handler.Decoded
	for i, m := range journal.calls {
		again := &handler.Call{
			Limit: handler.Limit{Parent: c.Context(), Timeout: c.Timeout}, Key: c.Key, Group: c.Group, Now: m.now,
			State: c.State, Decoded: value, Keep: i < len(journal.calls)-1, Watermark: m.watermark, NoWatermark: !e.time.Watermark,
		}
		if c.Parent == nil {
			again.Parent = nil
		}
		if m.timer != "" {
			err = e.handler.Timer(again, m.timer)
		} else {
			err = e.handler.Event(again, journal.event(i))
		}
		again.End()
		if err := errors.Join(err, again.Err, c.Context().Err()); err != nil {
			return err
		} else if e.effects(again) != m.effects || again.State == nil {
			return errors.New("one of them did something else than the first time")
		}
		c.State, value = again.State, again.Decoded
	}
	return nil
}

func (g *Group) goAstray(reason error) { g.kept.astray, g.engine.keeps = reason, false }

// Encode brings the table up to date for a commit, and reports whether the group can make one. It
// frees the decoded states that have had no call since the last time, so call it on idle groups too.
func (g *Group) Encode() bool {
	k := &g.kept
	if g.Broken() {
		return false
	}
	for key, held := range k.cells {
		if len(held.journal.calls) == 0 {
			delete(k.cells, key)
			continue
		}
		state, err := held.value.Encode()
		if err != nil {
			g.goAstray(fmt.Errorf("key %.200q: %w", key, err))
			return false
		}
		slot, _ := g.table.find([]byte(key))
		g.table.put(slot, []byte(key), state, true)
		held.journal.reset()
		held.size = 0
	}
	if k.pending, k.latest = 0, nil; len(k.cells) == 0 {
		k.cells = nil
	}
	return true
}
