// Package engine is the keyed stage without the network: a key group as a plain value, into which
// records and times go, and out of which come deltas, snapshots, outputs and dead letters.
//
// Its invariants:
//   - A record is consumed whole or not at all. One that is not consumed has changed nothing.
//   - The guard sees every record that has a key, before any state is read.
//   - Restoring a snapshot and the deltas after it gives the group that made them, so neither the
//     size of a commit nor a restart changes a result.
//
// Positions are the caller's, who stores each with the delta and the outbox that go with it.
package engine

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
	"github.com/millrace/millrace/internal/state/aggregate"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/partition"
)

// A Config is the keyed part of a spec. Without Aggregate, the state is a handler's.
type Config struct {
	Shaping   program.Shaping
	Key       string
	Scheme    partition.Scheme
	Guard     guard.Policy
	Aggregate string
	Reading   aggregate.Options
	Handler   handler.Ref
	Letters   deadletter.Keeper

	EmitChanges bool
	MaxAttempts int // of a call, before its event is a dead letter; 0 is no limit

	// The event time of handlers and windows; without Time it is the message's.
	Time, TimeFormat, Timezone string
	EventTime                  EventTime
}

// ConfigOf takes the settings from a normalized spec, which leaves out the handler.
func ConfigOf(s *spec.Spec) Config {
	return Config{
		Shaping:     s.Steps(),
		Letters:     s.Letters(deadletter.Keyed),
		Key:         s.Key,
		Scheme:      s.Scheme(),
		Guard:       guard.Policy{Mode: guard.Mode(s.OnMisaligned), MaxDropped: s.MaxDropped},
		Aggregate:   s.Aggregate,
		Time:        s.Time,
		TimeFormat:  s.TimeFormat,
		Timezone:    s.Timezone,
		Reading:     s.AggregateOptions(),
		EmitChanges: s.EmitsChanges(),
		MaxAttempts: s.MaxAttempts,
		EventTime: EventTime{
			Watermark: s.KeyedWatermark(), Lateness: s.Lateness, Bounded: s.Batch, PerGroup: s.SkipShuffle,
			Windows: Windows{Length: s.AggregateWindow, Slide: cmp.Or(s.AggregateSlide, s.AggregateWindow), Gap: s.SessionGap},
		},
	}
}

// An Engine holds what a pipeline's groups share. It and its groups are for one goroutine at a time.
type Engine struct {
	config       Config
	scheme       partition.Scheme
	policy       guard.Policy
	aggregates   *aggregate.List  // nil if the state is a handler's
	handler      *handler.Handler // nil with aggregates, and in a reader
	time         EventTime
	emitsChanges bool
	shuffled     bool // the shuffle has shaped and counted the records

	caller      Caller
	maxAttempts int
	unknown     UnknownFields
	keeps       bool // large states decoded
	seed        maphash.Seed

	reads   program.Config
	program *program.Program
	letters deadletter.Keeper

	evidence  *guard.Evidence
	lastStray guard.Stray

	operands, state, row []byte // scratch
	merging              [][]byte
	digest               Digest
}

// New returns an engine whose groups apply records.
func New(c Config) (*Engine, error) {
	e, err := NewReader(c)
	if err != nil || e.aggregates != nil {
		return e, err
	}
	if err := c.Handler.Err(); err != nil {
		return nil, err
	}
	e.handler, e.maxAttempts = c.Handler.Handler(), c.MaxAttempts
	return e, nil
}

// NewReader returns an engine that needs no handler. It routes records, and its groups restore
// and list state.
func NewReader(c Config) (e *Engine, err error) {
	if err := c.Guard.Validate(); err != nil {
		return nil, err
	}
	e = &Engine{config: c, scheme: c.Scheme, policy: c.Guard, letters: c.Letters, time: c.EventTime, emitsChanges: c.EmitChanges, shuffled: !c.EventTime.PerGroup, evidence: guard.NewEvidence(c.Scheme)}
	reads := program.Config{Shaping: c.Shaping, Key: c.Key, Scheme: c.Scheme, TimeFormat: c.TimeFormat, Timezone: c.Timezone}
	if c.Aggregate == "" || e.Windowed() {
		reads.Time = c.Time
	}
	if c.Aggregate != "" {
		if e.aggregates, err = aggregate.Parse(c.Aggregate, c.Reading); err != nil {
			return nil, err
		}
		reads.Fields = e.aggregates.Fields()
	}
	if c.Key == "" {
		return nil, errors.New("the keyed stage has no key field")
	}
	e.reads = reads
	if e.program, err = program.Compile(reads); err != nil {
		return nil, fmt.Errorf("the keyed stage's fields: %w", err)
	}
	return e, nil
}

