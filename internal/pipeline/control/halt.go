package control

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/streams"
)

// HaltKind sorts halts by their way on. Each has a row in docs/halts.md, and cases
// in package haltstest that follow its remedy.
type HaltKind string

// The kinds of halt.
const (
	SourceGap      HaltKind = "source-gap"      // messages went before they were read
	SourceSetting  HaltKind = "source-setting"  // the source now deletes in its middle
	SourceGone     HaltKind = "source-gone"     // it was deleted, and perhaps made again
	Misaligned     HaltKind = "misaligned"      // the guard has found a record in the wrong group
	TooManyFiles   HaltKind = "too-many-files"  // in one bundle or one commit
	NameTaken      HaltKind = "name-taken"      // something else stands where a file must
	FilesUnfit     HaltKind = "files-unfit"     // the temp objects can make no final files
	TempLost       HaltKind = "temp-lost"       // before a plan named it
	PlanStuck      HaltKind = "plan-stuck"      // a temp object that a stored plan names is lost
	TargetGone     HaltKind = "target-gone"     // it has no owner file
	TargetTaken    HaltKind = "target-taken"    // it is another pipeline's
	TargetDamaged  HaltKind = "target-damaged"  // its owner file, a plan or a manifest is
	TableBroken    HaltKind = "table-broken"    // another engine has dropped it, rolled it back or changed it
	WritesLost     HaltKind = "writes-lost"     // NATS has lost them, or holds them damaged
	ForeignMessage HaltKind = "foreign-message" // on a subject that only Millrace may publish on
	NewerBuild     HaltKind = "newer-build"     // has stored what this one cannot read
	SpecDamaged    HaltKind = "spec-damaged"    // the pipeline's stored state cannot be read
)

// Halt is why a pipeline has stopped until someone updates it. As an error, it
// asks for that.
type Halt struct {
	// Kind is empty if the first release stored the halt.
	Kind     HaltKind  `json:"kind,omitempty"`
	Reason   string    `json:"reason"`
	Role     string    `json:"role,omitempty"`
	Revision int       `json:"revision"`
	Time     time.Time `json:"time"`
}

func (h *Halt) Error() string { return h.Reason }

// Haltf returns the error with which a loop halts its pipeline. The text says what
// happened. Explain adds the kind's remedy, unless that needs figures which only the loop has.
func Haltf(kind HaltKind, format string, args ...any) error {
	return &Halt{Kind: kind, Reason: fmt.Errorf(format, args...).Error()}
}

// Lostf is Haltf for writes that NATS has lost.
func Lostf(format string, args ...any) error { return Haltf(WritesLost, format, args...) }

// Foreign returns the halt for a message of a public subject that Millrace did not send.
func Foreign(stream string, m *streams.Message) error {
	return Haltf(ForeignMessage, "message %[1]d of stream %[2]s (%[3]s) is not Millrace's, and nothing else may publish there: "+
		"`nats stream rmm %[2]s %[1]d --force` removes it", m.Seq, stream, m.Subject)
}

// HaltOf returns the halt that err asks for, or nil if a retry may mend it.
func HaltOf(err error) *Halt {
	if halt, ok := errors.AsType[*Halt](err); ok {
		return new(*halt)
	}
	if gap, ok := errors.AsType[*source.GapError](err); ok {
		return &Halt{Kind: SourceGap, Reason: gap.Error() + "; " + gap.Remedy()}
	}
	if changed, ok := errors.AsType[*source.SettingsError](err); ok {
		return &Halt{Kind: SourceSetting, Reason: changed.Error() + "; " + changed.Remedy()}
	}
	if gap, ok := errors.AsType[*streams.GapError](err); ok { // in one of a stage's own streams
		err = &streams.LostError{Stream: gap.Stream, Detail: fmt.Sprintf("sequences %d to %d are gone", gap.First, gap.Last)}
	}
	if lost, ok := errors.AsType[*streams.LostError](err); ok {
		return &Halt{Kind: WritesLost, Reason: lost.Error()}
	}
	if damage, ok := errors.AsType[*streams.DamageError](err); ok && strings.Contains(damage.Detail, "upgrade Millrace") {
		return &Halt{Kind: NewerBuild, Reason: damage.Error()}
	} else if ok {
		return &Halt{Kind: WritesLost, Reason: damage.Error()}
	}
	return nil
}

// HaltReason says whether err is one that no retry can mend, and if so why.
func HaltReason(err error) (reason string, halts bool) {
	if halt := HaltOf(err); halt != nil {
		return halt.Reason, true
	}
	return "", false
}

// Halt stops the pipeline, unless it has been halted or updated since this
// handle was made: a process that slept cannot undo an operator's update.
func (l *lifecycle) Halt(ctx context.Context, role string, why *Halt) error {
	return l.state.change(ctx, func(s *State) error {
		if s.Revision == l.revision && s.Halt == nil {
			s.Halt = &Halt{Kind: why.Kind, Reason: why.Reason, Role: role, Revision: s.Revision, Time: time.Now().UTC()}
		}
		return nil
	})
}
