package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/streams"
)

// Halt is why a pipeline has stopped until someone updates it. As an error, it
// asks for that.
type Halt struct {
	Reason   string    `json:"reason"`
	Role     string    `json:"role,omitempty"`
	Revision int       `json:"revision"`
	Time     time.Time `json:"time"`

	lost bool // NATS has lost writes, and Reason lacks the remedy
}

func (h *Halt) Error() string { return h.Reason }

// Haltf returns the error with which a loop halts its pipeline. The text says
// what happened and what to do about it.
func Haltf(format string, args ...any) error {
	return &Halt{Reason: fmt.Errorf(format, args...).Error()}
}

// Lostf is Haltf for writes that NATS has lost. Explain adds the remedy, which depends on the pipeline.
func Lostf(format string, args ...any) error {
	return &Halt{Reason: fmt.Errorf(format, args...).Error(), lost: true}
}

// lossOf says what NATS has lost, if that is what err is about.
func lossOf(err error) (loss string, ok bool) {
	if halt, ok := errors.AsType[*Halt](err); ok {
		return halt.Reason, halt.lost
	}
	if _, ok := errors.AsType[*source.GapError](err); ok {
		return "", false
	}
	if gap, ok := errors.AsType[*streams.GapError](err); ok { // in one of a stage's own streams
		err = &streams.LostError{Stream: gap.Stream, Detail: fmt.Sprintf("sequences %d to %d are gone", gap.First, gap.Last)}
	}
	if lost, ok := errors.AsType[*streams.LostError](err); ok {
		return lost.Error(), true
	}
	return "", false
}

// HaltReason says whether err is one that no retry can mend, and if so why.
func HaltReason(err error) (reason string, halts bool) {
	if halt, ok := errors.AsType[*Halt](err); ok {
		return halt.Reason, true
	}
	if gap, ok := errors.AsType[*source.GapError](err); ok {
		return gap.Error() + "; " + gap.Remedy(), true
	}
	if changed, ok := errors.AsType[*source.SettingsError](err); ok {
		return changed.Error() + "; " + changed.Remedy(), true
	}
	if loss, ok := lossOf(err); ok {
		return loss, true
	}
	if damage, ok := errors.AsType[*streams.DamageError](err); ok {
		return damage.Error(), true
	}
	return "", false
}

// Halt stops the pipeline, unless it has been halted or updated since this
// handle was made: a process that slept cannot undo an operator's update.
func (l *lifecycle) Halt(ctx context.Context, role, reason string) error {
	return l.state.change(ctx, func(s *State) error {
		if s.Revision == l.revision && s.Halt == nil {
			s.Halt = &Halt{Reason: reason, Role: role, Revision: s.Revision, Time: time.Now().UTC()}
		}
		return nil
	})
}
