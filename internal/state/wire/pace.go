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
	// awaitedInterval caps the commit interval while `wait` needs a round.
	awaitedInterval = 50 * time.Millisecond
	// ShuffleSweep is how much the shuffle writes before it gives idle groups an
	// empty entry, which lets the shuffle stream be trimmed past them.
	ShuffleSweep = 4 << 20
)

// Pace says when to write a round. A round costs an append for each group in it
// however little it holds, so a backlog gets few large rounds, and a trickle or
// the end of a burst gets one at once.
type Pace struct {
	Interval time.Duration // the least time between rounds

	records            int
	started, lastInput time.Time
	lastRound          time.Time
}

// PaceOf returns the pace of a pipeline's rounds. A batch is all backlog, so a
// pause in its input is no reason for a round.
func PaceOf(s *spec.Spec) Pace {
	if s.Batch {
		return Pace{Interval: max(s.CommitInterval, busyInterval)}
	}
	return Pace{Interval: s.CommitInterval}
}

// Add notes input for the next round.
func (p *Pace) Add(records int, now time.Time) {
	if p.started.IsZero() {
		p.started = now
	}
	p.records += records
	p.lastInput = now
}

// Pending reports whether there has been input since the last round.
func (p *Pace) Pending() bool { return !p.started.IsZero() }

// Due returns when the next round should start, if no more input comes. Awaited
// says that `wait` needs the round.
func (p *Pace) Due(awaited bool) time.Time {
	interval := p.Interval
	if awaited {
		interval = min(interval, awaitedInterval)
	}
	due := p.lastRound.Add(interval)
	intervals := max(1, float64(p.lastInput.Sub(p.started))/float64(interval))
	if float64(p.records) < busyRecords*intervals {
		return due
	}
	busy := p.started.Add(busyInterval)
	if quiet := p.lastInput.Add(min(interval, busyInterval)); quiet.Before(busy) {
		busy = quiet
	}
	if busy.After(due) {
		return busy
	}
	return due
}

// Round notes that a round starts.
func (p *Pace) Round(now time.Time) { *p = Pace{Interval: p.Interval, lastRound: now} }
