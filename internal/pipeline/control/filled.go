package control

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/files/format"
)

// NoteFilled records that columns have had a value, as format.Encoder.Filled
// gives them. It writes once for each at most, and never for inferred columns.
func (p *Pipeline) NoteFilled(ctx context.Context, columns []string) error {
	with := func(known []string) []string {
		return slices.Compact(slices.Sorted(slices.Values(slices.Concat(known, columns))))
	}
	if known := p.State().Filled; p.Spec.Columns == "" || len(with(known)) == len(known) {
		return nil
	}
	return p.change(ctx, func(s *State) error {
		s.Filled = with(s.Filled)
		return nil
	})
}

// Unfilled returns the columns of the spec that are null in every row so far, if there is a row.
func (s State) Unfilled() (names []string) {
	columns, _ := format.ParseColumns(s.Spec.Columns) // A stored spec has been checked.
	for _, c := range columns {
		if _, filled := slices.BinarySearch(s.Filled, c.Name); !filled && len(s.Filled) > 0 {
			names = append(names, c.Name)
		}
	}
	return names
}
