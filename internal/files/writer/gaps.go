package writer

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/streams"
)

// A bundle with a gap may have to know what the bundles before it held. It waits
// for that only so long, since one of them may need its lane.
const earlierPatience, earlierPoll = 10 * time.Second, 25 * time.Millisecond

// missed is what a read did not find.
type missed struct {
	gaps  []streams.Gap
	first uint64 // the first message that it did find
}

func (m *missed) note(batch streams.Batch) {
	if m.gaps = append(m.gaps, batch.Gaps...); m.first == 0 && len(batch.Messages) > 0 {
		m.first = batch.Messages[0].Seq
	}
}

// pass returns the record of what the attempt missed, or a *source.GapError.
func (a *attempt) pass(ctx context.Context, m missed) (gap.Record, error) {
	return a.p.Source.Pass(ctx, m.gaps, m.first, func() (source.Standing, error) {
		for start := time.Now(); time.Since(start) < earlierPatience; {
			progress, err := a.p.Progress(ctx, control.Files)
			if err != nil || progress.Bundles >= a.bundle.Number {
				return source.Standing{Fresh: progress.Records+progress.DeadLetters == 0, Passed: progress.Passed}, err
			}
			select {
			case <-time.After(earlierPoll):
			case <-ctx.Done():
				return source.Standing{}, ctx.Err()
			}
		}
		return source.Standing{}, fmt.Errorf("the source has lost sequences from %d on, and no finalizer has yet taken the bundles before them", m.gaps[0].First)
	})
}

// look returns the source's last sequence, and notes how near its limits are.
func (c *cutter) look(ctx context.Context) (last uint64, err error) {
	if last, err = c.gauge.Look(ctx); err != nil {
		return 0, err
	}
	if front := c.gauge.Front(); c.spec.Stream != "" && c.sizer.probes == 0 && front > c.sizer.through+1 && front <= last {
		c.sizer.through = front - 1 // or it would take what is gone for other subjects' messages
	}
	c.pressed, err = c.gauge.Presses(ctx, c.previous.Source.Last)
	return last, err
}
