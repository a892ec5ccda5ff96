package writer

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/record"
)

// schemaFor returns the number of the schema that a bundle's cut is to name. With
// --evolve it first reads the bundle, and stores a schema that has its new fields.
// Cuts are made in order, so schemas grow in the source's order whoever writes first.
func (r *run) schemaFor(ctx context.Context, bundle commit.Bundle) (int, error) {
	if err := r.settleColumns(ctx, bundle); err != nil {
		return 0, err
	}
	state := r.p.State()
	schema, number, err := state.Schema()
	if err != nil || !r.p.Spec.Evolve || state.Columns == "" {
		return number, err
	}
	filled := map[string]bool{}
	for _, c := range schema.Listed() {
		if name, ok := record.MemberName(c.Path()); ok {
			filled[name] = true
		}
	}
	found, err := r.sample(ctx, bundle, func(in *format.Inference, object []byte) (enough bool) {
		for name, v := range record.Members(object) {
			if !filled[string(name)] && v.Kind != record.Null {
				in.Add(object)
				break
			}
		}
		return false
	})
	if err != nil {
		return 0, err
	}
	if _, grows := schema.Grow(found, r.p.Spec.Format); !grows {
		return number, nil
	}
	if state, err = r.p.Evolve(ctx, found); err != nil {
		return 0, err
	}
	_, number, err = state.Schema()
	zerolog.Ctx(ctx).Info().Int("schema", number).Int64("bundle", bundle.Number).Str("columns", state.Columns).Msg("new fields have got columns")
	return number, err
}
