package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

const (
	// blamedSkew is the load, over the mean, from which a worker is blamed for lag.
	blamedSkew = 1.5
	// blamedWait is the share of a service's time, spent waiting for the store, from which the store is blamed.
	blamedWait = 0.5
	// rejectedRun is how many records in a row must be rejected before a stage that has taken others is rejecting.
	rejectedRun = 20
)

func lagging(s Stage) Problem {
	problem := Problem{Kind: Lagging, Text: "the oldest message has waited " + span(seconds(s.LagSeconds))}
	switch k := s.Keyed; {
	case k == nil && s.Files.StoreWait >= blamedWait:
		problem.Kind = SlowStore
		problem.Text += fmt.Sprintf(", and the store is the limit: a service spends %.0f%% of its time waiting for %s", 100*s.Files.StoreWait, s.Files.To)
		problem.Remedy = "more writers would only wait too: speed the store or the link to it up, or ask less of it with fewer destinations or a larger --bundle-size"
	case s.Rate == 0:
		problem.Text += ", and no record was finished lately; the services' logs may say why"
	case k == nil:
		problem.Remedy = "if the lag does not fall, start more writers"
	case k.WorkerSkew >= blamedSkew:
		problem.Text += fmt.Sprintf(", and one worker has %.1f times the mean load", k.WorkerSkew)
		problem.Remedy = fmt.Sprintf("look for a hot key in group %d; more workers do not split a group", k.HottestGroup)
	case len(k.Workers) >= k.KeyGroups:
		problem.Text += "; each key group has a worker, so more workers would stand idle"
	default:
		problem.Remedy = "if the lag does not fall, start more keyed workers"
	}
	return problem
}

// rejecting finds a stage whose lag looks well only because it keeps nothing.
func rejecting(s Stage, progress control.Progress, state control.State) (problem Problem, is bool) {
	problem.Kind = AllRejected
	fate := "a dead letter"
	if progress.Dropped > 0 {
		fate += " or was dropped"
	}
	if s.Filtered > 0 {
		fate += ", apart from those that are filtered"
	}
	switch {
	case s.Pending+progress.Dropped == 0:
		return problem, false // someone has dealt with them
	case s.Records == 0 && s.DeadLetters+progress.Dropped > 0:
		problem.Text = "every record so far is " + fate
	case progress.Rejected >= rejectedRun:
		problem.Text = fmt.Sprintf("each of the last %s is %s", count(progress.Rejected, "record"), fate)
	default:
		return problem, false
	}
	problem.Remedy = "mend the publisher or the spec"
	if s.Pending > 0 {
		problem.Remedy += fmt.Sprintf("; `millrace dead-letters %s --stage %s --pending` gives each record's reason", state.Spec.Name, s.Name)
		if state.TakesReplays() == nil {
			problem.Remedy += fmt.Sprintf(", and once the spec is mended `millrace replay %s` takes them in", state.Spec.Name)
		}
	}
	return problem, true
}

// willing returns the processes that would run a role of the pipeline, if their build could.
func willing(processes []control.Process, s *spec.Spec, role string) []control.Process {
	return slices.DeleteFunc(slices.Clone(processes), func(p control.Process) bool {
		return !slices.Contains(p.Roles, role) ||
			len(p.Pipelines) > 0 && !slices.Contains(p.Pipelines, s.Name) ||
			role == control.KeyedWorker && s.Handler != "" && !slices.Contains(p.Handlers, s.Handler)
	})
}

// serving returns the processes that run a role of the pipeline.
func serving(processes []control.Process, s *spec.Spec, role string) []control.Process {
	return slices.DeleteFunc(willing(processes, s, role), func(p control.Process) bool { return len(s.Beyond(p.Supports)) > 0 })
}

