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
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
	"github.com/millrace/millrace/internal/state/aggregate"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/partition"
)

// A Config is the keyed part of a spec. Without Aggregate, the state is a handler's.
type Config struct {
	Key       string
	Scheme    partition.Scheme
	Guard     guard.Policy
	Aggregate string
	Handler   handler.Ref
	Letters   deadletter.Keeper

	// The event time that a handler sees; without Time it is the message's.
	Time, TimeFormat, Timezone string
}

// ConfigOf takes the settings from a normalized spec, which leaves out the handler.
func ConfigOf(s *spec.Spec) Config {
	return Config{
		Key:        s.Key,
		Scheme:     s.Scheme(),
		Guard:      guard.Policy{Mode: guard.Mode(s.OnMisaligned), MaxDropped: s.MaxDropped},
		Aggregate:  s.Aggregate,
		Letters:    s.Letters(deadletter.Keyed),
		Time:       s.Time,
		TimeFormat: s.TimeFormat,
		Timezone:   s.Timezone,
	}
}

// An Engine holds what a pipeline's groups share. It and its groups are for one goroutine at a time.
type Engine struct {
	scheme     partition.Scheme
	policy     guard.Policy
	aggregates *aggregate.List  // nil if the state is a handler's
	handler    *handler.Handler // nil with aggregates, and in a reader

	program *program.Program
	letters deadletter.Keeper

	evidence  *guard.Evidence
	lastStray guard.Stray

	operands, state []byte // scratch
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
	e.handler = c.Handler.Handler()
	return e, nil
}

// NewReader returns an engine that needs no handler. It routes records, and its groups restore
// and list state.
func NewReader(c Config) (e *Engine, err error) {
	if err := c.Guard.Validate(); err != nil {
		return nil, err
	}
	e = &Engine{scheme: c.Scheme, policy: c.Guard, letters: c.Letters, evidence: guard.NewEvidence(c.Scheme)}
	reads := program.Config{Key: c.Key, Scheme: c.Scheme}
	if c.Aggregate == "" {
		reads.Time, reads.TimeFormat, reads.Timezone = c.Time, c.TimeFormat, c.Timezone
	} else if e.aggregates, err = aggregate.Parse(c.Aggregate); err != nil {
		return nil, err
	} else {
		reads.Fields = e.aggregates.Fields()
	}
	if c.Key == "" {
		return nil, errors.New("the keyed stage has no key field")
	}
	if e.program, err = program.Compile(reads); err != nil {
		return nil, fmt.Errorf("the keyed stage's fields: %w", err)
	}
	return e, nil
}

// Records yields the records of a message, as the engine's other methods take them.
func (e *Engine) Records(m *record.Message) iter.Seq[*record.Record] { return e.program.Records(m) }

// Check returns a record's key and group, as far as it has them, and the reason for the dead letter
// that the stage would make of it before any handler is called.
func (e *Engine) Check(r *record.Record) (key []byte, group int, err error) {
	switch key, group, err = e.program.Key(r); {
	case err != nil:
	case e.aggregates != nil:
		_, err = e.aggregates.Read(nil, e.program.Fields())
	default:
		_, err = e.program.Time()
	}
	return key, group, err
}

// Letter returns the stage's dead letter for a record.
func (e *Engine) Letter(r *record.Record, reason string) deadletter.Letter {
	return e.letters.New(r, reason)
}

// Route returns the group of a record's key. An error is the reason for its dead letter.
func (e *Engine) Route(r *record.Record) (group int, err error) {
	_, group, err = e.program.Key(r)
	return group, err
}

// Project is Route for a pipeline with aggregates. It also appends all that
// [Group.ApplyProjected] needs of the record: the key, and the values, checked and parsed.
// On an error it returns dst as it was.
func (e *Engine) Project(dst []byte, r *record.Record) (out []byte, group int, err error) {
	if e.aggregates == nil {
		return dst, 0, errors.New("only a pipeline with aggregates can project records")
	}
	key, group, err := e.program.Key(r)
	if err != nil {
		return dst, 0, err
	}
	if out, err = e.aggregates.Read(varint.AppendBytes(dst, key), e.program.Fields()); err != nil {
		return dst, 0, err
	}
	return out, group, nil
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
