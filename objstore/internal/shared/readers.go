package shared

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/millrace/millrace/objstore"
)

// WrongSize is the error for got bytes where want were promised.
func WrongSize(got, want int64) error {
	return fmt.Errorf("%w: found %d bytes, expected %d", objstore.ErrSize, got, want)
}

// Sized reads r until ctx ends, and fails with ErrSize unless r holds exactly
// size bytes. A negative size allows any.
func Sized(ctx context.Context, r io.Reader, size int64) io.Reader {
	return &sized{ctx: ctx, r: r, want: size}
}

type sized struct {
	ctx       context.Context
	r         io.Reader
	got, want int64
}

func (s *sized) Read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := s.r.Read(p)
	s.got += int64(n)
	if s.want >= 0 && (s.got > s.want || s.got < s.want && errors.Is(err, io.EOF)) {
		return 0, WrongSize(s.got, s.want)
	}
	return n, err
}

// Join reads the sources one after another, with one open at a time.
func Join(ctx context.Context, store objstore.Store, from []objstore.Info) io.ReadCloser {
	return &joined{ctx: ctx, store: store, rest: from}
}

type joined struct {
	ctx   context.Context
	store objstore.Store
	rest  []objstore.Info
	open  io.Closer
	body  io.Reader
}

func (j *joined) Read(p []byte) (int, error) {
	for len(j.rest) > 0 {
		from := j.rest[0]
		if j.open == nil {
			object, err := j.store.Open(j.ctx, from.Key)
			if err != nil {
				return 0, err
			}
			j.open, j.body = object, Sized(j.ctx, object, from.Size)
		}
		n, err := j.body.Read(p)
		if errors.Is(err, io.EOF) {
			j.rest, err = j.rest[1:], j.Close()
		}
		if n > 0 || err != nil || len(p) == 0 {
			return n, Wrap("copy from", from.Key, err)
		}
	}
	return 0, io.EOF
}

func (j *joined) Close() error {
	open := j.open
	if open == nil {
		return nil
	}
	j.open = nil
	return open.Close()
}

// Holds returns nil if the object at key has the bytes of want, and ErrExists if it has others.
func Holds(ctx context.Context, store objstore.Store, key string, want io.Reader) error {
	object, err := store.Open(ctx, key)
	if err != nil {
		return err
	}
	defer object.Close()
	wanted, found := sha256.New(), sha256.New()
	size, err := io.Copy(wanted, want)
	if err != nil {
		return err
	}
	if _, err := io.Copy(found, io.LimitReader(object, size+1)); err != nil {
		return err
	}
	if !bytes.Equal(wanted.Sum(nil), found.Sum(nil)) {
		return fmt.Errorf("%w by an object with other content", objstore.ErrExists)
	}
	return nil
}
