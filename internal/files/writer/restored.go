package writer

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/source"
)

// checkRestored halts if the cuts are from a backup, and the target has bundles that were cut after
// it. Their numbers would be used again, and their objects swept, which can be the only copy of
// those records. It comes before a writer's first cut, which would hide that.
func (r *run) checkRestored(ctx context.Context) error {
	if !r.p.CanRejoin() {
		return nil // the way on from a halt would cost it its state
	}
	cuts := r.p.Cuts()
	info, err := cuts.Info(ctx)
	if err != nil || !source.Restored(info) {
		return err
	}
	newest := int64(-1)
	for object, err := range r.store.List(ctx, commit.TempPrefix(r.p.Spec.Name, r.p.ID)) {
		if err != nil {
			return fmt.Errorf("listing the temp folder: %w", err)
		}
		if bundle, ok := commit.TempBundle(object.Key); ok {
			newest = max(newest, bundle)
		}
	}
	// After the listing, since a bundle is cut before it is written.
	m, err := cuts.Last(ctx, cuts.Subject())
	if err != nil || m == nil {
		return err
	}
	last, err := r.decodeCut(m)
	if err == nil && newest > last.Number {
		err = control.Lostf("NATS has lost writes that the target has kept: it has temp objects of bundle %d, but the cuts end at bundle %d", newest, last.Number)
	}
	return err
}
