// Package objstore is the interface to the place where files land, for programs that
// write temp objects of their own. Packages dir and s3 open one. None knows what a pipeline is.
//
// Every store keeps these invariants:
//   - An object is visible whole or not at all.
//   - A write that returns nil is durable.
//   - A write that returns an error may have landed, and is safe to repeat.
//   - No key reaches outside the store's root.
//   - Retries inside a store end within seconds; patience is the caller's job.
package objstore

import (
	"context"
	"io"
	"iter"
)

// Info names an object and gives its size in bytes.
type Info struct {
	Key  string
	Size int64
}

// Object is an open object. ReadAt is safe for concurrent use and does not move
// the position of Read.
type Object interface {
	io.ReadCloser
	io.ReaderAt
}

// Copy asks for the object To to hold the bytes of From, joined in order.
// From has at least one object, each with its true size.
type Copy struct {
	To   string
	From []Info
}

// Store holds objects under keys that pass CheckKey. It is safe for concurrent
// use. An error that concerns one key wraps an *Error.
type Store interface {
	// Put writes body, replacing any object at key. With size -1 the body is
	// streamed in bounded memory; else it must hold exactly size bytes.
	Put(ctx context.Context, key string, body io.Reader, size int64) error

	// Create writes data if key is free. It also returns nil if the same bytes
	// stand there, since a retry may meet its own first try; else ErrExists.
	Create(ctx context.Context, key string, data []byte) error

	// Open opens an object, or returns ErrNotFound. The object lives no longer than ctx.
	Open(ctx context.Context, key string) (Object, error)

	// Stat describes an object, or returns ErrNotFound.
	Stat(ctx context.Context, key string) (Info, error)

	// List yields every object whose key starts with prefix, at any depth, in the
	// store's own order. It ends after the first error.
	List(ctx context.Context, prefix string) iter.Seq2[Info, error]

	// Copy makes the copies in parallel, without moving bytes where it can. A
	// missing source is ErrNotFound with the source's key. If other bytes stand at
	// To it returns ErrExists, but some S3 stores replace them: look before copying.
	Copy(ctx context.Context, copies []Copy) error

	// Delete removes objects. A missing one is no error, and one that is refused
	// does not keep the others from going.
	Delete(ctx context.Context, keys []string) error

	// Sweep removes everything under the folder prefix, which ends with a slash,
	// and unfinished uploads too.
	Sweep(ctx context.Context, prefix string) error
}

// ReadAll returns the bytes of an object.
func ReadAll(ctx context.Context, s Store, key string) ([]byte, error) {
	object, err := s.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	data, err := io.ReadAll(object)
	if err != nil {
		return nil, &Error{Op: "read", Key: key, Err: err}
	}
	return data, nil
}
