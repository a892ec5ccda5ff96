package faults

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/millrace/millrace/internal/bulk"
	"github.com/millrace/millrace/objstore"
)

// Store wraps a store. Each put, copy and delete of a batch is an operation of its
// own, done in order, so that a batch can stop at any point. The wrapper is a
// bulk.Store if the store is.
func (in *Injector) Store(inner objstore.Store) objstore.Store {
	if batches, ok := inner.(bulk.Store); ok {
		return &bulkStore{store{in, inner}, batches}
	}
	return &store{in, inner}
}

type store struct {
	in    *Injector
	inner objstore.Store
}

func injected(op Op, mode Mode) error { return fmt.Errorf("%v: %v: %w", op, mode, ErrInjected) }

// write decides the fate of do, which must own all that it uses, since it may run late.
func (s *store) write(ctx context.Context, kind Kind, key string, do func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	op, mode := s.in.begin(kind, key)
	if mode == Pass {
		return do(ctx)
	}
	return s.fail(ctx, op, mode, do)
}

// fail reports a write as failed, and lets it land if the mode says so.
func (s *store) fail(ctx context.Context, op Op, mode Mode, do func(context.Context) error) error {
	switch mode {
	case LoseReply:
		_ = do(ctx) // the reply is what gets lost
	case LandLate:
		s.in.postpone(func() { _ = do(context.WithoutCancel(ctx)) })
	}
	return injected(op, mode)
}

// read decides the fate of an operation that changes nothing, for which the modes are alike.
func (s *store) read(kind Kind, key string) error {
	if op, mode := s.in.begin(kind, key); mode != Pass {
		return injected(op, mode)
	}
	return nil
}

func (s *store) Put(ctx context.Context, key string, body io.Reader, size int64) error {
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	return s.write(ctx, Put, key, func(ctx context.Context) error {
		return s.inner.Put(ctx, key, bytes.NewReader(data), size)
	})
}

func (s *store) Create(ctx context.Context, key string, data []byte) error {
	data = bytes.Clone(data)
	return s.write(ctx, Create, key, func(ctx context.Context) error { return s.inner.Create(ctx, key, data) })
}

func (s *store) Open(ctx context.Context, key string) (objstore.Object, error) {
	if err := s.read(Open, key); err != nil {
		return nil, err
	}
	return s.inner.Open(ctx, key)
}

func (s *store) Stat(ctx context.Context, key string) (objstore.Info, error) {
	if err := s.read(Stat, key); err != nil {
		return objstore.Info{}, err
	}
	return s.inner.Stat(ctx, key)
}

func (s *store) List(ctx context.Context, prefix string) iter.Seq2[objstore.Info, error] {
	return func(yield func(objstore.Info, error) bool) {
		if err := s.read(List, prefix); err != nil {
			yield(objstore.Info{}, err)
			return
		}
		s.inner.List(ctx, prefix)(yield)
	}
}

func (s *store) Copy(ctx context.Context, copies []objstore.Copy) error {
	for _, c := range copies {
		one := []objstore.Copy{{To: c.To, From: slices.Clone(c.From)}}
		if err := s.write(ctx, Copy, c.To, func(ctx context.Context) error { return s.inner.Copy(ctx, one) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) Delete(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := s.write(ctx, Delete, key, func(ctx context.Context) error { return s.inner.Delete(ctx, []string{key}) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) Sweep(ctx context.Context, prefix string) error {
	return s.write(ctx, Sweep, prefix, func(ctx context.Context) error { return s.inner.Sweep(ctx, prefix) })
}

type bulkStore struct {
	store
	batches bulk.Store
}

// PutAll gives the store those before the first fault together, so that its own batch is what is tested.
func (s *bulkStore) PutAll(ctx context.Context, puts []bulk.Put) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for i, p := range puts {
		op, mode := s.in.begin(Put, p.Key)
		if mode == Pass {
			continue
		}
		data, err := io.ReadAll(p.Body)
		if err != nil {
			return err
		}
		p.Body = bytes.NewReader(data)
		return cmp.Or(s.batches.PutAll(ctx, puts[:i]), s.fail(ctx, op, mode, func(ctx context.Context) error {
			return s.batches.PutAll(ctx, []bulk.Put{p})
		}))
	}
	return s.batches.PutAll(ctx, puts)
}
