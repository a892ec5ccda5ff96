package worker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// MaxPlainOutputs is the most outputs of one commit of one group that are sure
// to be a message each. More are packed where they can be.
const MaxPlainOutputs = 1000

// outputsHeader counts a group's outputs up to the end of the message that has it.
const outputsHeader = "Millrace-Outputs"

// entryOverhead is about what an entry costs to store and replay besides its data.
const entryOverhead = 512

// A changelog is one group's logs in NATS: its commits, its outputs and its dead
// letters. After any error it must be dropped, and the group recovered.
type changelog struct {
	p     *control.Pipeline
	group int
	owner string

	log         *streams.Log
	out         *streams.Fence
	sent        uint64 // outputs on out
	dead        *streams.Log
	deadClaimed bool
}

func newChangelog(p *control.Pipeline, group int, owner string, log *streams.Log) *changelog {
	return &changelog{
		p: p, group: group, owner: owner, log: log,
		out:  p.Out().Fence(p.Out().Group(group)),
		dead: p.Dead().Log(p.Dead().Group(group)),
	}
}

// A replayed group is what its state log holds.
type replayed struct {
	state   *engine.Group
	last    commit
	history int       // the size of the log from its snapshot on
	stored  time.Time // the last commit, by the server's clock
}

// replay restores the groups from their state logs.
func replay(ctx context.Context, p *control.Pipeline, e *engine.Engine, groups []int, logs []*streams.Log) ([]replayed, error) {
	all := make([]replayed, len(groups))
	for i, group := range groups {
		all[i].state = e.NewGroup(group)
	}
	return all, p.States().ReplayAll(ctx, logs, func(i int, entry streams.Entry) error { return all[i].apply(p, entry) })
}

// checkSource halts groups that have applied messages which their source has lost.
func checkSource(ctx context.Context, p *control.Pipeline, groups []replayed) error {
	readings := make([]source.Reading, len(groups))
	for i := range groups {
		last := &groups[i].last
		if readings[i] = (source.Reading{Seq: last.source, By: groups[i].stored}); last.position.Index > 0 {
			readings[i].Seq++ // it is within a later message
		}
	}
	return p.Source.CheckReadings(ctx, readings...)
}

func stateLogs(p *control.Pipeline, groups []int) []*streams.Log {
	states, logs := p.States(), make([]*streams.Log, len(groups))
	for i, group := range groups {
		logs[i] = states.Log(states.Group(group))
	}
	return logs
}

// sync finds out how many dead letters, and perhaps outputs, have been sent.
func (l *changelog) sync(ctx context.Context, outputs bool) error {
	if outputs {
		m, err := l.out.Sync(ctx)
		if err != nil {
			return err
		}
		if m != nil {
			if l.sent, err = strconv.ParseUint(m.Get(outputsHeader), 10, 64); err != nil {
				return control.Foreign(l.p.Out().Name(), m)
			}
		}
	}
	_, err := l.dead.Peek(ctx)
	return err
}

// resume finds out how much of the last commit's outbox has been sent, and sends the rest.
func (l *changelog) resume(ctx context.Context, last *commit) error {
	if err := l.sync(ctx, l.p.Spec.HasOutputs() || last.totalOutputs > 0); err != nil {
		return err
	}
	if err := l.relayDeadLetters(ctx, last); err != nil {
		return err
	}
	unsent, err := l.unsent(ctx, last)
	if err != nil {
		return err
	}
	l.p.Out().AppendBatch(ctx, []*streams.Run{unsent})
	return l.send(ctx, last, unsent)
}

// unsent returns the messages for those of a commit's outputs that are not on out.
func (l *changelog) unsent(ctx context.Context, c *commit) (*streams.Run, error) {
	first := c.totalOutputs - uint64(len(c.outputs))
	if l.sent < first || l.sent > c.totalOutputs {
		return nil, l.atOdds(ctx, l.p.Out(), "outputs", l.sent, c.totalOutputs)
	}
	room := 0
	if len(c.outputs) > MaxPlainOutputs && l.p.Spec.PacksOutputs() {
		room = l.p.Out().MaxData()
	}
	run := &streams.Run{Fence: l.out}
	for count := l.sent; count < c.totalOutputs; {
		m, n := nextOutputs(c.outputs[count-first:], room)
		count += uint64(n)
		m.Header[outputsHeader] = []string{strconv.FormatUint(count, 10)}
		run.Messages = append(run.Messages, m)
	}
	return run, nil
}

// send appends the messages from unsent that have yet to land.
func (l *changelog) send(ctx context.Context, c *commit, unsent *streams.Run) error {
	if err := unsent.Finish(ctx); err != nil {
		return err
	}
	l.sent = c.totalOutputs
	return nil
}

// nextOutputs returns a message with the first n outputs: a pack of up to room
// bytes, or one output alone. Only objects are packed, since an array that is a
// message by itself stands for its elements.
func nextOutputs(outputs [][]byte, room int) (m streams.Message, n int) {
	for n < len(outputs) && len(outputs[n]) < room && bytes.HasPrefix(outputs[n], []byte("{")) {
		room -= len(outputs[n]) + 1
		n++
	}
	if n < 2 {
		return streams.Message{Header: map[string][]string{}, Data: outputs[0]}, 1
	}
	lines := append(bytes.Join(outputs[:n], []byte("\n")), '\n')
	return streams.Message{Header: map[string][]string{"Content-Type": {record.ContentTypePack}}, Data: lines}, n
}

// relayDeadLetters claims the dead-letter log only when it has something for
// it, which most groups never do.
func (l *changelog) relayDeadLetters(ctx context.Context, c *commit) error {
	if l.dead.Position().Seq < c.totalDead && !l.deadClaimed {
		if _, err := l.dead.Claim(ctx, l.owner); err != nil {
			return err
		}
		l.deadClaimed = true
	}
	switch stored := l.dead.Position().Seq; stored {
	case c.totalDead:
		return nil
	case c.totalDead - c.deadCount:
		err := l.dead.Append(ctx, streams.Position{Seq: c.totalDead}, c.dead)
		if errors.Is(err, streams.ErrFenced) && l.stillOwned(ctx) == nil {
			l.deadClaimed = false // a discard has claimed it, which is no reason to give the group up
			return l.relayDeadLetters(ctx, c)
		}
		return err
	default:
		return l.atOdds(ctx, l.p.Dead(), "dead letters", stored, c.totalDead)
	}
}

// atOdds is the error for a log that does not fit the last commit. Unless a
// successor has gone ahead, one of the two streams has lost writes.
func (l *changelog) atOdds(ctx context.Context, c layout.Channel, what string, relayed, committed uint64) error {
	loser := c.Name()
	if relayed > committed {
		loser = l.p.States().Name()
	}
	detail := fmt.Sprintf("key group %d has committed %d %s, but %s holds %d", l.group, committed, what, c.Group(l.group), relayed)
	return cmp.Or[error](l.stillOwned(ctx), &streams.LostError{Stream: loser, Detail: detail})
}

func (l *changelog) stillOwned(ctx context.Context) error {
	return wire.StillOwns(ctx, l.p.States(), l.p.States().Group(l.group), l.log)
}
