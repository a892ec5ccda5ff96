// Package guard decides what becomes of a misaligned record, one whose key belongs to another
// key group than the one it arrived in, and works out why such records come.
//
// Alignment is judged by groups alone, so a rescale misaligns nothing. Drop mode is bounded by a
// [Tally] that is committed with the group's state, so a restart earns no new allowance.
package guard

import (
	"fmt"
	"strings"
)

// guardWindow is the number of a group's latest records over which drops are counted.
const guardWindow = 10_000

// NoGroup is the group of arrival of a record whose subject names no group of the pipeline.
const NoGroup = -1

// A Mode says what happens to a misaligned record.
type Mode string

// The modes, spelled as --on-misaligned takes them.
const (
	Fail       Mode = "fail"
	Drop       Mode = "drop"
	DeadLetter Mode = "dead-letter"
)

// A Policy is the guard's part of a spec.
type Policy struct {
	Mode       Mode
	MaxDropped float64 // percent of the aligned records in the window
}

// Validate reports an unknown mode or an impossible share.
func (p Policy) Validate() error {
	if p.Mode != Fail && p.Mode != Drop && p.Mode != DeadLetter {
		return fmt.Errorf("unknown --on-misaligned %q: use fail, drop or dead-letter", p.Mode)
	}
	if !(p.MaxDropped >= 0 && p.MaxDropped <= 100) {
		return fmt.Errorf("--max-dropped %g%%: use 0%% to 100%%", p.MaxDropped)
	}
	return nil
}

// A Stray is a misaligned record.
type Stray struct {
	Key     string
	Belongs int // the key's group
	Arrived int // the subject's group, or NoGroup
	Subject string
	Seq     uint64
}

// Reason is the text of the stray's dead letter.
func (s Stray) Reason() string { return "misaligned: " + s.describe(nil) }

func (s Stray) describe(worker func(group int) string) string {
	name := func(group int) string {
		if worker == nil {
			return fmt.Sprintf("group %d", group)
		}
		return fmt.Sprintf("group %d (%s)", group, worker(group))
	}
	if s.Arrived == NoGroup {
		return fmt.Sprintf("key %q belongs to %s but arrived on %q, which names no key group", s.Key, name(s.Belongs), s.Subject)
	}
	return fmt.Sprintf("key %q belongs to %s but arrived in %s", s.Key, name(s.Belongs), name(s.Arrived))
}

// A Violation is a stray at which the pipeline must halt. The record has changed nothing.
type Violation struct {
	Stray
	Policy Policy
	// In drop mode, what the window held before this record.
	Dropped, Aligned int
}

func (v *Violation) Error() string { return v.Explain(nil, nil) }

// Explain gives the text of the halt. Worker names the owner of a group, and may be nil; so may
// the evidence.
func (v *Violation) Explain(worker func(group int) string, evidence *Evidence) string {
	var b strings.Builder
	fmt.Fprintf(&b, "misaligned record at stream sequence %d: %s", v.Seq, v.describe(worker))
	if v.Policy.Mode == Drop {
		fmt.Fprintf(&b, "; the drop allowance is spent (%d dropped and %d aligned among the group's latest records, --max-dropped %g%%)",
			v.Dropped, v.Aligned, v.Policy.MaxDropped)
	}
	if evidence != nil {
		fmt.Fprintf(&b, "; %s", evidence.Diagnose())
	}
	return b.String()
}

// A Tally is one group's account of its latest records. The zero value is a new group's.
type Tally struct {
	Seen  uint64   // aligned and dropped records, ever
	Drops []uint64 // the value of Seen at each drop that may still be in the window, ascending
}

// Aligned counts a record that arrived in its key's group.
func (t *Tally) Aligned() { t.Seen++ }

// Judge returns nil if the policy lets the group go on past the stray, and counts it if that is
// by dropping it. A violation leaves the tally as it was, so judging again gives the same answer.
func (t *Tally) Judge(p Policy, s Stray) *Violation {
	switch p.Mode {
	case DeadLetter:
		return nil
	case Drop:
		this, recent := t.Seen+1, t.Recent()
		aligned := int(min(this, guardWindow)) - len(recent) - 1
		// One drop is free, so it is the earlier ones that the share must cover.
		if float64(len(recent))*100 > float64(aligned)*p.MaxDropped {
			return &Violation{Stray: s, Policy: p, Dropped: len(recent), Aligned: aligned}
		}
		t.Seen, t.Drops = this, append(recent, this)
		return nil
	default:
		return &Violation{Stray: s, Policy: p}
	}
}

// Recent returns the drops that will be in the window of the group's next record.
func (t *Tally) Recent() []uint64 {
	recent := t.Drops
	for len(recent) > 0 && t.Seen+1-recent[0] >= guardWindow {
		recent = recent[1:]
	}
	return recent
}
