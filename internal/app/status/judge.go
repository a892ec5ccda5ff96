package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// lagPatience is how long a message may wait, beyond two of its stage's
// intervals, before the stage is behind.
const lagPatience = 10 * time.Second

// judge turns facts into a verdict and its reasons. It asks nobody anything.
func judge(f facts, processes []control.Process, now time.Time) Pipeline {
	state := f.state
	p := Pipeline{
		Name: state.Spec.Name, ID: state.ID, Revision: state.Revision, Created: state.Created,
		Phase: state.Phase, Health: Done, Source: f.source, Last: f.last, Stages: []Stage{}, Requires: state.Spec.Requires,
		Stop: state.Source.Stop,
	}
	if len(f.stages) > 0 {
		p.Revisions, p.Barrier = state.History(), describeBarrier(state)
	}
	for _, s := range f.stages {
		stage := judgeStage(f, s, processes, now)
		p.Stages, p.Health = append(p.Stages, stage), worse(p.Health, stage.Health)
	}
	if f.err != nil {
		p.Error, p.Health = f.err.Error(), Unknown
	}
	if halt := state.Halt; halt != nil {
		remedy := haltRemedy(p.Name, halt.Reason)
		if halt.Kind == control.SpecDamaged {
			remedy = "restore stream " + layout.Registry + " from a backup"
		} else if state.ID == "" {
			remedy = "the stored spec cannot be read: use the build that wrote it"
		}
		p.Health, p.Halt = Halted, &Halt{Kind: string(halt.Kind), Reason: halt.Reason, Remedy: remedy, Role: halt.Role, Time: halt.Time}
	}
	return p
}

func worse(a, b Health) Health { return slices.MinFunc([]Health{a, b}, worstFirst) }

func judgeStage(f facts, s stageFacts, processes []control.Process, now time.Time) Stage {
	settings, progress := &f.state.Spec, s.progress
	stage := Stage{
		Name: s.name, Leader: progress.Leader, Reported: progress.Time, Through: progress.Through,
		Records: progress.Records, DeadLetters: progress.DeadLetters, Tally: progress.Tally, Causes: sortCauses(progress.Causes), Problems: []Problem{},
		Reading: s.reading, Pending: f.state.Pending(s.name, progress),
	}
	if settled := f.state.Replays.Of(s.name).Settled; settled > progress.Settled && !progress.Done {
		stage.Settling = settled - progress.Settled
	}
	if last := cmp.Or(s.lastOutput, f.last); s.oldestSeq > 0 && s.oldestSeq <= last {
		stage.Lag, stage.LagSeconds = last-s.oldestSeq+1, max(now.Sub(s.oldestTime), 0).Seconds()
	}
	running := !progress.Done && f.state.Halt == nil && !f.state.Paused()
	if s.name == control.Files {
		stage.Files = &Files{
			To: settings.To, WindowSeconds: settings.Window.Seconds(), Bundles: progress.Bundles,
			Commits: progress.Commits, Files: progress.Files, Bytes: progress.Bytes, Watermark: progress.Watermark,
			Unfilled: f.state.Unfilled(), Table: progress.Table, Upkeep: progress.Upkeep,
		}
	} else {
		// A report outlives the workers that it names.
		if !running || len(serving(processes, settings, control.KeyedWorker)) == 0 {
			progress.Workers = nil
		}
		stage.Keyed = describeKeyed(settings, progress)
		stage.Keyed.CountedFrom = f.state.Since
	}
	switch {
	case progress.Done:
		stage.Health = Done
		return stage
	case f.state.Halt != nil:
		stage.Health = Halted
		return stage
	case f.state.Paused():
		if stage.Health = Paused; stage.Keyed != nil {
			stage.Keyed.Unowned = []int{} // none is meant to have an owner
		}
		return stage
	}
	stage.Health, stage.Rate, stage.Waiting = KeepingUp, progress.Throughput.At(now), progress.Waiting
	if s.filling && settings.Batch {
		stage.Waiting = fmt.Sprintf("a full bundle (%s) or the end of the run's input; nothing is committed before the end", &settings.BundleSize)
	} else if s.filling {
		stage.Waiting = fmt.Sprintf("a full bundle (%s) or `millrace end %s`; nothing is committed before the end", &settings.BundleSize, settings.Name)
	}
	stage.Problems = append(stage.Problems, processProblems(s.name, settings, processes)...)
	if stage.Files != nil {
		var hung []Problem
		stage.Files.StoreWait, hung = storeWaits(settings.Name, processes)
		stage.Problems = append(stage.Problems, hung...)
	} else {
		stage.Problems = append(stage.Problems, workerProblems(settings.Name, stage.Keyed, len(stage.Problems) > 0)...)
		if len(stage.Problems) > 0 {
			stage.Waiting = "" // the leader's words for the same
		}
	}
	if len(stage.Problems) > 0 {
		stage.Health = Blocked
	}
	if problem, is := rejecting(stage, progress, f.state); is {
		stage.Health, stage.Problems = worse(stage.Health, Rejecting), append(stage.Problems, problem)
	}
	switch {
	case !s.read:
		stage.Health = Unknown
	case stage.Health != Blocked && stage.Lag > 0 && !s.filling && now.Sub(s.due) > patience(s.name, settings):
		stage.Health, stage.Problems = worse(stage.Health, Behind), append(stage.Problems, lagging(stage))
	}
	return stage
}

