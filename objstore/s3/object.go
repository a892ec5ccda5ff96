package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/minio/minio-go/v7"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/internal/shared"
)

// ReadAt reads by blocks and keeps the latest, so that small reads cost no request each.
const (
	blockSize  = 1 << 20
	keptBlocks = 16
)

var errReplaced = errors.New("the object was replaced while it was being read")

// version is what tells one object from another that took its key.
type version struct {
	size int64
	etag string
}

func (s *Store) get(ctx context.Context, key string, options minio.GetObjectOptions) (io.ReadCloser, version, error) {
	body, info, header, err := s.client.GetObject(ctx, s.bucket, s.prefix+key, options)
	if err != nil {
		return nil, version{}, err
	}
	if info.ETag == "" && info.Size <= 0 { // SeaweedFS answers for a folder
		_ = body.Close()
		return nil, version{}, minio.ErrorResponse{Code: minio.NoSuchKey}
	}
	if options.Header().Get("Range") != "" {
		_, total, _ := strings.Cut(header.Get("Content-Range"), "/")
		if info.Size, err = strconv.ParseInt(total, 10, 64); err != nil {
			info.Size = -1
		}
	}
	if info.Size < 0 {
		_ = body.Close()
		return nil, version{}, fmt.Errorf("%s gave no length or range with an object", s.endpoint)
	}
	return body, version{info.Size, info.ETag}, nil
}

// Open implements objstore.Store.
func (s *Store) Open(ctx context.Context, key string) (objstore.Object, error) {
	if err := shared.Check(ctx, "open", key); err != nil {
		return nil, err
	}
	o := &object{ctx: ctx, store: s, key: key}
	err := s.retry(ctx, func() (err error) {
		o.body, o.version, err = s.get(ctx, key, minio.GetObjectOptions{})
		return err
	})
	if err != nil {
		return nil, shared.Wrap("open", key, err)
	}
	return o, nil
}

// object reads through one reply for as long as reads follow each other, and asks
// anew from the right offset after a jump or a broken connection.
type object struct {
	ctx   context.Context
	store *Store
	key   string
	version

	mu     sync.Mutex
	body   io.ReadCloser
	bodyAt int64 // the offset of body's next byte
	next   int64 // the offset of Read's next byte
	blocks []block
	closed bool
}

type block struct {
	offset int64
	data   []byte
}

func (o *object) Read(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.next == o.size {
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), o.size-o.next)]
	if err := o.fill(p, o.next); err != nil {
		return 0, err
	}
	o.next += int64(len(p))
	return len(p), nil
}

func (o *object) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, shared.Wrap("read", o.key, fs.ErrInvalid)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for n < len(p) {
		at := offset + int64(n)
		if at >= o.size {
			return n, io.EOF
		}
		b, err := o.block(at - at%blockSize)
		if err != nil {
			return n, err
		}
		n += copy(p[n:], b.data[at-b.offset:])
	}
	return n, nil
}

// block returns the block at offset, and makes it the last to be dropped.
func (o *object) block(offset int64) (b block, err error) {
	if i := slices.IndexFunc(o.blocks, func(b block) bool { return b.offset == offset }); i >= 0 {
		b = o.blocks[i]
		o.blocks = append(slices.Delete(o.blocks, i, i+1), b)
		return b, nil
	}
	if len(o.blocks) == keptBlocks {
		b, o.blocks = o.blocks[0], o.blocks[1:]
	}
	size := int(min(blockSize, o.size-offset))
	b = block{offset, slices.Grow(b.data[:0], size)[:size]}
	if err = o.fill(b.data, offset); err == nil {
		o.blocks = append(o.blocks, b)
	}
	return b, err
}

// fill reads all of p from offset.
func (o *object) fill(p []byte, offset int64) error {
	if o.closed {
		return shared.Wrap("read", o.key, fs.ErrClosed)
	}
	read := func() error {
		n, err := io.ReadFull(o.body, p)
		p, offset, o.bodyAt = p[n:], offset+int64(n), o.bodyAt+int64(n)
		return err
	}
	if len(p) == 0 || o.body != nil && o.bodyAt == offset && read() == nil {
		return nil
	}
	replaced := false
	err := o.store.retry(o.ctx, func() (err error) {
		o.hangUp()
		var options minio.GetObjectOptions
		if err := options.SetRange(offset, o.size-1); err != nil {
			return err
		}
		var found version
		if o.body, found, err = o.store.get(o.ctx, o.key, options); err != nil {
			return err
		}
		if replaced = found != o.version; replaced {
			return nil
		}
		o.bodyAt = offset
		return read()
	})
	switch {
	case replaced:
		err = errReplaced
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF // a reader must not take it for the end
	}
	if err != nil {
		o.hangUp()
	}
	return shared.Wrap("read", o.key, err)
}

func (o *object) hangUp() {
	if o.body != nil {
		_ = o.body.Close()
		o.body = nil
	}
}

func (o *object) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.hangUp()
	o.closed, o.blocks = true, nil
	return nil
}
