package control

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// continuing is in every remedy that has create take the target over.
const continuing = " --continue --to "

// Explain returns the halt that an error of one of the pipeline's stages asks for, or nil.
// The last clause of its reason, after "; ", is the way on.
func (p *Pipeline) Explain(ctx context.Context, stage Stage, err error) *Halt {
	halt := HaltOf(err)
	if halt == nil {
		return nil
	}
	if halt.Kind == WritesLost && p.sourceGone(ctx) {
		halt.Kind = SourceGone
	}
	if remedy := p.remedy(halt, stage); remedy != "" {
		halt.Reason += "; " + remedy
	}
	return halt
}

// Mend is what to do by hand about a halt of this kind, if anything undoes its cause.
func (k HaltKind) Mend() string {
	return map[HaltKind]string{
		NameTaken:      "Millrace replaces nothing that it did not write: move that away",
		TempLost:       "put the right object back",
		PlanStuck:      "put the right object back",
		TargetGone:     "mount or restore it",
		TargetDamaged:  "restore that object",
		ForeignMessage: "remove that message",
		NewerBuild:     "upgrade every service",
	}[k]
}

func (p *Pipeline) remedy(halt *Halt, stage Stage) string {
	mend := fmt.Sprintf("%s and run `millrace update %s`", halt.Kind.Mend(), p.Spec.Name)
	switch kind := halt.Kind; {
	case kind == SourceGap, kind == SourceSetting, kind == Misaligned, kind == TooManyFiles, kind == TableBroken:
		return "" // the reason has it
	case kind == WritesLost, kind == SourceGone:
		return p.lossRemedy(stage, kind == SourceGone, !strings.Contains(halt.Reason, p.States().Name()))
	case kind == NameTaken, kind == ForeignMessage, kind == NewerBuild:
		return mend
	case p.Spec.External && kind.Mend() == "":
		return rewrite
	case p.Spec.External:
		return mend + ", or " + rewrite
	case kind == TempLost && p.Spec.OwnsSource():
		return mend + ", or if it is gone for good, " + p.takeOver(" --yes") + " goes on without its records, and notes how many they were"
	case kind == TempLost:
		return mend + ", or if it is gone for good, " + p.takeOver("") + " reads the source again from the target's last commit"
	case kind == TargetDamaged:
		return mend + ", or move away what is left of it, and " + p.takeOver("") + " goes on from the rest"
	case kind == TargetGone:
		return p.LostTargetRemedy() + ", and if only that file is gone, " + p.takeOver("") + " makes it again"
	case kind == PlanStuck:
		return mend + ", or if it is gone for good, " + p.Rescue()
	case kind == TargetTaken:
		return p.Rescue() + ", and this pipeline can then be deleted"
	}
	return "every temp object stays in the target, and " + p.Rescue()
}

// rewrite is the way on where only the writers of an --external pipeline have the records.
const rewrite = "have the writers write again to a pipeline with another --to"

// takeOver quotes the command with which the pipeline goes on from its target.
func (p *Pipeline) takeOver(flags string) string {
	if !p.CanRejoin() {
		return p.startAfresh(flags)
	}
	return "`millrace create " + p.Spec.Name + continuing + spec.Quote(p.Spec.To) + flags + "`"
}

// startAfresh is takeOver for a pipeline that cannot keep its state.
func (p *Pipeline) startAfresh(flags string) string {
	if p.Spec.WritesOutputs() && !p.Spec.OwnsSource() && !strings.Contains(flags, "--start") {
		flags += " --start new" // its files do not say how far the source was read
	}
	return "`millrace create " + p.Spec.Name + continuing + spec.Quote(p.Spec.To) + flags + " --fresh-state`"
}

func (p *Pipeline) sourceGone(ctx context.Context) bool {
	_, err := p.Source.Last(ctx)
	_, remade := errors.AsType[*source.RemadeError](err)
	return !p.Spec.OwnsSource() && (remade || errors.Is(err, jetstream.ErrStreamNotFound))
}

// LossRemedy is the way on for a stage whose writes NATS has lost.
func (p *Pipeline) LossRemedy(ctx context.Context, stage Stage) string {
	return p.lossRemedy(stage, p.sourceGone(ctx), true)
}

func (p *Pipeline) lossRemedy(stage Stage, sourceGone, stateReadable bool) string {
	restore, flags, save := "restore NATS from a backup that was taken while the pipeline was paused", "", ""
	if sourceGone {
		restore, flags = fmt.Sprintf("restore stream %s and run `millrace update %s`", p.Source.Stream, p.Spec.Name), " --start all"
	}
	if stateReadable {
		save = fmt.Sprintf("save what `millrace state %s` prints and ", p.Spec.Name)
	}
	switch {
	case p.Spec.External:
		return "restore NATS from a later backup, or " + rewrite
	case !p.Spec.HasFiles():
		return fmt.Sprintf("%s, or %sbuild a state from what the source holds by %s", restore, save, p.rebuild())
	case !p.Spec.HasKeyed() && !p.CanRejoin():
		return fmt.Sprintf("%s, or go on with no memory of earlier duplicates by %s", restore, p.startAfresh(flags))
	case p.Spec.HasKeyed() && (sourceGone || stage == Keyed || !p.CanRejoin()):
		remedy := fmt.Sprintf("%s, or %sgo on with the files and an empty state by %s", restore, save, p.startAfresh(flags))
		if !sourceGone && !p.Spec.OwnsSource() {
			remedy += ", beside which " + p.rebuild() + " builds the state again from what the source holds"
		}
		return remedy
	case sourceGone:
		return fmt.Sprintf("%s, or go on with the messages of a new stream of that name by %s", restore, p.takeOver(flags))
	}
	return p.takeOver("") + " goes on from the target's last commit, and doubles nothing"
}

// rebuild quotes the command that makes a second pipeline with this one's keyed stage and source.
func (p *Pipeline) rebuild() string {
	s := p.Spec.KeyedOnly()
	if s.OwnsSource() {
		s.Stream = p.Source.Stream
	} else if s.Start == spec.StartNew {
		s.Start = strconv.FormatUint(p.Source.First, 10)
	}
	return "`millrace create " + s.Name + "-rebuilt" + s.CreateArgs() + "`"
}

// AdvisesContinuing reports whether a way on from the halt is to take the target over.
func (h *Halt) AdvisesContinuing() bool { return h != nil && strings.Contains(h.Reason, continuing) }

// LostTargetRemedy is the way on for a pipeline whose target is gone.
func (p *Pipeline) LostTargetRemedy() string {
	remedy := fmt.Sprintf("%s and run `millrace update %s`", TargetGone.Mend(), p.Spec.Name)
	if p.Spec.External {
		return remedy
	}
	return remedy + ", or if it is gone for good, " + p.Rescue()
}

// Rescue says how to save the events that the source still holds, for a pipeline that cannot go on.
func (p *Pipeline) Rescue() string {
	from := "--stream " + p.Source.Stream
	if subjects := p.Spec.Subjects; len(subjects) > 0 {
		from += " --subjects " + spec.Quote(strings.Join(subjects, ","))
	}
	if p.Spec.AllowGaps {
		from += " --allow-gaps"
	}
	return fmt.Sprintf("`millrace run %s --to %s` saves the events that NATS still has", from, spec.Quote(p.Spec.To+"-rescued"))
}
