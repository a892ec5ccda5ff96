package worker

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// leastHistory is the size below which a group's log is not worth a snapshot.
const leastHistory = 128 << 10

// A group is a key group that this worker owns. A round's goroutine uses its
// changelog; all else belongs to the worker's loop.
type group struct {
	index     int
	subject   string // of its shuffle log
	state     *engine.Group
	changelog *changelog
	shared    *shared // nil outside a worker, and in a batch

	mark                           // in memory
	stored                  mark   // in the last commit that was started
	totalOutputs, totalDead uint64 // likewise
	history                 int    // bytes in the log, from its snapshot on
	whole                   bool   // its commits are snapshots
	report                  wire.GroupReport

	read    uint64 // the input's sequence up to which all is applied or waiting
	waiting []unit
	digests []*engine.Digest // see digested
	behind  bool             // its input after read is being passed over

	inReplay bool // it has stopped within an entry of the replays

	// Why the group cannot go on. At most one of these holds.
	full      bool // it must commit first
	later     bool // the turn is over
	slow      *slowCall
	violation *guard.Violation
	failure   error // a handler's, to be retried
	retryAt   time.Time
	attempts  int
}

// resumeGroup finishes the last relay of a group whose log the changelog has claimed.
func resumeGroup(ctx context.Context, l *changelog, r replayed) (*group, error) {
	last := r.last
	if err := checkReplays(ctx, l, last.replays.Seq); err != nil {
		return nil, err
	}
	if err := l.resume(ctx, &last); err != nil {
		return nil, err
	}
	g := &group{
		index: l.group, subject: l.p.Shuffle().Group(l.group), state: r.state, changelog: l, mark: last.mark, stored: last.mark,
		totalOutputs: last.totalOutputs, totalDead: last.totalDead, history: r.history, read: last.position.Seq,
	}
	g.report = g.describe()
	g.report.Commit = l.log.Seq()
	return g, nil
}

func (g *group) held() bool {
	return g.full || g.later || g.inCall() || g.violation != nil || g.failure != nil
}

func (g *group) describe() wire.GroupReport {
	return wire.GroupReport{
		Group: g.index, Input: g.position.Seq, Source: g.source, Finished: g.finished, Keys: g.state.Keys(), Counts: g.state.Counts(),
		Watermark: g.state.Watermark(), Deadline: g.state.Deadline(), Late: g.state.Late(),
		Settled: g.replays.Seq, Generation: g.changelog.p.Generation,
	}
}

// A change is a commit on its way to a group's log.
type change struct {
	group   *group
	commit  commit
	entry   streams.Append
	outputs *streams.Run
	report  wire.GroupReport
	err     error
}

// wantsSnapshot reports whether a delta would take the log beyond one and a half
// times the state's size, which bounds a recovery. Groups grow alike, so each has
// its own threshold, up to a third more: all their purges in one round would hold
// that round up.
func (g *group) wantsSnapshot(delta int) bool {
	threshold := max(g.state.Size()*3/2, leastHistory)
	return g.history > 0 && g.history+delta > threshold+threshold/3*g.index/g.changelog.p.Spec.KeyGroups
}

// takeChange takes all that has changed in the group since its last commit.
func (g *group) takeChange() (c *change, err error) {
	pending := g.state.Pending()
	outbox, err := g.state.TakeOutbox()
	if err != nil {
		return nil, control.Lostf("emitting the changes of key group %d: %w", g.index, err)
	}
	g.totalOutputs += uint64(len(outbox.Outputs))
	g.totalDead += uint64(len(outbox.DeadLetters))
	c = &change{
		group: g, report: g.describe(),
		entry: streams.Append{Log: g.changelog.log, Position: g.position, Snapshot: g.whole || g.wantsSnapshot(pending)},
		commit: commit{
			mark: g.mark, totalOutputs: g.totalOutputs, totalDead: g.totalDead,
			outputs: outbox.Outputs, deadCount: uint64(len(outbox.DeadLetters)),
		},
	}
	for _, letter := range outbox.DeadLetters {
		if c.commit.dead, err = wire.AppendDeadLetter(c.commit.dead, letter); err != nil {
			return nil, err
		}
	}
	head := c.commit.appendHead(make([]byte, 0, pending+entryOverhead))
	if c.entry.Snapshot {
		c.entry.Data, g.history = g.state.Snapshot(head), 0
	} else {
		c.entry.Data = g.state.Delta(head)
	}
	g.history += len(c.entry.Data) + entryOverhead
	g.stored, g.full = g.mark, false
	return c, nil
}