// Records yields the shaped records of a message. [Group.Apply] takes all of them, and the other
// methods those that are not skipped.
func (e *Engine) Records(m *record.Message) iter.Seq[*record.Record] { return e.program.Records(m) }

// Check returns a record's key and group, as far as it has them, and the reason for the dead letter
// that the stage would make of it before any handler is called.
func (e *Engine) Check(r *record.Record) (key []byte, group int, err error) {
	if key, group, err = e.program.Key(r); err == nil {
		_, err = e.program.Time()
	}
	if err == nil && e.aggregates != nil {
		_, err = e.aggregates.Read(nil, e.program.Fields())
	}
	return key, group, err
}

// Letter returns the stage's dead letter for a record.
func (e *Engine) Letter(r *record.Record, reason string) deadletter.Letter {
	return e.letters.New(r, reason)
}

// Route returns the group of a record's key, and tells the clock, if there is one, of its time.
// An error is the reason for its dead letter.
func (e *Engine) Route(r *record.Record, clock *watermark.Generator) (group int, err error) {
	if _, group, err = e.program.Key(r); err == nil {
		_, _ = e.observe(clock) // its group makes the dead letter of a time that cannot be read
	}
	return group, err
}

// update folds operands into a state, as [aggregate.List.Update] does. The rest is scratch.
func (e *Engine) update(state []byte, at watermark.Time, operands []byte) (kept int, rest []byte, err error) {
	if kept, rest, err = e.aggregates.Update(e.state[:0], state, operands, int64(at)); err == nil {
		e.state = rest
	} else if errors.Is(err, aggregate.ErrDamaged) {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return kept, rest, err
}

// fold is update for a key of a table.
func (e *Engine) fold(t *table, key []byte, at watermark.Time, operands []byte) error {
	slot, old := t.find(key)
	kept, rest, err := e.update(old, at, operands)
	switch {
	case err != nil:
	case kept > 0:
		t.extend(slot, key, rest)
	default:
		t.put(slot, key, rest, true)
	}
	return err
}

// foldAlone is fold for an engine that [Engine.Combines]. It uses nothing of e that changes, so
// different tables can be folded into at once. It returns the scratch, which it may have grown.
func (e *Engine) foldAlone(t *table, hash uint32, key, operands, scratch []byte) ([]byte, error) {
	slot, old := t.findHashed(hash, key)
	_, next, err := e.aggregates.Update(scratch[:0], old, operands, 0)
	if err != nil {
		return nil, fmt.Errorf("%w: key %q: %w", ErrDamaged, key, err)
	}
	t.put(slot, key, next, true)
	return next, nil
}

// merge makes one state of several. It may be scratch.
func (e *Engine) merge(states [][]byte) (merged []byte, err error) {
	if len(states) == 1 {
		return states[0], nil
	}
	if merged, err = e.aggregates.Merge(e.state[:0], states...); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	e.state = merged
	return merged, nil
}

// Observe adds a record to the evidence for [Engine.Explain] if it is misaligned, and does
// nothing else with it. One stray seldom settles the cause, so show it those after a violation.
func (e *Engine) Observe(r *record.Record, arrived int) {
	if key, group, err := e.program.Key(r); err == nil && group != arrived {
		e.evidence.Add(strayOf(r, key, group, arrived))
	}
}

// Explain gives the text of the halt for a violation. Worker names the owner of a group.
func (e *Engine) Explain(v *guard.Violation, worker func(group int) string) string {
	return v.Explain(worker, e.evidence)
}

// LastStray returns the latest misaligned record that a group was asked to apply, for a log line.
func (e *Engine) LastStray() guard.Stray { return e.lastStray }

// Assign tells the handler its worker's share, if it wants to know. The error is for a panic.
func (e *Engine) Assign(a handler.Assignment) error {
	if e.handler == nil || e.handler.Assigned == nil {
		return nil
	}
	a.Groups = slices.Sorted(slices.Values(a.Groups))
	err := protect(func() error {
		e.handler.Assigned(a)
		return nil
	})
	if err != nil {
		return fmt.Errorf("tell handler %q its assignment: %w", e.handler.Name, err)
	}
	return nil
}

func strayOf(r *record.Record, key []byte, belongs, arrived int) guard.Stray {
	return guard.Stray{Key: string(key), Belongs: belongs, Arrived: arrived, Subject: r.Msg.Subject, Seq: r.Msg.Seq}
}
