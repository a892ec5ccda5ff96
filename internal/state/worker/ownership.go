package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/state/assignment"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// follow gives up and takes over groups until the worker has those that the
// assignment gives it. What it has not committed of a group, the next owner repeats.
func (w *worker) follow(ctx context.Context, r assignment.Assignment) error {
	self, in := r.Find(w.member.self.ID)
	share := handler.Assignment{Index: self.Index, Parallelism: r.Parallelism(), KeyGroups: w.p.Spec.KeyGroups, Groups: self.Groups}
	same := share.Index == w.share.Index && share.Parallelism == w.share.Parallelism && slices.Equal(share.Groups, w.share.Groups)
	if w.assignment = r; same && len(w.owned) == len(share.Groups) {
		return nil
	}
	if err := w.awaitRound(); err != nil {
		return err
	}
	if w.share = share; in && !same {
		w.log.Info().Int("index", share.Index).Int("parallelism", share.Parallelism).Int("groups", len(share.Groups)).Msg("assigned key groups")
		if err := w.engine.Assign(share); err != nil {
			return err
		}
	}
	w.closeInput()
	w.drop(slices.DeleteFunc(slices.Clone(w.owned), func(g *group) bool {
		_, kept := slices.BinarySearch(share.Groups, g.index)
		return kept
	}))
	err := w.takeOver(ctx, slices.DeleteFunc(slices.Clone(share.Groups), func(group int) bool { return w.groups[group] != nil }))
	if w.index(); err != nil {
		return err
	}
	w.openInput(ctx)
	return nil
}

// takeOver claims and recovers groups. One that another worker claims meanwhile
// is left until the assignment has been read again.
func (w *worker) takeOver(ctx context.Context, groups []int) error {
	owner, logs := w.member.self.ID, stateLogs(w.p, groups)
	if err := w.p.States().ClaimAll(ctx, logs, owner); err != nil {
		return fmt.Errorf("claiming key groups: %w", err)
	}
	if err := w.p.Confirm(ctx); err != nil {
		return err
	}
	replayed, err := replay(ctx, w.p, w.engine, groups, logs)
	if err == nil {
		err = checkSource(ctx, w.p, replayed)
	}
	if errors.Is(err, streams.ErrFenced) {
		signal(w.member.recheck)
		return nil
	} else if err != nil {
		return fmt.Errorf("recovering key groups: %w", err)
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(wire.GroupsAtOnce)
	for i, index := range groups {
		tasks.Go(func() (err error) {
			if w.groups[index], err = resumeGroup(ctx, newChangelog(w.p, index, owner, logs[i]), replayed[i]); errors.Is(err, streams.ErrFenced) {
				signal(w.member.recheck)
			} else if err != nil {
				return fmt.Errorf("recovering key group %d: %w", index, err)
			} else {
				w.shelf.put(w.groups[index])
			}
			return nil
		})
	}
	return tasks.Wait()
}

// lose drops groups that may be another worker's now. The next assignment says
// whether to take them back.
func (w *worker) lose(groups []*group) {
	if len(groups) > 0 {
		w.drop(groups)
		signal(w.member.recheck)
	}
}

func (w *worker) drop(groups []*group) {
	w.shelf.withdraw(groups)
	for _, g := range groups {
		for _, u := range g.waiting {
			w.waitingBytes -= u.size
		}
		g.endSlowCall()
		g.waiting, w.groups[g.index] = nil, nil // the failure of a commit that is on its way drops it again
	}
	w.index()
}

// index lists the owned groups anew.
func (w *worker) index() {
	w.owned = slices.DeleteFunc(slices.Clone(w.groups), func(g *group) bool { return g == nil })
	w.unreported = true
}
