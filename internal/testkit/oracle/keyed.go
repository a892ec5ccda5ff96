package oracle

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
	"slices"
)

// Aggregate is the --aggregate that CheckAggregates expects.
const Aggregate = "count,sum(amount),last(id)"

// Tally is a key's state under the test handler, which is
//
//	c.Emit(tally.Apply(event))
type Tally struct {
	Count int64 `json:"count"`
	Sum   int64 `json:"sum(amount)"`
	Last  int   `json:"last(id)"`
	// Chain depends on every event so far, and on their order.
	Chain uint32 `json:"chain"`
}

// Output is what the test handler emits for each event: the state after it.
type Output struct {
	ID  int    `json:"id"`
	Key string `json:"key"`
	Tally
}

// Apply adds an event to its key's tally.
func (t *Tally) Apply(e Event) Output {
	*t = Tally{t.Count + 1, t.Sum + e.Amount, e.ID, (t.Chain ^ uint32(e.ID) + 1) * 16777619}
	return Output{e.ID, e.Key, *t}
}

// CheckKeyed checks a finished keyed stage that ran the test handler: each key's
// state and outputs are those of a sequential run, in order. State and
// deadLetters are JSON Lines, as `millrace state` and `millrace dead-letters
// --stage keyed` print them. Outputs yields the messages of out.* in stream
// order, packs included.
func (l *Ledger) CheckKeyed(state, deadLetters []byte, outputs iter.Seq[[]byte]) error {
	c := l.census()
	tallies := map[string]Tally{}
	for message := range outputs {
		for line := range bytes.Lines(message) {
			id, ok := c.tick(line, "the outputs")
			if !ok {
				continue
			}
			e := l.Event(id)
			tally := tallies[e.Key]
			if tally.Count > 0 && id < tally.Last {
				c.addf("the output of event %d comes after that of %d, of the same key", id, tally.Last)
			}
			var got Output
			if want := tally.Apply(e); json.Unmarshal(line, &got) != nil || got != want {
				c.addf("event %d has the output %.200s, and a sequential run %+v", id, line, want)
			}
			tallies[e.Key] = tally
		}
	}
	c.deadLetters(deadLetters, "the keyed dead letters")
	c.lost(always)
	c.compareState(state, tallies)
	return c.err()
}

// CheckAggregates is CheckKeyed for a stage that ran Aggregate. That has no
// outputs to show what became of an unsure event, so there must be none.
func (l *Ledger) CheckAggregates(state, deadLetters []byte) error {
	if slices.Contains(l.fates, unsure) {
		return errors.New("aggregates cannot be checked while an event is unsure")
	}
	c := l.census()
	c.deadLetters(deadLetters, "the keyed dead letters")
	c.lost(l.Bad)
	tallies := map[string]Tally{}
	for id, f := range l.fates {
		if f == acknowledged && !l.Bad(id) {
			e := l.Event(id)
			tally := tallies[e.Key]
			tally.Apply(e)
			tally.Chain = 0
			tallies[e.Key] = tally
		}
	}
	c.compareState(state, tallies)
	return c.err()
}

// CheckChained checks the finished target of a pipeline that writes the test
// handler's outputs to files: each output of a sequential run is there once.
func (l *Ledger) CheckChained(b Bucket) error {
	c := l.census()
	got := make([]Tally, len(l.fates))
	err := c.readTarget(b, func(key string, lines []byte) {
		for line := range bytes.Lines(lines) {
			if id, ok := c.tick(line, key); ok && json.Unmarshal(line, &got[id]) != nil {
				c.addf("%s holds %.100q, which is no output", key, line)
			}
		}
	})
	if err != nil {
		return err
	}
	c.lost(func(id int) bool { return !l.Bad(id) })
	tallies := map[string]Tally{}
	for id, seen := range c.seen {
		if !seen {
			continue
		}
		e := l.Event(id)
		tally := tallies[e.Key]
		if tally.Apply(e); l.Bad(id) || got[id] != tally {
			c.addf("event %d has the output %+v, and a sequential run %+v", id, got[id], tally)
		}
		tallies[e.Key] = tally
	}
	return c.err()
}

func (c *census) compareState(state []byte, want map[string]Tally) {
	got := map[string]Tally{}
	for line := range bytes.Lines(state) {
		var entry struct {
			Key   string
			State Tally
		}
		if err := json.Unmarshal(line, &entry); err != nil {
			c.addf("the state holds %.100q: %v", line, err)
		} else if _, again := got[entry.Key]; again {
			c.addf("key %s has two states", entry.Key)
		}
		got[entry.Key] = entry.State
	}
	for _, key := range sortedKeys(got, want) {
		if got[key] != want[key] {
			c.addf("key %s has the state %+v, and a sequential run %+v", key, got[key], want[key])
		}
	}
}
