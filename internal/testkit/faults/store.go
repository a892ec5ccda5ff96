package faults

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/millrace/millrace/objstore"
)

// Store wraps a store. Each copy and each delete of a batch is an operation of its
// own, done in order, so that a batch can stop at any point.
func (in *Injector) Store(inner objstore.Store) objstore.Store { return &store{in, inner} }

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
	switch mode {
	case Pass:
		return do(ctx)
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
