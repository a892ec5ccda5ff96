package shuffle

import (
	"context"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// freezer is the owner that a barrier's claims name.
const freezer = "barrier"

// Freeze is the keyed stage's control.Freeze. It claims the shuffle's logs and every
// group's, so whoever appends to one next has heard of the barrier.
func Freeze(ctx context.Context, p *control.Pipeline, _ int) (reach uint64, err error) {
	states, shuffled := make([]*streams.Log, p.Spec.KeyGroups), make([]*streams.Log, p.Spec.KeyGroups)
	for group := range states {
		states[group] = p.States().Log(p.States().Group(group)).Upgraded()
		shuffled[group] = p.Shuffle().Log(p.Shuffle().Group(group))
	}
	positioned := states // the logs whose positions are in the source
	if !p.Spec.SkipShuffle {
		own := []*streams.Log{p.Meta().Log(wire.Checkpoint(p)).Upgraded(), p.Dead().Log(p.Dead().Subject("unkeyed"))}
		for _, log := range own {
			if _, err := log.Claim(ctx, freezer); err != nil {
				return 0, err
			}
		}
		if err := p.Shuffle().ClaimAll(ctx, shuffled, freezer); err != nil {
			return 0, err
		}
		positioned = append(own, shuffled...)
	}
	if err := p.States().ClaimAll(ctx, states, freezer); err != nil {
		return 0, err
	}
	for _, log := range positioned {
		at := log.Position()
		if at.Index > 0 {
			at.Seq++ // a group is within the next message
		}
		reach = max(reach, at.Seq)
	}
	return reach, nil
}
