package engine

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/internal/state/watermark"
)

// ErrFull asks for a commit: take a delta and the outbox, then make the same call again.
var ErrFull = errors.New("the key group must commit before it goes on")

// A Group is the state of one key group, and what has changed in it since the last commit.
type Group struct {
	engine *Engine
	index  int

	table  table
	timers timers
	tally  guard.Tally
	counts Counts
	eventTime
	failing failing
	kept    kept

	outbox     Outbox
	outboxSize int
	fired      int // timers, since the last commit
	dirty      bool
	scratch    []byte
}

// Counts are a group's totals since the pipeline began.
type Counts struct {
	Records     uint64 // consumed, whatever became of them
	Applied     uint64 // records that reached their key's state
	DeadLetters uint64 // of records and of timers
	Misaligned  uint64 // consumed in any mode
	Dropped     uint64
	Outputs     uint64
	Timers      uint64 // fired; expiries are not counted
	// Tally is the shuffle's to count, unless there is none.
	Tally record.Tally
}

// Add adds another group's counts.
func (c *Counts) Add(other Counts) {
	c.Tally.Add(other.Tally)
	theirs := other.fields()
	for i, n := range c.fields() {
		*n += *theirs[i]
	}
}

// fields gives the order in which counts are stored.
func (c *Counts) fields() [7]*uint64 {
	return [...]*uint64{&c.Records, &c.Applied, &c.DeadLetters, &c.Misaligned, &c.Dropped, &c.Outputs, &c.Timers}
}

// An Outbox is what a group has to publish once its changes are committed, in order.
type Outbox struct {
	Outputs     [][]byte // each is JSON on one line, without the newline
	DeadLetters []deadletter.Letter
}

// NewGroup returns an empty group.
func (e *Engine) NewGroup(index int) *Group {
	return &Group{engine: e, index: index, table: newTable(), eventTime: eventTime{clock: watermark.NewGenerator(), ended: watermark.None, windows: e.newWindowStore()}}
}

// Apply consumes a record, after firing the timers that were due when the stream stored it.
// Arrived is the group that its subject names: this one, or guard.NoGroup.
//
// Nil means consumed: applied, dead-lettered or dropped. After an error the record has changed
// nothing, and the group can be committed. A *guard.Violation calls for a halt, [ErrFull] for a
// commit, and any other for the same record again after a pause.
func (g *Group) Apply(r *record.Record, arrived int) error {
	e := g.engine
	if arrived != g.index && arrived != guard.NoGroup {
		return fmt.Errorf("a record of group %d was given to group %d", arrived, g.index)
	}
	// A replay says nothing of how far the source has come.
	if e.time.Watermark && r.Replay == nil {
		if err := g.arrive(r.Msg); err != nil {
			return err
		}
	}
	if len(g.timers.queue) > 0 && r.Replay == nil {
		if err := g.Fire(r.Msg.Time); err != nil {
			return err
		}
	}
	if r.Skipped != 0 {
		g.counts.Tally.Count(r)
		g.dirty = true
		return nil
	}
	key, belongs, err := e.program.Key(r)
	switch {
	case err != nil:
		g.deadLetter(r, err.Error())
	case belongs != arrived:
		if err := g.misaligned(r, strayOf(r, key, belongs, arrived)); err != nil {
			return err
		}
	case e.aggregates != nil:
		if err := g.aggregate(r, key); err != nil {
			return err
		}
		g.tally.Aligned()
	default:
		if err := g.handle(r, key); err != nil {
			return err
		}
		g.tally.Aligned()
	}
	if r.Element > 1 && (!e.shuffled || r.Replay != nil) {
		g.counts.Tally.Count(r)
	}
	g.counts.Records++
	g.dirty = true
	return nil
}

func (g *Group) aggregate(r *record.Record, key []byte) error {
	e := g.engine
	at, reason := e.observe(g.ownClock(r))
	if reason != nil {
		return g.refuse(r, key, reason)
	}
	if err := g.Advance(g.clock.Watermark); err != nil {
		return err
	}
	operands, reason := e.aggregates.Read(e.operands[:0], e.program.Fields())
	if reason == nil {
		e.operands, reason = operands, g.update(key, at, operands)
	}
	if reason != nil {
		return g.refuse(r, key, reason)
	}
	return nil
}

// update folds a record into its key's state. An error is [ErrDamaged], or the reason for a dead letter.
func (g *Group) update(key []byte, at watermark.Time, operands []byte) (err error) {
	if g.windows != nil {
		err = g.windows.add(key, at, g.clock.Watermark, operands)
	} else {
		err = g.engine.fold(&g.table, key, at, operands)
	}
	if err == nil {
		g.counts.Applied++
	}
	return err
}

func (g *Group) misaligned(r *record.Record, s guard.Stray) error {
	e := g.engine
	e.lastStray = s
	e.evidence.Add(s)
	if v := g.tally.Judge(e.policy, s); v != nil {
		return v
	}
	switch {
	case e.policy.Mode == guard.Drop:
		g.counts.Dropped++
	case e.handler != nil && e.handler.Misaligned != nil:
		if err := g.handleMisaligned(r, s); err != nil {
			return err
		}
	default:
		g.deadLetter(r, s.Reason())
	}
	g.counts.Misaligned++
	return nil
}

func (g *Group) deadLetter(r *record.Record, reason string) {
	const overhead = 128 // the other members of a dead letter
	g.outbox.DeadLetters = append(g.outbox.DeadLetters, g.engine.Letter(r, reason))
	g.outboxSize += len(r.Data) + len(reason) + overhead
	g.counts.DeadLetters++
}

// TakeOutbox returns the outbox and empties it. Call it once before each delta or snapshot, in
// whose commit it belongs. Its only error is [ErrDamaged].
func (g *Group) TakeOutbox() (Outbox, error) {
	if g.engine.emitsChanges {
		if err := g.emitChanges(); err != nil {
			return Outbox{}, err
		}
	}
	outbox := g.outbox
	g.outbox, g.outboxSize = Outbox{}, 0
	return outbox, nil
}

// Dirty reports whether anything has changed since the last delta or snapshot.
func (g *Group) Dirty() bool { return g.dirty }

// Counts returns the group's totals, uncommitted work included.
func (g *Group) Counts() Counts { return g.counts }

func (g *Group) usage() usage {
	if g.windows != nil {
		return g.windows.usage()
	}
	return g.table.usage()
}

// Keys returns the number of keys that have state. With windows, a key counts once for each
// session or slide in which it has some.
func (g *Group) Keys() int { return g.usage().states }

// Size returns about the bytes of a snapshot.
func (g *Group) Size() int { return g.usage().size + g.timers.size + g.alarms.size }

// Pending returns about the bytes of the next delta and the outbox.
func (g *Group) Pending() int {
	const timerChange = 32
	return g.usage().pending + timerChange*(len(g.timers.changed)+len(g.alarms.changed)) + g.outboxSize + g.kept.pending
}
