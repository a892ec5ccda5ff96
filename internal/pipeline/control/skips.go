package control

import (
	"context"
	"slices"
)

// MaxSkips is how many orders to skip a state keeps: the latest.
const MaxSkips = 256

// Skip orders the workers to make dead letters of the calls with these IDs, if they are stuck on them.
func (c *cell) Skip(ctx context.Context, ids []uint64) error {
	return c.change(ctx, func(s *State) error {
		s.Skips = append(slices.DeleteFunc(s.Skips, func(id uint64) bool { return slices.Contains(ids, id) }), ids...)
		s.Skips = s.Skips[max(0, len(s.Skips)-MaxSkips):]
		return nil
	})
}
