// Package keyedtest runs a handler on Millrace's own engine, with no broker and no sleep.
//
// Events pass the same key look-up and guard as in a worker, every step is committed in the stored
// format, and time moves only when the test says so.
package keyedtest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/keyed"
	"github.com/millrace/millrace/partition"
)

// A Config holds the spec's settings of the same names, with the same defaults. Key is required.
type Config struct {
	Key          string
	KeyType      partition.KeyType
	KeyGroups    int
	Partitioner  partition.Partitioner
	OnMisaligned string
	MaxDropped   float64       // percent
	Time         string        // the event-time field
	Lateness     time.Duration // how far the watermark stays behind the greatest event time
	// MaxAttempts, if set, has a call that fails made again at once, until its event is a dead letter.
	MaxAttempts int
}

// A DeadLetter is an event, or a timer, that was set aside.
type DeadLetter struct{ Reason, Data string }

// A Pipeline is a keyed stage in memory. Its clock starts at 2026-01-01T00:00:00Z.
type Pipeline struct {
	t      testing.TB
	config engine.Config
	engine *engine.Engine
	groups map[int]*engine.Group
	logs   map[int][][]byte
	now    time.Time
	clock  watermark.Generator
	seq    uint64

	outputs     []string
	deadLetters []DeadLetter
	unknown     []string
}

// New starts a pipeline on one worker, which owns every key group.
func New(t testing.TB, definition keyed.Definition, c Config) *Pipeline {
	t.Helper()
	p := &Pipeline{t: t, logs: map[int][][]byte{}, now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), clock: watermark.NewGenerator()}
	p.config = engine.Config{
		Key: c.Key, Time: c.Time, MaxAttempts: c.MaxAttempts, Handler: handler.Ref(definition), EventTime: engine.EventTime{Watermark: true, Lateness: c.Lateness},
		Scheme: partition.Scheme{
			Partitioner: cmp.Or(c.Partitioner, partition.Flink), KeyType: cmp.Or(c.KeyType, partition.String), Groups: cmp.Or(c.KeyGroups, 128),
		},
		Guard: guard.Policy{Mode: cmp.Or(guard.Mode(c.OnMisaligned), guard.Fail), MaxDropped: cmp.Or(c.MaxDropped, 1)},
	}
	p.Restart()
	return p
}

// Restart drops all that the worker holds in memory and recovers from its commits, as after a crash.
func (p *Pipeline) Restart() {
	p.t.Helper()
	var err error
	p.engine, err = engine.New(p.config)
	p.must(err)
	p.groups = map[int]*engine.Group{}
	for index, log := range p.logs {
		for _, entry := range log {
			p.must(p.group(index).Restore(entry))
		}
	}
	p.Rebalance(0, 1)
}

// Upgrade is [Pipeline.Restart] with another build of the handler, which meets the state that the
// last one stored.
func (p *Pipeline) Upgrade(definition keyed.Definition) {
	p.t.Helper()
	p.config.Handler = handler.Ref(definition)
	p.Restart()
}

// UnknownFields names the fields that stored states have lost because the handler's type lacks them:
// of each state, the first. A worker warns of these.
func (p *Pipeline) UnknownFields() []string { return slices.Clone(p.unknown) }

// Rebalance tells a [keyed.AssignmentHandler] that it is one of so many workers with fixed ranges.
// The pipeline still runs every group.
func (p *Pipeline) Rebalance(index, parallelism int) {
	p.t.Helper()
	a := handler.Assignment{Index: index, Parallelism: parallelism, KeyGroups: p.config.Scheme.Groups}
	p.must(partition.CheckWorker(index, parallelism, a.KeyGroups))
	for group, last := partition.Range(index, parallelism, a.KeyGroups); group <= last; group++ {
		a.Groups = append(a.Groups, group)
	}
	p.must(p.engine.Assign(a))
}

// Send is [Pipeline.Try] for each event, and ends the test on an error.
func (p *Pipeline) Send(events ...any) {
	p.t.Helper()
	for _, e := range events {
		p.must(p.Try(e))
	}
}

// Try gives an event to its key's group. The event is a message's body as a string or []byte, an
// [event.Event] with Data and perhaps Subject and Header, or any other value, as JSON.
// The error is one on which a worker would retry or halt; a dead letter is none.
func (p *Pipeline) Try(e any) error {
	p.t.Helper()
	return p.apply(e, func(r *record.Record) int {
		group, _ := p.engine.Route(r, &p.clock) // group 0 makes the dead letter of a record with no key
		return group
	})
}

// TryGroup is [Pipeline.Try] for an event that its publisher put in a given group, as with
// --skip-shuffle. In any group but its key's, it is misaligned.
func (p *Pipeline) TryGroup(group int, e any) error {
	p.t.Helper()
	if group < 0 || group >= p.config.Scheme.Groups {
		p.t.Fatalf("keyedtest: there is no group %d among %d", group, p.config.Scheme.Groups)
	}
	return p.apply(e, func(r *record.Record) int {
		_, _ = p.engine.Route(r, &p.clock) // for the watermark alone
		return group
	})
}

