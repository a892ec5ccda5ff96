package s3

import (
	"context"
	"errors"
	"io"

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
	return shared.Each(ctx, len(copies), s.parallel, func(ctx context.Context, i int) error {
		return shared.Wrap("copy to", copies[i].To, s.copy(ctx, copies[i]))
	})
}

func (s *Store) copy(ctx context.Context, c objstore.Copy) (err error) {
	if len(c.From) == 1 && c.From[0].Size <= s.copyLimit {
		err = s.inTurn(ctx, func() error { return s.copyWhole(ctx, c.From[0].Key, c.To) })
	} else {
		err = s.join(ctx, c)
	}
	want := shared.Join(ctx, s, c.From)
	defer want.Close()
	return s.unlessLanded(ctx, c.To, want, err)
}

// inTurn keeps the requests of all copies, however they nest, within Config.Parallel.
func (s *Store) inTurn(ctx context.Context, request func() error) error {
	if err := s.requests.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.requests.Release(1)
	return request()
}

func (s *Store) copyWhole(ctx context.Context, from, to string) error {
	return blameSource(from, s.retry(ctx, func() error {
		info, err := s.client.Client.CopyObject(ctx,
			minio.CopyDestOptions{Bucket: s.bucket, Object: s.prefix + to, Encryption: s.sse, ReplaceMetadata: true, ContentType: contentType(to)},
			minio.CopySrcOptions{Bucket: s.bucket, Object: s.prefix + from})
		return checkETag(info.ETag, err)
	}))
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
		return s.inTurn(ctx, func() error { return s.putWhole(ctx, c.To, inMemory(nil), s.putOptions(c.To)) })
	case len(parts) == 1 && len(parts[0]) == 1:
		return s.inTurn(ctx, func() error { return s.copyWhole(ctx, parts[0][0].Key, c.To) })
	case len(parts) == 1:
		return s.gather(ctx, parts[0], func(body *io.SectionReader) error { return s.putWhole(ctx, c.To, body, s.putOptions(c.To)) })
	}
	return s.multipart(ctx, c.To, func(u *upload) error {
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
