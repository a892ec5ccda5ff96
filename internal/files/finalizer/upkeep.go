package finalizer

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/share"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
)

const (
	// compactionMemory is what the compactions of one process may hold between them. It
	// is apart from joinMemory, which commits wait for.
	compactionMemory = 2 * table.JoinMemory
	// upkeepGap and upkeepEvery are the least and the most time between two passes.
	upkeepGap, upkeepEvery = time.Second, time.Minute
)

// upkeep compacts a table, or removes old files, beside the term's own loop.
type upkeep struct {
	commits atomic.Int64  // that are finished
	wake    chan struct{} // there are more of them
	passed  chan error    // the outcome of each pass
	trouble string        // of the last, as the term's loop knows it
}

// startUpkeep runs the upkeep, if the pipeline needs any, until stop.
func (t *term) startUpkeep(ctx context.Context) (stop func(), err error) {
	s := &t.p.Spec
	if err := t.openTable(); err != nil || !t.config.Continuous() || t.table == nil && s.Retain == 0 {
		return func() {}, err
	}
	u := &t.upkeep
	u.wake, u.passed = make(chan struct{}, 1), make(chan error, 1)
	u.commits.Store(t.commits)
	pass := t.reap()
	if t.table != nil {
		pass = t.tend
		t.table.Expect(t.commits)
	}
	every := min(upkeepEvery, cmp.Or(s.Retain/10, upkeepEvery), cmp.Or(s.SnapshotRetention/10, upkeepEvery))
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		u.run(ctx, pass, t.upkeepGap, every)
	}()
	return func() { cancel(); <-done }, nil
}

func (u *upkeep) run(ctx context.Context, pass func(context.Context) (more bool, err error), gap, every time.Duration) {
	for {
		more, err := pass(ctx)
		select {
		case <-u.passed: // the loop is busy with a round, and needs only the latest
		default:
		}
		u.passed <- err
		select {
		case <-time.After(gap):
		case <-ctx.Done():
			return
		}
		if !more {
			select {
			case <-u.wake:
			case <-time.After(every - gap):
			case <-ctx.Done():
				return
			}
		}
	}
}

// committed tells the upkeep of a round whose checkpoint is saved.
func (u *upkeep) committed(commits int64) {
	u.commits.Store(commits)
	select {
	case u.wake <- struct{}{}:
	default:
	}
}

// afterUpkeep returns only a halt: any other failure holds no commit up.
func (t *term) afterUpkeep(ctx context.Context, err error) error {
	if _, halts := control.HaltReason(err); halts {
		return err
	}
	trouble := ""
	if err != nil {
		trouble = fmt.Sprintf("%.1000v", err)
	}
	if trouble != t.upkeep.trouble {
		t.leaveForLater(ctx, err)
	}
	t.upkeep.trouble = trouble
	return nil
}

// checkLeader is checkFence for another goroutine than the term's own.
func (t *term) checkLeader(ctx context.Context) error {
	owner, err := t.p.Meta().Owner(ctx, t.p.Meta().Subject(checkpointSubject))
	if err == nil && owner != t.process {
		err = streams.ErrFenced
	}
	if err != nil {
		return err
	}
	return t.checkOwner(ctx)
}

func (t *term) tend(ctx context.Context) (more bool, err error) {
	memory := t.compacting.Share(commit.TempPrefix(t.p.Spec.Name, t.p.ID), share.Watched(t.store))
	more, err = t.table.Tend(ctx, upkeepOf(&t.p.Spec), table.Keeper{
		Fence: t.checkLeader,
		Hold: func(ctx context.Context, size int64, work func(context.Context) error) error {
			return memory.Hold(ctx, size, func(ctx context.Context, _ func(int64)) error { return work(ctx) })
		},
	}, time.Now())
	return more, t.haltIfBroken(err)
}

func (t *term) reap() func(context.Context) (bool, error) {
	reaper := target.NewReaper(t.store, t.checkLeader)
	return func(ctx context.Context) (bool, error) {
		return false, reaper.Reap(ctx, t.upkeep.commits.Load(), time.Now().Add(-t.p.Spec.Retain))
	}
}
