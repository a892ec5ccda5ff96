// Package share keeps one pipeline's store from harming the others that a process
// serves. A Watch tells whether a store answers, and how long it is waited for. A
// Budget is memory that a pipeline loses when its store is silent and others need it.
//
// Nothing here bears on correctness: work that gives way is an attempt that failed.
package share

import (
	"context"
	"io"
	"iter"
	"net/http/httptrace"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/bulk"
	"github.com/millrace/millrace/objstore"
)

// Watch is a store that times its calls.
type Watch struct {
	store objstore.Store

	mu             sync.Mutex
	calls, working int
	heard          time.Time // the last sign of life, or the call that ended a lull
	changed        time.Time
	waited         time.Duration // until changed
}

// Watched returns the store with a Watch around it, unless it is one.
func Watched(store objstore.Store) *Watch {
	if w, ok := store.(*Watch); ok {
		return w
	}
	return &Watch{store: store}
}

// Silence is how long calls have been under way with no sign of life from the store.
func (w *Watch) Silence() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.calls == 0 {
		return 0
	}
	return time.Since(w.heard)
}

// Waited is all the time in which calls were under way and nobody was Working.
func (w *Watch) Waited() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.settle()
	return w.waited
}

// Working adds to the number of goroutines that are busy with something other than the store.
func (w *Watch) Working(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.settle()
	w.working += n
}

func (w *Watch) settle() {
	now := time.Now()
	if w.calls > 0 && w.working == 0 {
		w.waited += now.Sub(w.changed)
	}
	w.changed = now
}

// note counts a call that begins (1) or ends (-1), or a sign of life (0).
func (w *Watch) note(calls int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.settle(); calls <= 0 || w.calls == 0 {
		w.heard = w.changed
	}
	w.calls += calls
}

// Call times a use of the store. One call may be many requests, each of whose replies counts.
func (w *Watch) Call(ctx context.Context, do func(context.Context) error) error {
	w.note(1)
	defer w.note(-1)
	return do(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: func() { w.note(0) }}))
}

// Put implements objstore.Store. The body's being read is a sign of life.
func (w *Watch) Put(ctx context.Context, key string, body io.Reader, size int64) error {
	if section, ok := body.(*io.SectionReader); ok {
		start, _ := section.Seek(0, io.SeekCurrent) // never fails
		body = io.NewSectionReader(reader{w, nil, section, 0}, start, section.Size()-start)
	} else {
		body = struct{ io.Reader }{reader{w, body, nil, 0}}
	}
	return w.Call(ctx, func(ctx context.Context) error { return w.store.Put(ctx, key, body, size) })
}

// Batches reports whether PutAll is better than a Put for each object.
func (w *Watch) Batches() bool {
	_, ok := w.store.(bulk.Store)
	return ok
}

// PutAll puts objects together if the store can, and else one after the other.
func (w *Watch) PutAll(ctx context.Context, puts []bulk.Put) error {
	if batcher, ok := w.store.(bulk.Store); ok {
		watched := slices.Clone(puts)
		for i := range watched {
			watched[i].Body = reader{w, puts[i].Body, nil, 0}
		}
		return w.Call(ctx, func(ctx context.Context) error { return batcher.PutAll(ctx, watched) })
	}
	for _, p := range puts {
		if err := w.Put(ctx, p.Key, p.Body, p.Size); err != nil {
			return err
		}
	}
	return nil
}

// Create implements objstore.Store.
func (w *Watch) Create(ctx context.Context, key string, data []byte) error {
	return w.Call(ctx, func(ctx context.Context) error { return w.store.Create(ctx, key, data) })
}

// Open implements objstore.Store.
func (w *Watch) Open(ctx context.Context, key string) (object objstore.Object, err error) {
	err = w.Call(ctx, func(ctx context.Context) (err error) {
		object, err = w.store.Open(ctx, key)
		return err
	})
	if err != nil {
		return nil, err
	}
	return struct {
		reader
		io.Closer
	}{reader{w, object, object, 1}, object}, nil
}

// Stat implements objstore.Store.
func (w *Watch) Stat(ctx context.Context, key string) (info objstore.Info, err error) {
	err = w.Call(ctx, func(ctx context.Context) (err error) {
		info, err = w.store.Stat(ctx, key)
		return err
	})
	return info, err
}

// List implements objstore.Store.
func (w *Watch) List(ctx context.Context, prefix string) iter.Seq2[objstore.Info, error] {
	return func(yield func(objstore.Info, error) bool) {
		w.note(1)
		defer w.note(-1)
		w.store.List(ctx, prefix)(func(info objstore.Info, err error) bool {
			w.note(-1)
			defer w.note(1)
			return yield(info, err)
		})
	}
}

// Copy implements objstore.Store.
func (w *Watch) Copy(ctx context.Context, copies []objstore.Copy) error {
	return w.Call(ctx, func(ctx context.Context) error { return w.store.Copy(ctx, copies) })
}

// Delete implements objstore.Store.
func (w *Watch) Delete(ctx context.Context, keys []string) error {
	return w.Call(ctx, func(ctx context.Context) error { return w.store.Delete(ctx, keys) })
}

// Sweep implements objstore.Store.
func (w *Watch) Sweep(ctx context.Context, prefix string) error {
	return w.Call(ctx, func(ctx context.Context) error { return w.store.Sweep(ctx, prefix) })
}

// reader notes its reads: those of an object are calls, those of a body only signs of life.
type reader struct {
	watch  *Watch
	stream io.Reader
	at     io.ReaderAt
	calls  int
}

func (r reader) Read(p []byte) (int, error) {
	r.watch.note(r.calls)
	defer r.watch.note(-r.calls)
	return r.stream.Read(p)
}

func (r reader) ReadAt(p []byte, offset int64) (int, error) {
	r.watch.note(r.calls)
	defer r.watch.note(-r.calls)
	return r.at.ReadAt(p, offset)
}
