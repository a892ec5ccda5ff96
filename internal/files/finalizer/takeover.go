package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/share"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/objstore"
)

// mostRaces is how often a takeover tries again after the old finalizer has claimed a round first.
const mostRaces = 100

var (
	// ErrComplete means that the target holds an unwindowed write that has ended, to which nothing can be added.
	ErrComplete = errors.New("it holds an unwindowed write that is complete")
	// ErrChanged means that the target has got other settings since the pipeline was given its own.
	ErrChanged = errors.New("its pipeline has changed meanwhile; give this command again")
	errRaced   = errors.New("another finalizer keeps committing to the target")
)

// Standing is how far a target's history reaches into its source.
type Standing struct {
	Through uint64
	Mark    record.Mark
	Doubt   commit.Doubt
	// Missing is a waiting temp object that is gone, if that is the cause of the Doubt.
	Missing string
	// AtSeam says that nothing has been committed since a seam.
	AtSeam bool
}

// Course is how a pipeline goes on from a Standing.
type Course struct {
	// Start, unless 0, is the first sequence after a seam.
	Start uint64
	// Origin is what the pipeline's state is to hold about its source.
	Origin source.Origin
	// Rereads says that the source surely holds all that came after the Standing.
	Rereads bool
}

// Succession is a pipeline's taking over of its target.
type Succession struct {
	Pipeline *control.Pipeline
	Store    objstore.Store
	Catalogs table.Access
	// From is the ID of the pipeline whose state it was given.
	From string
	// First is the source sequence at which the target's history began.
	First uint64
	// InPlace says that the pipeline has run before, and so NATS may know more than the target.
	InPlace bool
	// Decide may refuse. It is asked again whenever the target has moved on.
	Decide func(context.Context, Standing) (Course, error)
}

// Succeeded is the outcome of a takeover.
type Succeeded struct {
	target.Takeover
	// Position is where the pipeline goes on.
	Position control.Position
	// Unclaimed is the number of objects that were moved to commit.UnclaimedDir.
	Unclaimed int
}

// takeover is a term that makes one round, on behalf of a pipeline that no service runs.
type takeover struct {
	*term
	Succession
	own       []byte // the checkpoint of what NATS knows, if that fits the target
	announced int64  // the first commit whose event this pipeline owes
	course    Course
	unclaimed int
}

// TakeOver finishes the target's last round, claims the next for the pipeline, and
// gives the pipeline's logs the position after it. The pipeline must be halted, or
// not yet open. Whatever interrupts it, the next takeover goes on from there.
func TakeOver(ctx context.Context, s Succession) (*Succeeded, error) {
	p := s.Pipeline.For(control.Files)
	config, err := configOf(p)
	if err != nil {
		return nil, err
	}
	t := &takeover{Succession: s, announced: math.MaxInt64}
	t.term = &term{Service: New(nil, "takeover"), p: p, store: share.Watched(s.Store), config: config, silent: true}
	t.term.Catalogs, t.log = s.Catalogs, p.Meta().Log(p.Meta().Subject(checkpointSubject))
	if err := t.claimLog(ctx); err != nil {
		return nil, fmt.Errorf("claiming the checkpoint log: %w", err)
	}
	if err := s.Pipeline.ConfirmStopped(ctx); err != nil {
		return nil, err
	}
	if s.InPlace {
		if err := t.drain(ctx); err != nil {
			return nil, err
		}
	}
	plan, err := t.claimNext(ctx)
	if err != nil {
		return nil, err
	}
	if err := t.complete(ctx, plan, false); err != nil {
		return nil, err
	}
	if err := t.putOwner(ctx, t.commits); err != nil {
		return nil, err
	}
	if err := t.seed(ctx); err != nil {
		return nil, err
	}
	return &Succeeded{target.TakeoverOf(plan.Last().Header), t.position(t.course), t.unclaimed}, nil
}

// claimLog drops a checkpoint log whose last message is damaged. The target has all that the takeover needs.
func (t *takeover) claimLog(ctx context.Context) error {
	_, err := t.log.Claim(ctx, t.process)
	damage, ok := errors.AsType[*streams.DamageError](err)
	if !ok || control.HaltOf(err).Kind != control.WritesLost {
		return err
	}
	if err := t.p.Meta().Purge(ctx, damage.Subject, damage.Seq+1); err != nil {
		return err
	}
	t.log = t.p.Meta().Log(damage.Subject)
	_, err = t.log.Claim(ctx, t.process)
	return err
}

func (t *takeover) position(course Course) control.Position {
	seed := t.gatherer.Seed()
	return control.Position{Origin: course.Origin, Through: seed.Source.Last, Settled: seed.Settled, Seam: course.Start > 0}
}