// patience is how long a message may wait in a stage that keeps up.
func patience(stage control.Stage, s *spec.Spec) time.Duration {
	if stage == control.Files {
		return lagPatience + 2*s.BundleInterval
	}
	return lagPatience + 2*s.CommitInterval
}

func describeKeyed(s *spec.Spec, progress control.Progress) *Keyed {
	k := &Keyed{
		Key: s.Key, Aggregate: s.Aggregate, Handler: s.Handler, KeyGroups: s.KeyGroups,
		Keys: progress.Keys, Misaligned: progress.Misaligned, Dropped: progress.Dropped, Outputs: progress.Outputs,
		Late: progress.Late, Watermark: progress.Watermark,
		Workers: []Worker{}, Unowned: []int{}, Load: make([]int64, s.KeyGroups),
	}
	copy(k.Load, progress.Load)
	owned := make([]bool, s.KeyGroups)
	var loads []int64
	for _, reported := range progress.Workers {
		w := Worker{ID: reported.ID, Groups: []int{}, Retrying: reported.Retrying}
		for _, g := range slices.Sorted(slices.Values(reported.Groups)) {
			if g >= 0 && g < len(owned) && !owned[g] {
				owned[g], w.Groups, w.Load = true, append(w.Groups, g), w.Load+k.Load[g]
			}
		}
		k.Workers, loads = append(k.Workers, w), append(loads, w.Load)
	}
	slices.SortFunc(k.Workers, func(a, b Worker) int { return strings.Compare(a.ID, b.ID) })
	for g := range owned {
		if !owned[g] && !progress.Done {
			k.Unowned = append(k.Unowned, g)
		}
	}
	k.GroupSkew, k.HottestGroup = skew(k.Load)
	k.WorkerSkew, _ = skew(loads)
	return k
}

// skew returns the greatest load over the mean, and its index.
func skew(loads []int64) (ratio float64, at int) {
	var total int64
	for i, load := range loads {
		if total += load; load > loads[at] {
			at = i
		}
	}
	if total <= 0 {
		return 0, 0
	}
	return float64(loads[at]) * float64(len(loads)) / float64(total), at
}

func sortCauses(counts map[string]int64) []Cause {
	causes := make([]Cause, 0, len(counts))
	for cause, count := range counts {
		causes = append(causes, Cause{cause, count})
	}
	slices.SortFunc(causes, func(a, b Cause) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.Cause, b.Cause))
	})
	return causes
}
