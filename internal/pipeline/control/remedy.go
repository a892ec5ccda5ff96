package control

import (
	"fmt"
	"strings"
)

// LostTargetRemedy is the way on for a pipeline whose target is gone. Where is
// the flags with which a command reaches this NATS.
func (p *Pipeline) LostTargetRemedy(where string) string {
	remedy := fmt.Sprintf("mount or restore it, then run `millrace update %s%s`", p.Spec.Name, where)
	from := "--stream " + p.Source.Stream
	switch {
	case p.Spec.External:
		return remedy
	case p.Spec.OwnsSource():
		from += fmt.Sprintf(" --subjects '%s,%s'", p.In().Subject(), p.In().Subject(">"))
	case len(p.Spec.Subjects) > 0:
		from += fmt.Sprintf(" --subjects '%s'", strings.Join(p.Spec.Subjects, ","))
	}
	return fmt.Sprintf("%s. If it is gone for good, `millrace run %s --to ANOTHER%s` saves the events that NATS still has", remedy, from, where)
}