// drain takes the results that NATS still has, for as long as they fit the target.
// The pipeline's own stream is trimmed behind them, so they may be the only record of those events.
func (t *takeover) drain(ctx context.Context) error {
	err := t.takeResults(ctx, math.MaxUint64)
	if halt := control.HaltOf(err); halt != nil && halt.Kind == control.TempLost && t.read > 0 {
		// Again, up to the result that made the round due. Its bundle was never reported, so the source still has it.
		err = t.takeResults(ctx, t.read-1)
	}
	if _, halts := control.HaltReason(err); err != nil && !halts {
		return err
	}
	if t.gatherer != nil && t.gatherer.Status().Commits == t.commits {
		t.own = t.gatherer.Checkpoint(t.committed)
	}
	t.announced, _, err = t.nextEvent(ctx, t.p.Committed().Fence(t.p.Committed().Subject()))
	return err
}

func (t *takeover) takeResults(ctx context.Context, last uint64) error {
	t.read, t.committed = 0, commit.Committed{}
	if err := t.load(ctx); err != nil {
		t.gatherer = nil
		return err
	}
	last = min(last, t.history.results)
	if _, err := t.settle(ctx, externalEnd{}); err != nil || t.read >= last {
		return err
	}
	for m, err := range t.p.Results().Messages(ctx, streams.Range{From: t.read + 1, To: last}) {
		if err != nil {
			return err
		}
		if ended, err := t.take(ctx, delivery{messages: []streams.Message{*m}}, externalEnd{}); ended || err != nil {
			return err
		}
	}
	return nil
}

// claimNext returns the takeover's plan, once that stands.
func (t *takeover) claimNext(ctx context.Context) (*commit.Plan, error) {
	failedAt := int64(-1)
	for range mostRaces {
		head, err := target.ReadHead(ctx, t.store)
		if err != nil {
			return nil, err
		}
		plan, err := t.claim(ctx, head)
		// A finalizer that is alive deletes the temp objects of the rounds that it finishes.
		_, refused := errors.AsType[*spec.Error](err)
		_, halts := control.HaltReason(err)
		if !errors.Is(err, errRaced) && (!halts && !refused || failedAt == head.Next) {
			return plan, err
		}
		failedAt = head.Next
	}
	return nil, errRaced
}

func (t *takeover) claim(ctx context.Context, head *target.Head) (*commit.Plan, error) {
	if err := t.adopt(ctx, head); err != nil {
		return nil, err
	}
	if head.Ended && !t.p.Spec.Windowed() {
		return nil, cmp.Or(t.mark(ctx, ""), ErrComplete)
	}
	standing, err := t.standing(ctx, head)
	if err != nil {
		return nil, err
	}
	course, err := t.Decide(ctx, standing)
	if err != nil {
		return nil, err
	}
	t.course = course
	change := commit.Takeover{Pipeline: head.Pipeline, PipelineID: head.ID, Keeps: !course.Rereads}
	if course.Start > 0 {
		change.Seam = &commit.Seam{Stream: t.p.Source.Stream, Start: course.Start}
	}
	round, err := t.gatherer.TakeOver(change)
	if err != nil {
		return nil, err
	}
	plan, err := round.Plan()
	if err != nil {
		return nil, err
	}
	if err := t.checkPlan(ctx, round, plan); err != nil {
		return nil, err
	}
	state, err := t.Pipeline.CopyAfter(ctx, t.position(course))
	if err != nil {
		return nil, err
	}
	plan.Handover = t.gatherer.Handover(round, t.committed, state)
	// A later takeover by this pipeline either shows here, or has not yet claimed this round.
	if err := t.checkFence(ctx); err != nil {
		return nil, err
	}
	// Under the old pipeline's ID, where its finalizers of any build meet it.
	if err := t.store.Create(ctx, commit.PlanKey(head.ID, round.First), plan.Encode()); errors.Is(err, objstore.ErrExists) {
		return nil, errRaced
	} else if err != nil {
		return nil, fmt.Errorf("claiming commit %d: %w", round.First, err)
	}
	if made, err := t.exists(ctx, commit.ManifestKey(round.First)); made || err != nil {
		return nil, cmp.Or(err, errRaced)
	}
	return plan, nil
}

