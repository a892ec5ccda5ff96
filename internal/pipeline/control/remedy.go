package control

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// continuing is in every remedy that has create take the target over.
const continuing = " --continue --to "

// Explain is HaltReason for an error of one of the pipeline's stages, with the way
// on from writes that NATS has lost, or holds damaged.
func (p *Pipeline) Explain(ctx context.Context, stage Stage, err error) (reason string, halts bool) {
	reason, halts = HaltReason(err)
	_, lost := lossOf(err)
	if damage, ok := errors.AsType[*streams.DamageError](err); ok {
		lost = !strings.Contains(damage.Detail, "upgrade Millrace")
	}
	if lost {
		reason += "; " + p.LossRemedy(ctx, stage)
	}
	return reason, halts
}

// LossRemedy is the way on for a stage whose writes NATS has lost.
func (p *Pipeline) LossRemedy(ctx context.Context, stage Stage) string {
	name := p.Spec.Name
	_, err := p.Source.Last(ctx)
	_, remade := errors.AsType[*source.RemadeError](err)
	sourceGone := !p.Spec.OwnsSource() && (remade || errors.Is(err, jetstream.ErrStreamNotFound))

	restore, command := "restore NATS from a backup that was taken while the pipeline was paused", "millrace create "+name+continuing+spec.Quote(p.Spec.To)
	if sourceGone {
		restore, command = fmt.Sprintf("restore stream %s and run `millrace update %s`", p.Source.Stream, name), command+" --start all"
	}
	switch {
	case p.Spec.External:
		return "restore NATS from a later backup, or have the writers write again to a pipeline with another --to"
	case !p.Spec.HasFiles() && p.Spec.OwnsSource():
		return fmt.Sprintf("%s (`millrace state %s` prints what is left of its state)", restore, name)
	case !p.Spec.HasFiles():
		return restore + ", or create a pipeline with these settings under another name, which builds its state from what the source holds"
	case !p.Spec.HasKeyed() && !p.CanRejoin():
		return fmt.Sprintf("%s, or go on with no memory of earlier duplicates by `%s --fresh-state`", restore, command)
	case p.Spec.HasKeyed() && (sourceGone || stage == Keyed || !p.CanRejoin()):
		return fmt.Sprintf("%s, or save what `millrace state %s` prints and go on with the files and an empty state by `%s --fresh-state`", restore, name, command)
	case sourceGone:
		return fmt.Sprintf("%s, or go on with the messages of a new stream of that name by `%s`", restore, command)
	}
	return "`" + command + "` goes on from the target's last commit, and doubles nothing"
}

// AdvisesContinuing reports whether the way on from the halt is to take the target over.
func (h *Halt) AdvisesContinuing() bool { return h != nil && strings.Contains(h.Reason, continuing) }

// LostTargetRemedy is the way on for a pipeline whose target is gone.
func (p *Pipeline) LostTargetRemedy() string {
	remedy := fmt.Sprintf("mount or restore it and run `millrace update %s`", p.Spec.Name)
	if p.Spec.External {
		return remedy
	}
	return remedy + ", or if it is gone for good, " + p.Rescue()
}

// Rescue says how to save the events that the source still holds, for a pipeline that cannot go on.
func (p *Pipeline) Rescue() string {
	from := "--stream " + p.Source.Stream
	if subjects := p.Spec.Subjects; p.Spec.OwnsSource() {
		from += " --subjects " + spec.Quote(p.In().Subject()+","+p.In().Subject(">"))
	} else if len(subjects) > 0 {
		from += " --subjects " + spec.Quote(strings.Join(subjects, ","))
	}
	return fmt.Sprintf("`millrace run %s --to %s` saves the events that NATS still has", from, spec.Quote(p.Spec.To+"-rescued"))
}
