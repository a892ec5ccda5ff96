package s3

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/internal/shared"
)

const (
	// putPart is the size of a part of an upload, and of the largest single put.
	putPart = 8 << 20
	// putParts is how many parts of one upload are in flight.
	putParts = 4
	// doubleEvery is after how many parts a stream of unknown size doubles its
	// part size, so that maxParts hold the largest object.
	doubleEvery = 1000
)

// mode says what a write does to an object that has its key.
type mode bool

const (
	replace mode = false
	create  mode = true
)

// Put implements objstore.Store. A body that can seek and read at an offset, such
// as a file, is not copied into memory.
func (s *Store) Put(ctx context.Context, key string, body io.Reader, size int64) error {
	if err := shared.Check(ctx, "put", key); err != nil {
		return err
	}
	return shared.Wrap("put", key, s.put(ctx, key, replace, body, size))
}

func (s *Store) put(ctx context.Context, key string, m mode, body io.Reader, size int64) error {
	next, err := cut(ctx, body, size)
	if err != nil {
		return err
	}
	part, last, err := next()
	if err != nil {
		return err
	}
	if last && m == create {
		return s.putWhole(ctx, key, part, s.createOptions(key))
	}
	if last {
		return s.putWhole(ctx, key, part, s.putOptions(key))
	}
	return s.multipart(ctx, key, m, func(u *upload) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(putParts)
		for number := 1; err == nil; number++ {
			body := part
			group.Go(func() error { return u.put(ctx, number, body) })
			if err = ctx.Err(); last || err != nil {
				break
			}
			part, last, err = next()
		}
		if failed := group.Wait(); failed != nil {
			return failed
		}
		return err
	})
}

// cutter returns a body's next part, which can be sent any number of times.
type cutter func() (part *io.SectionReader, last bool, err error)

func cut(ctx context.Context, body io.Reader, size int64) (cutter, error) {
	partSize := max(putPart, size/maxParts+1)
	whole, ok := section(body)
	if !ok {
		return cutStream(shared.Sized(ctx, body, size), size, partSize), nil
	}
	if size >= 0 && size != whole.Size() {
		return nil, shared.WrongSize(whole.Size(), size)
	}
	partSize = max(partSize, whole.Size()/maxParts+1)
	var offset int64
	return func() (*io.SectionReader, bool, error) {
		part := io.NewSectionReader(whole, offset, min(partSize, whole.Size()-offset))
		offset += part.Size()
		return part, offset == whole.Size(), nil
	}, nil
}

// section returns the rest of body, if body allows random access. A pipe does not.
func section(body io.Reader) (*io.SectionReader, bool) {
	file, ok := body.(interface {
		io.ReaderAt
		io.Seeker
	})
	if !ok {
		return nil, false
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, false
	}
	end, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, false
	}
	return io.NewSectionReader(file, start, end-start), true
}

// cutStream reads one byte past each part, to know whether it is the last.
func cutStream(body io.Reader, size, partSize int64) cutter {
	var ahead []byte
	parts := 0
	return func() (*io.SectionReader, bool, error) {
		var buffer bytes.Buffer
		if parts > 0 {
			buffer.Grow(int(partSize) + bytes.MinRead + 1)
		} else if size > 0 {
			buffer.Grow(int(min(size, partSize)) + bytes.MinRead + 1)
		}
		buffer.Write(ahead)
		if _, err := buffer.ReadFrom(io.LimitReader(body, partSize+1-int64(len(ahead)))); err != nil {
			return nil, false, err
		}
		data := buffer.Bytes()
		last := int64(len(data)) <= partSize
		if !last {
			data, ahead = data[:partSize], []byte{data[partSize]}
		}
		if parts++; size < 0 && parts%doubleEvery == 0 {
			partSize *= 2
		}
		return inMemory(data), last, nil
	}
}

func inMemory(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// Create implements objstore.Store.
func (s *Store) Create(ctx context.Context, key string, data []byte) error {
	if err := shared.Check(ctx, "create", key); err != nil {
		return err
	}
	return shared.Wrap("create", key, s.putWhole(ctx, key, inMemory(data), s.createOptions(key)))
}

func (s *Store) createOptions(key string) minio.PutObjectOptions {
	options := s.putOptions(key)
	options.SetMatchETagExcept("*")
	return options
}

func (s *Store) putOptions(key string) minio.PutObjectOptions {
	// minio-go's own signing is by chunks, which is slower and which some stores lack.
	return minio.PutObjectOptions{ContentType: contentType(key), ServerSideEncryption: s.sse, DisableContentSha256: true}
}

func (s *Store) putWhole(ctx context.Context, key string, body *io.SectionReader, options minio.PutObjectOptions) error {
	sum, err := s.payloadHash(body)
	if err != nil {
		return err
	}
	err = s.retry(ctx, func() error {
		_, err := s.client.PutObject(ctx, s.bucket, s.prefix+key, fromStart(body), body.Size(), "", sum, options)
		return err
	})
	return s.unlessLanded(ctx, key, fromStart(body), err)
}

// unlessLanded drops a refusal if key holds the wanted bytes after all: the retry
// met its own first try, as a 412, as a ban on overwrites, or as a finished upload.
func (s *Store) unlessLanded(ctx context.Context, key string, want io.Reader, err error) error {
	taken := errors.Is(err, objstore.ErrExists)
	if !taken && !errors.Is(err, errDenied) && !errors.Is(err, errNoUpload) {
		return err
	}
	switch held := shared.Holds(ctx, s, key, want); {
	case held == nil, errors.Is(held, objstore.ErrExists):
		return held
	case taken && !errors.Is(held, objstore.ErrNotFound):
		return held // whose bytes they are is not known, so this must not be ErrExists
	}
	return err
}

// fromStart gives each try a position of its own, since the transport may still be reading the last.
func fromStart(body *io.SectionReader) *io.SectionReader {
	return io.NewSectionReader(body, 0, body.Size())
}

// payloadHash returns what puts the body under the request's signature, where that is needed.
func (s *Store) payloadHash(body *io.SectionReader) (string, error) {
	if !s.signBody {
		return "", nil
	}
	hash := sha256.New()
	_, err := io.Copy(hash, fromStart(body))
	return hex.EncodeToString(hash.Sum(nil)), err
}
