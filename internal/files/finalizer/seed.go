package finalizer

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/streams"
)

// seed gives the pipeline's logs the position after its takeover. The checkpoint
// comes last: until it stands, a finalizer finds the target ahead of NATS, and halts.
func (t *takeover) seed(ctx context.Context) error {
	// Before the first new cut, so that none of its results is passed over.
	results, err := t.p.Results().Info(ctx)
	if err != nil {
		return fmt.Errorf("looking at the results: %w", err)
	}
	t.read = results.State.LastSeq
	if err := t.seedCuts(ctx); err != nil {
		return fmt.Errorf("placing the writers: %w", err)
	}
	if err := t.announceOwed(ctx); err != nil {
		return err
	}
	progress := t.progress()
	progress.Leader = ""
	if err := t.p.Rebase(ctx, progress); err != nil {
		return fmt.Errorf("reporting progress: %w", err)
	}
	if err := t.log.Snapshot(ctx, streams.Position{Seq: t.read, Index: int(t.commits)}, t.gatherer.Checkpoint(t.committed)); err != nil {
		return fmt.Errorf("saving the checkpoint: %w", err)
	}
	return t.trim(ctx)
}

func (t *takeover) seedCuts(ctx context.Context) error {
	for fence := t.p.Cuts().Fence(t.p.Cuts().Subject()); ; {
		if _, err := fence.Sync(ctx); err != nil {
			return err
		}
		if err := t.checkFence(ctx); err != nil {
			return err
		}
		seq, err := fence.Append(ctx, streams.Message{Data: t.gatherer.Seed().Encode()})
		if t.gatherer.Seeded(seq); !errors.Is(err, streams.ErrFenced) {
			return err
		}
	}
}

// announceOwed relays the events that the pipeline's subject lacks: in place, all
// since its backup, and else those of the rounds that a takeover has finished.
func (t *takeover) announceOwed(ctx context.Context) error {
	for first := t.announced; first < t.commits; first += requestsAtOnce {
		manifests := make([]*commit.Manifest, min(requestsAtOnce, t.commits-first))
		err := each(ctx, len(manifests), func(ctx context.Context, i int) (err error) {
			manifests[i], err = target.ReadManifest(ctx, t.store, first+int64(i))
			return err
		})
		if err == nil {
			err = t.announce(ctx, manifests)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
