package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// A view is a copy of one group's committed state that follows the group's log. It claims nothing,
// so who owns the group does not matter to it.
type view struct {
	replayed
	log *streams.Log // nil until it is loaded, and after an error
}

// refresh brings a view up to every commit that was stored before the call, or returns
// control.ErrSuperseded if those go to the logs of a later generation. A rewrite claims the old logs
// first, so one that ends with an entry is still the group's.
func (v *view) refresh(ctx context.Context, p *control.Pipeline, e *engine.Engine, group int) error {
	err := v.follow(ctx, p, e, group)
	if err != nil || !v.log.EndsWithEntry() {
		err = cmp.Or(checkGeneration(ctx, p), err)
	}
	if err != nil {
		v.log = nil
	}
	return err
}

func checkGeneration(ctx context.Context, p *control.Pipeline) error {
	state, err := p.Refresh(ctx)
	switch {
	case err != nil:
		return err
	case state.Gone():
		return fmt.Errorf("%w: %s was deleted", control.ErrNotFound, p.Spec.Name)
	case state.Generation != p.Generation:
		return control.ErrSuperseded
	}
	return nil
}

func (v *view) follow(ctx context.Context, p *control.Pipeline, e *engine.Engine, group int) (err error) {
	log := v.log
	if v.log = nil; log != nil {
		done, err := log.CatchUp(ctx, func(entry streams.Entry) error { return v.apply(p, entry) })
		if done {
			v.log = log
		}
		if done || err != nil {
			return err
		}
	}
	logs := stateLogs(p, []int{group})
	all, err := replay(ctx, p, e, []int{group}, logs)
	if err == nil {
		v.replayed, v.log = all[0], logs[0]
	}
	return err
}

// apply takes the next entry of the group's log.
func (g *replayed) apply(p *control.Pipeline, entry streams.Entry) (err error) {
	if g.last, err = decodeCommit(entry); err == nil {
		err = g.state.Restore(g.last.state)
	}
	if err != nil {
		return wire.Damaged(p.States(), entry, err)
	}
	if entry.Snapshot {
		g.history = 0
	}
	g.history += len(entry.Data) + entryOverhead
	return nil
}

// views answer look-ups: from a group itself if this process owns it, and else from a view, which is
// kept while it is in use. They are safe for concurrent use.
type views struct {
	p          *control.Pipeline
	shelf      *shelf
	engine     *engine.Engine
	scratch    sync.Mutex // of the engine, which only windows need
	groups     []sharedView
	reconnects uint64 // of the connection, when they were made
	head       head
	asking     atomic.Int32 // look-ups under way
}

type sharedView struct {
	sync.Mutex
	view
	through uint64 // the state stream's last sequence before it was last refreshed
	used    time.Time

	own        weak.Pointer[shared] // the last that was confirmed, whose memory is its loop's to free
	ownThrough uint64               // as through
}

// get returns a key's state as of some moment after the call began.
func (vs *views) get(ctx context.Context, key string, group int) (engine.Entry, bool, error) {
	alone := vs.asking.Add(1) == 1
	defer vs.asking.Add(-1)
	v := &vs.groups[group]
	if own := vs.shelf.get(vs.p, group); own != nil && !vs.engine.Windowed() {
		if err := vs.confirm(ctx, v, own, alone); err == nil {
			if state, ok := own.State([]byte(key)); ok {
				return vs.engine.Entry(key, state)
			}
		} else if !errors.Is(err, streams.ErrFenced) {
			return engine.Entry{}, false, err
		}
	}
	last, err := vs.head.read(ctx, vs.p.States().Stream)
	if err != nil {
		return engine.Entry{}, false, err
	}
	v.Lock()
	defer v.Unlock()
	if v.used = time.Now(); v.log == nil || v.through < last {
		if err := v.refresh(ctx, vs.p, vs.engine, group); err != nil {
			return engine.Entry{}, false, err
		}
		v.through = last
	}
	if vs.engine.Windowed() {
		vs.scratch.Lock()
		defer vs.scratch.Unlock()
	}
	return v.state.Get(key)
}

// confirm asks the leader whether a group is still this process's. A look-up that is alone asks about
// its group. Others first share one question about the whole stream, which mostly has not moved.
func (vs *views) confirm(ctx context.Context, v *sharedView, own *shared, alone bool) (err error) {
	var last uint64
	if !alone {
		if last, err = vs.head.read(ctx, own.states); err != nil {
			return err
		}
	}
	v.Lock()
	defer v.Unlock()
	known := v.own.Value() == own
	if known && !alone && v.ownThrough >= last {
		return nil
	}
	if err := own.confirm(ctx, !known && vs.reconnects > 0); err != nil {
		return err
	} else if !known {
		v.own, v.ownThrough = weak.Make(own), 0
	}
	v.view, v.ownThrough = view{}, max(v.ownThrough, last)
	return nil
}

// forget frees the views that have not been used since a time.
func (vs *views) forget(since time.Time) {
	for i := range vs.groups {
		if v := &vs.groups[i]; v.TryLock() {
			if v.used.Before(since) {
				v.view = view{}
			}
			v.Unlock()
		}
	}
}

// head reads a stream's last sequence from its leader. Callers share a request, but only one that
// is sent after they have called, and one is under way at a time: a flood costs NATS no more.
type head struct {
	mu      sync.Mutex
	next    *reading
	sending sync.Mutex
}

type reading struct {
	done chan struct{}
	last uint64
	err  error
}

func (h *head) read(ctx context.Context, stream *streams.Stream) (uint64, error) {
	h.mu.Lock()
	r, first := h.next, h.next == nil
	if first {
		r = &reading{done: make(chan struct{})}
		h.next = r
	}
	h.mu.Unlock()
	if first {
		h.send(ctx, stream, r)
	}
	<-r.done
	return r.last, r.err
}

func (h *head) send(ctx context.Context, stream *streams.Stream, r *reading) {
	defer close(r.done)
	h.sending.Lock()
	defer h.sending.Unlock()
	h.mu.Lock()
	h.next = nil
	h.mu.Unlock()
	info, err := stream.Info(ctx)
	if r.err = err; err == nil {
		r.last = info.State.LastSeq
	}
}
