package wire

import (
	"time"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

const (
	// busyRecords is the number of records in one commit interval from which
	// input counts as a backlog, and commits are spaced by busyInterval.
	busyRecords = 5000
	// busyInterval is the time between commits under a backlog.
	busyInterval = time.Second
	// fullBacklog is how many times busyRecords make the whole of busyInterval. Fewer make a part of it.
	fullBacklog = 3
	// awaitedInterval caps the commit interval while `wait` needs a round.
	awaitedInterval = 50 * time.Millisecond
	// ShuffleSweep is how much the shuffle writes before it gives idle groups an
	// empty entry, which lets the shuffle stream be trimmed past them.
	ShuffleSweep = 4 << 20
)

// Trigger says when to write a round. A round costs an append for each group in it
// however little it holds, so a backlog gets few large rounds, and a trickle or
// the end of a burst gets one at once.
type Trigger struct {
	Interval time.Duration // the least time between rounds

	records            int
	started, lastInput time.Time
	lastRound          time.Time
}

// TriggerOf returns the trigger of a pipeline's rounds. A batch is all backlog, so a
// pause in its input is no reason for a round.
func TriggerOf(s *spec.Spec) Trigger {
	if s.Batch {
		return Trigger{Interval: max(s.CommitInterval, busyInterval)}
	}
	return Trigger{Interval: s.CommitInterval}
}

// Add notes input for the next round.
func (t *Trigger) Add(records int, now time.Time) {
	if t.started.IsZero() {
		t.started = now
	}
	t.records += records
	t.lastInput = now
}

// Pending reports whether there has been input since the last round.
func (t *Trigger) Pending() bool { return !t.started.IsZero() }

// Due returns when the next round should start, if no more input comes. Awaited
// says that `wait` needs the round.
func (t *Trigger) Due(awaited bool) time.Time {
	interval := t.Interval
	if awaited {
		interval = min(interval, awaitedInterval)
	}
	due := t.lastRound.Add(interval)
	intervals := max(1, float64(t.lastInput.Sub(t.started))/float64(interval))
	// A loop that has just started follows a stall, which a backlog must not make longer.
	if float64(t.records) < busyRecords*intervals || t.lastRound.IsZero() && t.Interval < busyInterval {
		return due
	}
	// Input that is only just a backlog may be live, and a stall would come on top of its wait.
	times := float64(t.records) / (busyRecords * intervals)
	busy := t.started.Add(time.Duration(min(1, times/fullBacklog) * float64(busyInterval)))
	if quiet := t.lastInput.Add(min(interval, busyInterval)); quiet.Before(busy) {
		busy = quiet
	}
	if busy.After(due) {
		return busy
	}
	return due
}

// Round notes that a round starts.
func (t *Trigger) Round(now time.Time) { *t = Trigger{Interval: t.Interval, lastRound: now} }
