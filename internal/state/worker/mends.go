package worker

import (
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/internal/streams"
)

// A set takes a group from its owner, and says so when it is done. If it dies first, an owner that
// has nothing to commit would never find out, and never send the row that the set has left in the log.
// So the workers of a pipeline that has had a set look for themselves, beside their loops.

// mendCheck is the time between two looks, to which mendCheckPerGroup is added for each group.
const mendCheck, mendCheckPerGroup = 2 * time.Second, 5 * time.Millisecond

// watchMends signals taken whenever the log of one of the worker's groups is another's, until ctx ends.
func (w *worker) watchMends(ctx context.Context) {
	var through uint64 // the state stream's last sequence before the last look
	for states := w.p.States(); ; {
		select {
		case <-time.After(mendCheck + mendCheckPerGroup*time.Duration(w.p.Spec.KeyGroups)):
		case <-ctx.Done():
			return
		}
		if w.p.State().Mends == 0 {
			continue
		}
		info, err := states.Info(ctx)
		if err != nil || info.State.LastSeq == through {
			continue // the loop reports an outage
		}
		for i := range w.p.Spec.KeyGroups {
			s := w.shelf.get(w.p, i)
			if s == nil {
				continue
			}
			if err = s.confirm(ctx, false); errors.Is(err, streams.ErrFenced) {
				signal(w.taken)
			}
			if err != nil {
				break
			}
		}
		if err == nil {
			through = info.State.LastSeq
		}
	}
}
