package service

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/files/share"
	"github.com/millrace/millrace/internal/pipeline/control"
)

const (
	// storeSample is the time over which the waiting for a store is measured.
	storeSample = 5 * time.Second
	// silentAfter is how long a store gives no sign of life before it is called silent.
	silentAfter = 5 * time.Second
	// notableWait is the share of the time from which waiting is announced.
	notableWait = 0.5
)

// WatchStore announces how much a role waits for its store, until ctx ends.
func (p *Presence) WatchStore(ctx context.Context, pipeline *control.Pipeline, role string, watch *share.Watch) {
	use := control.StoreWait{Pipeline: pipeline.Spec.Name, Role: role, Target: pipeline.Spec.To}
	defer p.setStoreWait(use)
	for before, at := watch.Waited(), time.Now(); pause(ctx, storeSample); {
		waited, silence, now := watch.Waited(), watch.Silence(), time.Now()
		use.Share = math.Round(10*float64(waited-before)/float64(now.Sub(at))) / 10
		if silence < silentAfter {
			use.SilentSince = time.Time{}
		} else if use.SilentSince.IsZero() {
			use.SilentSince = now.Add(-silence).UTC()
		}
		p.setStoreWait(use)
		before, at = waited, now
	}
}

func (p *Presence) setStoreWait(use control.StoreWait) {
	p.mu.Lock()
	defer p.mu.Unlock()
	had := len(p.process.Stores)
	stores := slices.DeleteFunc(p.process.Stores, func(s control.StoreWait) bool { return s.Pipeline == use.Pipeline && s.Role == use.Role })
	changed := len(stores) < had
	if (use.Share >= notableWait || !use.SilentSince.IsZero()) && len(stores) < mostTroubles {
		stores, changed = append(stores, use), true
	}
	if p.process.Stores = stores; changed && p.lease != nil {
		p.lease.Set(p.encode())
	}
}
