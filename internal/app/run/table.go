package run

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/finalizer"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/objstore"
)

// checkTable refuses a table that a new pipeline cannot write to, before the target is taken.
func checkTable(ctx context.Context, t *target.Target, p *control.Pipeline) error {
	if !p.Spec.HasTable() {
		return nil
	}
	if _, err := target.ReadOwner(ctx, t); !errors.Is(err, objstore.ErrNotFound) {
		return nil // the claim says what is wrong with an owner
	}
	return checkNewTable(ctx, t, p.State(), nil)
}

// checkNewTable does not hold the table against the pipeline if it is the one that is to be dropped.
func checkNewTable(ctx context.Context, t *target.Target, state control.State, doomed *table.Where) error {
	where, layout, err := finalizer.TableOf(state)
	if err != nil || doomed != nil && *doomed == where {
		return err
	}
	opened, err := t.OpenTable(where)
	if err == nil {
		err = opened.Check(ctx, layout)
	}
	if _, refused := errors.AsType[*table.Error](err); refused {
		return mistake(withoutHalt(err))
	}
	return err
}

// Compact rewrites the small files of the table at a URL, and expires its old snapshots.
func (h Host) Compact(ctx context.Context, url string) (table.Compacted, error) {
	t, err := h.OpenTarget(ctx, url)
	if err != nil {
		return table.Compacted{}, err
	}
	defer t.Close()
	opened, err := target.FindTable(ctx, t)
	if err != nil {
		return table.Compacted{}, err
	}
	if opened == nil {
		return table.Compacted{}, spec.Errorf("%s holds no table yet, and plain files are never rewritten; --file-size joins those as they are committed", url)
	}
	finished, err := target.FinishedCommits(ctx, t)
	if err != nil {
		return table.Compacted{}, err
	}
	opened.Expect(finished)
	memory := semaphore.NewWeighted(2 * table.JoinMemory)
	done, err := opened.Compact(ctx, table.Keeper{
		Fence: func(ctx context.Context) error {
			owner, err := target.ReadOwner(ctx, t)
			if err == nil && owner.Clearing {
				err = fmt.Errorf("%s: %w", url, &target.OwnedError{Owner: owner})
			}
			return err
		},
		Hold: func(ctx context.Context, size int64, work func(context.Context) error) error {
			if err := memory.Acquire(ctx, size); err != nil {
				return err
			}
			defer memory.Release(size)
			return work(ctx)
		},
	}, time.Now())
	return done, withoutHalt(err)
}

func withoutHalt(err error) error {
	if broken, ok := errors.AsType[*table.Error](err); ok {
		return broken.WithoutHalt()
	}
	return err
}

// Rebuild makes the lost table at a URL anew. It asks confirm before it goes on without files that are gone.
func (h Host) Rebuild(ctx context.Context, url string, confirm func(doubt string) bool) (done table.Rebuilt, err error) {
	t, err := h.OpenTarget(ctx, url)
	if err != nil {
		return done, err
	}
	defer t.Close()
	head, err := target.ReadHead(ctx, t)
	if err != nil {
		return done, fmt.Errorf("%s: %w", url, err)
	} else if head.Owner.Clearing {
		return done, fmt.Errorf("%s: %w", url, &target.OwnedError{Owner: head.Owner})
	}
	state, err := keptState(ctx, t, head)
	if err != nil {
		return done, err
	} else if !state.Spec.HasTable() {
		return done, spec.Errorf("%s holds plain files, and never held a table", url)
	}
	where, layout, err := finalizer.TableOf(state)
	if err != nil {
		return done, err
	}
	opened, err := t.OpenTable(where)
	if err != nil {
		return done, err
	}
	done, err = opened.Rebuild(ctx, target.WholeRounds(ctx, t, head), layout, func(lost []commit.Entry) bool {
		return confirm(fmt.Sprintf("The table would lack what is gone: %s, such as %s", counted(int64(len(lost)), "committed file"), lost[0].Name))
	})
	return done, withoutHalt(err)
}
