package writer

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
)

// deaths tells a process's pipelines that another writer has died.
type deaths struct {
	mu   sync.Mutex
	last time.Time
	next chan struct{} // closed at the next
}

func (d *deaths) note() {
	d.mu.Lock()
	defer d.mu.Unlock()
	close(d.next)
	d.last, d.next = time.Now(), make(chan struct{})
}

// recent reports whether a dead writer may still have bundles, and returns what tells of the next death.
func (d *deaths) recent() (bool, <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Since(d.last) < streams.JobTimeout, d.next
}

// WatchPeers has the bundles of a writer that dies written again at once, until ctx ends.
// Without it they wait for the queue's time-out.
func (s *Service) WatchPeers(ctx context.Context, registry *control.Registry) {
	for ctx.Err() == nil {
		if registry.WatchDeaths(ctx, control.Writer, s.deaths.note) != nil { // the loops meet the same outage, and report it
			select {
			case <-time.After(streams.LeaseTTL):
			case <-ctx.Done():
			}
		}
	}
}

// rescue hands dead writers' bundles back to the queue, until ctx ends. If such a writer lives after
// all, there are two attempts, of which the finalizer takes one.
func (r *run) rescue(ctx context.Context, queue *streams.Queue) {
	for ctx.Err() == nil {
		died, next := r.deaths.recent()
		if died {
			if err := queue.Rescue(ctx); err != nil && ctx.Err() == nil {
				zerolog.Ctx(ctx).Warn().Err(err).Msg("a dead writer's bundles wait for their time-out")
			}
		}
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
}
