package worker

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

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
	g.stored = entry.Time
	return nil
}

// views are those of the groups that have lately been looked up in, and that could not answer
// themselves. They are safe for concurrent use.
type views struct {
	p          *control.Pipeline
	engine     *engine.Engine
	scratch    sync.Mutex // of the engine, which only windows need
	groups     []sharedView
	reconnects uint64 // of the connection, when they were made
	head       head
}

type sharedView struct {
	sync.Mutex
	view
	through uint64 // the state stream's last sequence before it was last refreshed
	used    time.Time
}

// get returns a key's state as of some moment after the call began.
func (vs *views) get(ctx context.Context, key string, group int) (engine.Entry, bool, error) {
	last, err := vs.head.read(ctx, vs.p.States().Stream)
	if err != nil {
		return engine.Entry{}, false, err
	}
	v := &vs.groups[group]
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

// forget frees a view that has not been used since a time.
func (v *sharedView) forget(since time.Time) {
	if v.TryLock() {
		if v.used.Before(since) {
			v.view = view{}
		}
		v.Unlock()
	}
}

// head reads a stream's last sequence from its leader. Callers share a request, but only one that
// is sent after they have called, and one is under way at a time: a flood costs NATS no more.
type head struct {
	mu      sync.Mutex
	next    *reading
	sending sync.Mutex // guards the rest
	last    uint64
	still   bool // the last two readings were the same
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
	if h.still { // this costs the server and the client a fraction of the stream's description
		var next *streams.Message
		if next, r.err = stream.Next(ctx, ">", h.last+1); next == nil {
			r.last = h.last
			return
		}
	}
	info, err := stream.Info(ctx)
	if r.err = err; err == nil {
		r.last, h.last, h.still = info.State.LastSeq, info.State.LastSeq, h.last == info.State.LastSeq
	}
}