// processProblems finds the roles that nobody has, and the errors that services retry.
func processProblems(stage control.Stage, s *spec.Spec, processes []control.Process) (problems []Problem) {
	// The shuffle runs inside keyed workers, so it is never what one has to start.
	roles, needed := []string{control.Dedupe, control.Shuffle, control.KeyedWorker}, []string{control.KeyedWorker}
	if stage == control.Files {
		roles = []string{control.Dedupe, control.Writer, control.Finalizer}
		if needed = roles[1:]; s.External {
			needed = []string{control.Finalizer}
		}
	}
	for _, role := range needed {
		if len(serving(processes, s, role)) > 0 {
			continue
		}
		if s.Batch { // the services cannot read its input, or end it
			problems = append(problems, Problem{Kind: NoProcess, Text: "its run has stopped before the end", Remedy: "repeat the `millrace run` command that made it"})
			break
		}
		problems = append(problems, unserved(role, s, willing(processes, s, role)))
	}
	for _, process := range processes {
		for _, t := range process.Troubles {
			if t.Pipeline == s.Name && (t.Role == "" || slices.Contains(roles, t.Role)) {
				problems = append(problems, Problem{
					Kind: Outage, Text: fmt.Sprintf("%s %s is retrying: %s", cmp.Or(t.Role, "process"), process.ID, t.Error), Since: t.Since,
				})
			}
		}
	}
	return problems
}

// storeWaits returns the greatest share of a service's time that goes in waiting
// for the pipeline's target, and a problem if the target has stopped answering.
func storeWaits(name string, processes []control.Process) (share float64, problems []Problem) {
	var waiting []string
	hung := Problem{Kind: HungStore, Remedy: "bring the store or the link to it back; events wait in NATS, and the stage goes on by itself"}
	for _, process := range processes {
		for _, w := range process.Stores {
			if w.Pipeline != name {
				continue
			}
			if share = max(share, w.Share); w.SilentSince.IsZero() {
				continue
			}
			if waiting = append(waiting, w.Role+" "+process.ID); hung.Since.IsZero() || w.SilentSince.Before(hung.Since) {
				hung.Since = w.SilentSince
			}
			hung.Text = fmt.Sprintf("the store of %s has answered no request of %s", w.Target, join(waiting))
		}
	}
	if len(waiting) > 0 {
		problems = append(problems, hung)
	}
	return share, problems
}

func unserved(role string, s *spec.Spec, tooOld []control.Process) Problem {
	switch {
	case len(tooOld) > 0:
		p := tooOld[0]
		return Problem{
			Kind: OldBuild, Text: fmt.Sprintf("%s %s (version %s) lacks %s, which this pipeline requires", role, p.ID, p.Version, join(s.Beyond(p.Supports))),
			Remedy: "start a " + role + " of this build, beside it or in its place",
		}
	case role == control.KeyedWorker && s.Handler != "":
		return Problem{
			Kind: NoHandler, Text: fmt.Sprintf("no live keyed-worker has the handler %q", s.Handler),
			Remedy: "start keyed-worker from a binary that passes it to millrace.Main, or a service that gives it to millrace.Serve",
		}
	}
	return Problem{Kind: NoProcess, Text: "no live " + role + " serves this pipeline", Remedy: "start `millrace " + role + "`"}
}

// workerProblems leaves out unowned groups that another problem explains.
func workerProblems(name string, k *Keyed, explained bool) (problems []Problem) {
	for _, w := range k.Workers {
		if w.Retrying == "" {
			continue
		}
		const lead = "key group" // of each line; an older build leaves the line breaks in a handler's error
		for i, line := range strings.Split(w.Retrying, "\n"+lead) {
			if i > 0 {
				line = lead + line
			}
			problems = append(problems, Problem{Kind: Retrying, Text: fmt.Sprintf("on worker %s, %s", w.ID, line)})
		}
	}
	if len(problems) > 0 {
		problems[len(problems)-1].Remedy = "mend what the handler fails on, and the group goes on by itself; or make a dead letter of that event with `millrace skip " + name + "`"
	}
	if len(k.Unowned) > 0 && !explained {
		problems = append(problems, Problem{
			Kind: Unowned, Text: "no worker owns key groups " + ranges(k.Unowned),
			Remedy: "workers that share the groups out take them within seconds; with --index, start the missing worker",
		})
	}
	return problems
}
