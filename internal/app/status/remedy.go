package status

import (
	"regexp"
	"strings"
)

// bareUpdate is how a halt that does not know its pipeline's name spells the command.
var bareUpdate = regexp.MustCompile(`run millrace update( \(|$)`)

// haltRemedy returns the way on from a halt. A halt is stored as one text, perhaps
// by another build, and its last clause says what to do.
func haltRemedy(name, reason string) string {
	update := func(flags string) string { return "`millrace update " + name + flags + "`" }
	advice := "mend the cause"
	if at := strings.LastIndex(reason, "; "); at >= 0 {
		advice = reason[at+len("; "):]
	}
	switch {
	case strings.HasSuffix(advice, "--on-misaligned dead-letter`"): // the clause is half of a choice
		return "mend the publisher, and set the strays aside with " + update(" --on-misaligned dead-letter")
	case strings.Contains(advice, "--accept-gap"):
		return "raise the stream's limits if they are the cause, and record the loss and go on after it with " + update(" --accept-gap")
	case strings.HasSuffix(advice, "update --allow-gaps"): // the release's halt, which does not record which gap it met
		return "raise the stream's limits, and go past this loss and any later one with " + update(" --allow-gaps")
	case bareUpdate.MatchString(advice):
		return bareUpdate.ReplaceAllString(advice, "run "+update("")+"$1")
	case strings.Contains(advice, "millrace ") || strings.Contains(advice, "pipeline"): // it has its own command, or needs a new pipeline
		return advice
	}
	return advice + ", then run " + update("")
}

// Locate passes every remedy through a function that makes its commands reach the reader's NATS.
func (r *Report) Locate(located func(string) string) {
	for _, p := range r.Pipelines {
		if p.Halt != nil {
			p.Halt.Remedy = located(p.Halt.Remedy)
		}
		if p.Barrier != nil {
			p.Barrier.Remedy = located(p.Barrier.Remedy)
		}
		for _, s := range p.Stages {
			for i := range s.Problems {
				s.Problems[i].Remedy = located(s.Problems[i].Remedy)
			}
		}
	}
}
