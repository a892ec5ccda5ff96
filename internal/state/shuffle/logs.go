package shuffle

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/versioned"
)

const (
	checkpointVersion = 1
	// compactEvery is the number of checkpoints from one purge to the next.
	compactEvery = 64
)

// checkpoint holds the totals up to its entry's position.
type checkpoint struct {
	V           int   `json:"v"`
	Records     int64 `json:"records"`
	DeadLetters int64 `json:"dead_letters"`
	record.Tally
	// The logs are in other streams, which a server may lose writes of while it
	// keeps this. These show that: the sum of the groups' positions, and the
	// position of the dead letters.
	Reach   uint64 `json:"reach"`
	Unkeyed uint64 `json:"unkeyed"`
	// Generation is that of the logs which Reach is of.
	Generation int `json:"generation,omitempty"`
	// Clock is there if the stage has a watermark. Late counts some of the dead letters.
	Clock *watermark.Generator `json:"clock,omitempty"`
	Late  int64                `json:"late,omitempty"`
}

// logs are all that the shuffle appends to.
type logs struct {
	stream      *streams.Stream // of the groups
	groups      []*streams.Log
	unkeyed     *streams.Log
	checkpoint  *streams.Log
	checkpoints int // since the last purge
}

// claim fences any predecessor out of every log, and returns the totals at the checkpoint.
func claim(ctx context.Context, p *control.Pipeline, owner string) (*logs, checkpoint, error) {
	l := &logs{
		stream:     p.Shuffle().Stream,
		groups:     make([]*streams.Log, p.Spec.KeyGroups),
		unkeyed:    p.Dead().Log(p.Dead().Subject("unkeyed")),
		checkpoint: p.Meta().Log(wire.Checkpoint(p)),
	}
	totals := checkpoint{V: checkpointVersion}
	if _, err := l.checkpoint.Claim(ctx, owner); err != nil {
		return nil, totals, err
	}
	var last source.Reading
	err := l.checkpoint.Replay(ctx, func(e streams.Entry) error {
		l.checkpoints, last = l.checkpoints+1, source.Reading{Seq: e.Position.Seq, By: e.Time}
		if err := versioned.Unmarshal(e.Data, &totals, &totals.V, checkpointVersion); err != nil {
			return wire.Damaged(p.Meta(), e, err)
		}
		return nil
	})
	if err != nil {
		return nil, totals, err
	}

	if totals.Generation != p.Generation {
		totals.Generation, totals.Reach = p.Generation, 0
	}
	if _, err := l.unkeyed.Claim(ctx, owner); err != nil {
		return nil, totals, err
	}
	for group := range l.groups {
		l.groups[group] = p.Shuffle().Log(p.Shuffle().Group(group))
	}
	if err := l.checkSource(ctx, p, last); err != nil {
		return nil, totals, err
	}
	if err := l.stream.ClaimAll(ctx, l.groups, owner); err != nil {
		return nil, totals, err
	}
	lost := &streams.LostError{Detail: fmt.Sprintf("records that were shuffled up to source sequence %d are gone", l.checkpoint.Position().Seq)}
	switch {
	case l.reach() < totals.Reach:
		lost.Stream = p.Shuffle().Name()
	case l.unkeyed.Position().Seq < totals.Unkeyed:
		lost.Stream = p.Dead().Name()
	default:
		return l, totals, nil
	}
	// A successor may have finished the stage, after which the logs are emptied.
	return nil, totals, cmp.Or[error](wire.StillOwns(ctx, p.Meta(), wire.Checkpoint(p), l.checkpoint), lost)
}

// checkSource halts a shuffle that has passed messages which its source has lost. In a backup
// the groups' logs can be ahead of the checkpoint, and a claim would hide when they were written.
func (l *logs) checkSource(ctx context.Context, p *control.Pipeline, checkpoint source.Reading) error {
	info, err := l.stream.Info(ctx)
	if err != nil {
		return err
	}
	readings := []source.Reading{checkpoint}
	if source.Restored(info) {
		heads, err := l.stream.Heads(ctx, l.groups)
		if err != nil {
			return err
		}
		for _, head := range heads {
			readings = append(readings, source.Reading{Seq: head.Position.Seq, By: head.Time})
		}
	}
	return p.Source.CheckReadings(ctx, readings...)
}

func (l *logs) reach() (sum uint64) {
	for _, log := range l.groups {
		sum += log.Position().Seq
	}
	return sum
}

// write appends a round's entries and, once they have all landed, its checkpoint.
func (l *logs) write(ctx context.Context, r round) error {
	position := streams.Position{Seq: r.through}
	entries := make([]*streams.Append, len(r.groups))
	for i, group := range r.groups {
		entries[i] = &streams.Append{Log: l.groups[group], Position: streams.Position{Seq: r.positions[i]}, Data: r.packs[i]}
	}
	l.stream.TryAppends(ctx, entries)
	appends, appendCtx := errgroup.WithContext(ctx)
	appends.SetLimit(wire.GroupsAtOnce)
	for _, entry := range entries {
		appends.Go(func() error { return entry.Finish(appendCtx) })
	}
	if len(r.unkeyed) > 0 {
		appends.Go(func() error { return l.unkeyed.Append(appendCtx, position, r.unkeyed) })
	}
	if err := appends.Wait(); err != nil {
		return err
	}
	r.totals.Reach, r.totals.Unkeyed = l.reach(), l.unkeyed.Position().Seq
	totals, err := json.Marshal(r.totals)
	if err != nil {
		return err
	}
	if l.checkpoints++; l.checkpoints < compactEvery {
		return l.checkpoint.Append(ctx, position, totals)
	}
	l.checkpoints = 0
	return l.checkpoint.Snapshot(ctx, position, totals)
}
