package shuffle

import (
	"context"
	"encoding/json"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/versioned"
)

// Carried is what an export keeps of the shuffle: its watermark, and the counts that no group has.
type Carried struct {
	Clock       *watermark.Generator `json:"clock,omitempty"`
	DeadLetters int64                `json:"dead_letters,omitempty"`
	Late        int64                `json:"late,omitempty"`
	record.Tally
}

// Carry reads the shuffle's last checkpoint, and disturbs nothing.
func Carry(ctx context.Context, p *control.Pipeline) (Carried, error) {
	var totals checkpoint
	err := p.Meta().Log(wire.Checkpoint(p)).Replay(ctx, func(e streams.Entry) error {
		if err := versioned.Unmarshal(e.Data, &totals, &totals.V, checkpointVersion); err != nil {
			return wire.Damaged(p.Meta(), e, err)
		}
		return nil
	})
	return Carried{totals.Clock, totals.DeadLetters, totals.Late, totals.Tally}, err
}

// Seed has the shuffle of a pipeline that is being made start after a source sequence, with a
// watermark. Confirm is called between the claim and the write.
func Seed(ctx context.Context, p *control.Pipeline, through uint64, clock watermark.Generator, confirm func(context.Context) error) error {
	data, err := json.Marshal(checkpoint{V: checkpointVersion, Clock: &clock})
	if err != nil {
		return err
	}
	log := p.Meta().Log(wire.Checkpoint(p))
	if _, err := log.Claim(ctx, "restore"); err != nil {
		return err
	}
	if err := confirm(ctx); err != nil {
		return err
	}
	return log.Snapshot(ctx, streams.Position{Seq: through}, data)
}
