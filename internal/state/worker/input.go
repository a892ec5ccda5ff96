package worker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// strayGroup judges the messages whose subject names no group.
const strayGroup = 0

// messageOverhead is about the memory that a waiting message takes besides its data.
const messageOverhead = 256

// An input is the one ordered reader of all a worker's groups.
type input struct {
	batches chan wire.Input // nil without a reader
	entries *streams.Assembler
	nudge   func()
	close   func()
}

func (w *worker) closeInput() {
	if w.input.batches != nil {
		w.input.close()
		w.input = input{}
	}
}

// openInput starts reading after the least position of the unfinished groups.
func (w *worker) openInput(ctx context.Context) {
	w.closeInput()
	var groups []int
	w.through, w.highWater = math.MaxUint64, highWater{}
	for _, g := range w.owned {
		if !g.finished {
			groups, w.through = append(groups, g.index), min(w.through, g.read)
		}
	}
	if len(groups) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	reader, batches, stopped := w.read(ctx, groups, w.through+1, 0), make(chan wire.Input), make(chan struct{})
	go func() {
		defer close(stopped)
		defer reader.Close()
		if w.p.Spec.SkipShuffle {
			wire.FeedSource(ctx, w.engine, reader.Next, batches)
		} else {
			wire.Feed(ctx, reader.Next, batches)
		}
	}()
	w.input = input{batches, w.p.Shuffle().Assembler(), reader.Nudge, func() { cancel(); <-stopped }}
}

type reader interface {
	Next(context.Context) (streams.Batch, error)
	Nudge()
	Close()
}

func (w *worker) read(ctx context.Context, groups []int, from, to uint64) reader {
	if w.p.Spec.SkipShuffle {
		if groups[0] == strayGroup {
			groups = nil
		}
		return w.p.Source.ReadPastGaps(ctx, from, to, groups...)
	}
	shuffle, what := w.p.Shuffle(), streams.Range{From: from, To: to, PurgedWhole: true}
	if len(groups) < w.p.Spec.KeyGroups {
		for _, group := range groups {
			what.Subjects = append(what.Subjects, shuffle.Group(group))
		}
	}
	what.Subjects = shuffle.Widen(what.Subjects)
	return shuffle.Read(ctx, what)
}

// take hands a batch's messages to their groups.
func (w *worker) take(in wire.Input) error {
	if errors.Is(in.Err, io.EOF) {
		in.Through = max(w.through, w.p.State().Last)
	} else if in.Err != nil {
		return in.Err
	}
	if err := w.takeAll(&in); err != nil {
		return err
	}
	w.through = in.Through
	for _, g := range w.owned {
		// A new reader cannot start in the middle of an entry.
		if !g.behind && !w.input.entries.Unfinished(g.subject) {
			g.read = max(g.read, w.through)
		}
	}
	w.paceApplied(time.Now())
	return nil
}

func (w *worker) takeAll(in *wire.Input) error {
	take := func(i int) error { return w.takeEntry(&in.Messages[i]) }
	if w.p.Spec.SkipShuffle {
		take = func(i int) error { return w.takeMessage(&in.Messages[i], in.Digest(i)) }
	}
	for i := range in.Messages {
		if err := take(i); err != nil {
			return cmp.Or(w.applyDigests(), err)
		}
	}
	return w.applyDigests()
}

// wants returns the group if it is this worker's and has yet to see the sequence.
func (w *worker) wants(group int, seq uint64) *group {
	if g := w.groups[group]; g != nil && seq > g.read && !g.finished && !g.behind {
		return g
	}
	return nil
}

func (w *worker) takeMessage(m *streams.Message, digest *engine.Digest) error {
	group, named := w.p.Source.GroupOf(m.Subject)
	arrived := group
	if !named {
		group, arrived = strayGroup, guard.NoGroup
	}
	g := w.wants(group, m.Seq)
	if g == nil {
		return nil
	}
	message := (*record.Message)(m)
	if err := message.Check(); err != nil {
		return control.Haltf(control.NewerBuild, "reading the source: %w", err)
	}
	return w.offer(g, unit{seq: m.Seq, source: m.Seq, size: len(m.Data) + messageOverhead, message: message, digest: digest, arrived: arrived})
}

func (w *worker) takeEntry(m *streams.Message) error {
	generation, group, named := layout.GroupOf(m.Subject)
	if named && generation != w.p.Generation {
		return nil // from a shuffle that slept through a rewrite, or for this loop's successor
	} else if !named || group >= len(w.groups) {
		return wire.Damaged(w.p.Shuffle(), streams.Entry{Subject: m.Subject, Seq: m.Seq}, errors.New("its subject names no key group"))
	}
	g := w.wants(group, m.Seq)
	if g == nil {
		return nil
	}
	entry, complete, err := w.input.entries.Add(m)
	if !complete {
		return err
	}
	if w.p.Source.Beyond(entry.Position.Seq) {
		return control.ErrSuperseded
	}
	pack, err := wire.OpenPack(entry.Data)
	if err != nil {
		return wire.Damaged(w.p.Shuffle(), entry, err)
	}
	return w.offer(g, unit{seq: m.Seq, source: entry.Position.Seq, size: len(entry.Data) + messageOverhead, pack: pack})
}