// adopt finishes the last round, and takes up the state after it.
func (t *takeover) adopt(ctx context.Context, head *target.Head) (err error) {
	if t.InPlace && t.announced > head.Next {
		return spec.Errorf("it has %d commits, but pipeline %s has announced %d; restore the target, then run `millrace update %[2]s`, or else %[4]s",
			head.Next, t.p.Spec.Name, t.announced, t.Pipeline.Rescue())
	}
	if head.ID != t.From && head.ID != t.p.ID {
		return ErrChanged
	}
	handover := head.Handover()
	t.gatherer, t.committed, t.commits = commit.NewGatherer(t.config), commit.Committed{}, head.Next
	if handover != nil {
		state, err := control.DecodeCopy(head.Pipeline, handover.State)
		if err != nil || state.Ahead(t.p.State()) {
			return cmp.Or(err, ErrChanged)
		}
		defer func() { t.gatherer.Rewindow(state.Spec.Window) }() // whichever checkpoint is chosen
		restored, committed, err := commit.Restore(t.config, handover.Checkpoint)
		if err != nil {
			return fmt.Errorf("%s: %w", head.PlanKey, err)
		}
		t.gatherer, t.committed = restored, committed
	}
	if head.Plan != nil {
		if err := t.complete(ctx, head.Plan, true); err != nil {
			return err
		}
	}
	if t.own != nil && head.ID == t.p.ID {
		own, committed, err := commit.Restore(t.config, t.own)
		if err == nil && own.Status().Commits == head.Next && own.Status().Bundles >= t.gatherer.Status().Bundles {
			if better, err := t.prefers(ctx, own); better || err != nil {
				t.gatherer, t.committed = own, committed
				return err
			}
		}
	}
	if handover == nil {
		return t.recall(ctx)
	}
	return nil
}

// prefers reports whether what NATS knows is better than the target's last round. With a
// temp object lost, it is so only if the source has been trimmed, and cannot be read again from there.
func (t *takeover) prefers(ctx context.Context, own *commit.Gatherer) (bool, error) {
	if lost, err := t.findLost(ctx, own); len(lost) == 0 || !t.p.Spec.OwnsSource() {
		return len(lost) == 0, err
	}
	reported, err := t.p.Progress(ctx, control.Files)
	return reported.Through > t.gatherer.Status().Through, err
}

// recall stands in for a handover with what the manifests tell.
func (t *takeover) recall(ctx context.Context) error {
	t.committed = commit.Committed{}
	for m, err := range target.Manifests(ctx, t.store) {
		if err != nil {
			return err
		} else if m.Commit >= t.commits {
			return errRaced
		}
		if err := t.gatherer.Recall(m); err != nil {
			return fmt.Errorf("%s: %w", commit.ManifestKey(m.Commit), err)
		}
		t.committed.Add(m)
	}
	return nil
}

func (t *takeover) standing(ctx context.Context, head *target.Head) (s Standing, err error) {
	t.gatherer.Begin(t.First)
	lost, err := t.findLost(ctx, t.gatherer)
	if err != nil {
		return s, err
	}
	if len(lost) > 0 {
		s.Missing = lost[0]
		t.gatherer.Abandon(func(f commit.File) bool { _, found := slices.BinarySearch(lost, f.Temp); return found })
	}
	status := t.gatherer.Status()
	s.Through, s.Mark, s.Doubt = status.Through, status.Mark, t.gatherer.Doubt()
	if head.Plan != nil {
		last := head.Plan.Last().Takeover
		s.AtSeam = last != nil && last.Seam != nil && last.NextBundle == status.Bundles
	}
	return s, nil
}

// findLost returns, in order, the waiting objects that are gone or have another size.
func (t *takeover) findLost(ctx context.Context, g *commit.Gatherer) ([]string, error) {
	waits := g.Waits()
	lost := make([]string, len(waits))
	err := each(ctx, len(waits), func(ctx context.Context, i int) error {
		info, err := t.store.Stat(ctx, waits[i].Temp)
		if errors.Is(err, objstore.ErrNotFound) || err == nil && info.Size != waits[i].Size {
			lost[i], err = waits[i].Temp, nil
		}
		return err
	})
	return slices.DeleteFunc(lost, func(key string) bool { return key == "" }), err
}

// complete does what is left of a round, after which the gatherer stands.
func (t *takeover) complete(ctx context.Context, plan *commit.Plan, resumed bool) error {
	last := plan.Last()
	if last.Takeover != nil {
		if err := t.store.Delete(ctx, []string{commit.Success}); err != nil {
			return fmt.Errorf("reopening the target: %w", err)
		}
	}
	if made, err := t.exists(ctx, commit.ManifestKey(last.Commit)); err != nil {
		return err
	} else if !made || last.Takeover != nil {
		t.announced = min(t.announced, plan.Commits[0].Commit)
	}
	manifests, err := t.carryOut(ctx, plan, resumed)
	if err != nil {
		return err
	}
	for _, m := range manifests {
		t.committed.Add(m)
	}
	t.commits = last.Commit + 1
	if h := plan.Handover; h != nil {
		if err := each(ctx, len(h.Folders), func(ctx context.Context, i int) error { return t.mark(ctx, h.Folders[i]) }); err != nil {
			return err
		}
	}
	if err := t.store.Delete(ctx, plan.Temps()); err != nil || last.Takeover == nil {
		return err
	}
	kept, err := t.dropVoid(ctx, last.Takeover)
	t.unclaimed += kept
	return err
}
