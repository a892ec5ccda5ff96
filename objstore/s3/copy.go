package s3

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/minio/minio-go/v7"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/internal/shared"
)

const (
	// gatherBudget bounds the bytes that all joins of a Store hold in memory.
	gatherBudget = 64 << 20
	// joinParts is how many parts of one join are worked on at a time.
	joinParts = 8
	// gatherSpans is how many sources of one part are fetched at a time.
	gatherSpans = 32
)

// Copy implements objstore.Store. A source that is copied whole in one request is
// not held against its given size, which would take a second request.
func (s *Store) Copy(ctx context.Context, copies []objstore.Copy) error {
	if err := shared.CheckCopies(ctx, copies); err != nil {
		return err
	}
	return shared.Each(ctx, len(copies), parallel, func(ctx context.Context, i int) error {
		return shared.Wrap("copy to", copies[i].To, s.copy(ctx, copies[i]))
	})
}

func (s *Store) copy(ctx context.Context, c objstore.Copy) (err error) {
	if len(c.From) == 1 && c.From[0].Size <= s.copyLimit {
		err = s.inTurn(ctx, func() error { return s.copyWhole(ctx, c.From[0].Key, c.To) })
	} else {
		err = s.join(ctx, c)
	}
	if errors.Is(err, errInvalid) { // which is how SeaweedFS says that a source is missing
		err = cmp.Or(s.checkUnread(ctx, c.From, nil), err)
	}
	want := shared.Join(ctx, s, c.From)
	defer want.Close()
	return s.unlessLanded(ctx, c.To, want, err)
}

// inTurn keeps the requests of all copies, however they nest, within parallel.
func (s *Store) inTurn(ctx context.Context, request func() error) error {
	if err := s.requests.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.requests.Release(1)
	return request()
}

func (s *Store) copyWhole(ctx context.Context, from, to string) error {
	header := http.Header{}
	minio.CopyDestOptions{Encryption: s.sse, ReplaceMetadata: true, ContentType: contentType(to)}.Marshal(header)
	headers := make(map[string]string)
	for name := range header {
		headers[name] = header.Get(name)
	}
	return blameSource(from, s.ifFree(ctx, func(conditional bool) error {
		if delete(headers, "If-None-Match"); conditional {
			headers["If-None-Match"] = "*"
		}
		info, err := s.client.CopyObject(ctx, s.bucket, s.prefix+from, s.bucket, s.prefix+to, headers, minio.CopySrcOptions{}, minio.PutObjectOptions{})
		return checkETag(info.ETag, err)
	}))
}

// ifFree sends a copy or a completion that replaces nothing, where the store can promise that.
func (s *Store) ifFree(ctx context.Context, request func(conditional bool) error) error {
	if !s.plainCopies.Load() {
		if err := s.retry(ctx, func() error { return request(true) }); !errors.Is(err, errUnsupported) {
			return err
		}
	}
	err := s.retry(ctx, func() error { return request(false) })
	if err == nil {
		s.plainCopies.Store(true)
	}
	return err
}

func blameSource(key string, err error) error {
	if errors.Is(err, objstore.ErrNotFound) || errors.Is(err, objstore.ErrSize) {
		return shared.Wrap("copy from", key, err)
	}
	return err
}

func (s *Store) join(ctx context.Context, c objstore.Copy) error {
	parts := layOut(c.From, s.copyLimit)
	if err := s.checkUnread(ctx, c.From, parts); err != nil {
		return err
	}
	switch {
	case len(parts) == 0:
		return s.inTurn(ctx, func() error { return s.putWhole(ctx, c.To, inMemory(nil), s.createOptions(c.To)) })
	case len(parts) == 1 && len(parts[0]) == 1:
		return s.inTurn(ctx, func() error { return s.copyWhole(ctx, parts[0][0].Key, c.To) })
	case len(parts) == 1:
		return s.gather(ctx, parts[0], func(body *io.SectionReader) error { return s.putWhole(ctx, c.To, body, s.createOptions(c.To)) })
	}
	if !s.equalParts.Load() {
		if err := s.joinParts(ctx, c.To, parts); !errors.Is(err, errBadPart) {
			return err
		}
	}
	err := s.stream(ctx, c)
	if err == nil {
		s.equalParts.Store(true)
	}
	return err
}

// stream joins the sources through this process, in parts of one size.
func (s *Store) stream(ctx context.Context, c objstore.Copy) error {
	const held = (putParts + 1) * putPart
	if err := s.gathering.Acquire(ctx, held); err != nil {
		return err
	}
	defer s.gathering.Release(held)
	var size int64
	for _, from := range c.From {
		size += from.Size
	}
	body := shared.Join(ctx, s, c.From)
	defer body.Close()
	return s.put(ctx, c.To, create, body, size)
}

func (s *Store) joinParts(ctx context.Context, to string, parts []part) error {
	return s.multipart(ctx, to, create, func(u *upload) error {
		return shared.Each(ctx, len(parts), joinParts, func(ctx context.Context, i int) error {
			if p := parts[i]; len(p) == 1 {
				return s.inTurn(ctx, func() error { return blameSource(p[0].Key, u.copy(ctx, i+1, p[0])) })
			}
			return s.gather(ctx, parts[i], func(body *io.SectionReader) error { return u.put(ctx, i+1, body) })
		})
	})
}

// checkUnread checks the size of the sources that gather will not see: copying a
// range of one that is longer than it was said to be would cut it short in silence.
func (s *Store) checkUnread(ctx context.Context, from []objstore.Info, parts []part) error {
	read := make(map[objstore.Info]bool)
	for _, p := range parts {
		for _, span := range p {
			read[span.Info] = read[span.Info] || len(p) > 1
		}
	}
	return shared.Each(ctx, len(from), gatherSpans, func(ctx context.Context, i int) error {
		if read[from[i]] {
			return nil
		}
		return s.inTurn(ctx, func() error {
			size, err := s.head(ctx, s.prefix+from[i].Key)
			if err == nil && size != from[i].Size {
				err = shared.WrongSize(size, from[i].Size)
			}
			return blameSource(from[i].Key, err)
		})
	})
}

// gather reads the spans of a part in parallel, and hands their bytes to send.
func (s *Store) gather(ctx context.Context, p part, send func(*io.SectionReader) error) error {
	size := p.size()
	if err := s.gathering.Acquire(ctx, min(size, gatherBudget)); err != nil {
		return err
	}
	defer s.gathering.Release(min(size, gatherBudget))

	data := make([]byte, size)
	places, rest := make([][]byte, len(p)), data
	for i, span := range p {
		places[i], rest = rest[:span.length], rest[span.length:]
	}
	err := shared.Each(ctx, len(p), gatherSpans, func(ctx context.Context, i int) error {
		return s.inTurn(ctx, func() error { return blameSource(p[i].Key, s.readSpan(ctx, p[i], places[i])) })
	})
	if err != nil {
		return err
	}
	return s.inTurn(ctx, func() error { return send(inMemory(data)) })
}

func (s *Store) readSpan(ctx context.Context, from span, into []byte) error {
	return s.retry(ctx, func() error {
		var options minio.GetObjectOptions
		if from.length < from.Size {
			if err := options.SetRange(from.offset, from.offset+from.length-1); err != nil {
				return err
			}
		}
		body, found, err := s.get(ctx, from.Key, options)
		if err != nil {
			return err
		}
		defer body.Close()
		if found.size != from.Size {
			return shared.WrongSize(found.size, from.Size)
		}
		_, err = io.ReadFull(body, into)
		return err
	})
}