func (p *Pipeline) apply(e any, route func(*record.Record) int) error {
	p.t.Helper()
	p.seq++
	m := &record.Message{Seq: p.seq, Subject: "millrace.test.in", Time: p.now}
	switch e := e.(type) {
	case string:
		m.Data = []byte(e)
	case []byte:
		m.Data = e
	case event.Event:
		m.Data, m.Header, m.Subject = e.Data, e.Header, cmp.Or(e.Subject, m.Subject)
	default:
		var err error
		m.Data, err = json.Marshal(e)
		p.must(err)
	}
	p.engine.Stored(&p.clock, m)
	for r := range p.engine.Records(m) {
		if r.Skipped != 0 {
			continue
		}
		index := route(r)
		if err := p.advance(p.clock.Watermark, index); err != nil {
			return err
		}
		if err := p.step(index, func(g *engine.Group) error { return g.Apply(r, index) }); err != nil {
			return err
		}
	}
	return nil
}

// Advance is [Pipeline.TryAdvance], and ends the test on an error.
func (p *Pipeline) Advance(d time.Duration) {
	p.t.Helper()
	p.must(p.TryAdvance(d))
}

// TryAdvance moves the clock on, firing timers and expiring state in order of time. No event
// comes meanwhile, so after a second the watermark moves on at the clock's pace. The error is one on
// which a worker would retry; TryAdvance(0) does that.
func (p *Pipeline) TryAdvance(d time.Duration) error {
	p.now = p.now.Add(d)
	for {
		first, due := -1, p.now.Add(time.Nanosecond)
		for _, index := range slices.Sorted(maps.Keys(p.groups)) {
			if at, ok := p.groups[index].NextTimer(); ok && at.Before(due) {
				first, due = index, at
			}
		}
		if first < 0 {
			return p.advance(p.watermarkAt(p.now))
		}
		if err := p.advance(p.watermarkAt(due)); err != nil {
			return err
		}
		if err := p.step(first, func(g *engine.Group) error { return g.Fire(due) }); err != nil {
			return err
		}
	}
}

// End ends the pipeline, which fires every event-time timer, and ends the test on an error.
func (p *Pipeline) End() {
	p.t.Helper()
	p.clock.Watermark = watermark.End
	p.must(p.advance(watermark.End))
}

// Watermark returns how far event time has come, which is the zero time before the first event.
func (p *Pipeline) Watermark() time.Time { return p.watermarkAt(p.now).Time() }

func (p *Pipeline) watermarkAt(now time.Time) watermark.Time {
	quiet := p.clock
	quiet.Message(watermark.Of(now))
	return min(quiet.Watermark, watermark.End)
}

// advance gives a watermark to the groups that wait for it, the earliest first, and to some more.
func (p *Pipeline) advance(to watermark.Time, more ...int) error {
	due := slices.DeleteFunc(slices.Sorted(maps.Keys(p.groups)), func(index int) bool { return p.groups[index].Deadline() > to })
	slices.SortStableFunc(due, func(a, b int) int { return cmp.Compare(p.groups[a].Deadline(), p.groups[b].Deadline()) })
	for _, index := range append(due, more...) {
		if err := p.step(index, func(g *engine.Group) error { return g.Advance(to) }); err != nil {
			return err
		}
	}
	return nil
}

// step does something to a group and commits it.
func (p *Pipeline) step(index int, do func(*engine.Group) error) error {
	for g := p.group(index); ; {
		err := do(g)
		outbox, damage := g.TakeOutbox()
		p.must(damage)
		p.logs[index] = append(p.logs[index], g.Delta(nil))
		for _, output := range outbox.Outputs {
			p.outputs = append(p.outputs, string(output))
		}
		for _, d := range outbox.DeadLetters {
			p.deadLetters = append(p.deadLetters, DeadLetter{Reason: d.Reason, Data: string(d.Data)})
		}
		p.unknown = slices.Compact(slices.Sorted(slices.Values(append(p.unknown, p.engine.UnknownFields().Names...))))
		_, attempts := g.Failing()
		if again := err != nil && attempts > 0 && p.config.MaxAttempts > 0; !again && !errors.Is(err, engine.ErrFull) {
			return err
		}
	}
}

func (p *Pipeline) group(index int) *engine.Group {
	if p.groups[index] == nil {
		p.groups[index] = p.engine.NewGroup(index)
	}
	return p.groups[index]
}

// Now returns the pipeline's clock.
func (p *Pipeline) Now() time.Time { return p.now }

// Group returns a key's group.
func (p *Pipeline) Group(key string) int {
	p.t.Helper()
	_, group, err := keying.Parse(key, p.config.Scheme)
	p.must(err)
	return group
}

// Outputs returns, as JSON, all that the handler has emitted.
func (p *Pipeline) Outputs() []string { return slices.Clone(p.outputs) }

// DeadLetters returns every dead letter.
func (p *Pipeline) DeadLetters() []DeadLetter { return slices.Clone(p.deadLetters) }

// State returns a key's committed state, migrated as for a look-up, and whether it has any.
func State[S any](p *Pipeline, key string) (state S, ok bool) {
	p.t.Helper()
	key, group, err := keying.Parse(key, p.config.Scheme)
	p.must(err)
	entry, ok, err := p.group(group).Get(key)
	p.must(err)
	if ok {
		if err := json.Unmarshal(entry.State, &state); err != nil {
			p.must(fmt.Errorf("read the state of key %q: %w", key, err))
		}
	}
	return state, ok
}

func (p *Pipeline) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("keyedtest: %v", err)
	}
}
