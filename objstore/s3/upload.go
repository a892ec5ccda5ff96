package s3

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
)

// abortTimeout bounds the clean-up after an upload that failed or was cancelled.
const abortTimeout = 3 * time.Second

// upload is an open multipart upload. Its parts may be added concurrently.
type upload struct {
	store *Store
	name  string
	id    string

	mu    sync.Mutex
	parts []minio.CompletePart
}

// multipart makes key from the parts that fill adds, or leaves nothing behind. Of two
// uploads to one key, the later ends the earlier.
func (s *Store) multipart(ctx context.Context, key string, m mode, fill func(*upload) error) error {
	u := &upload{store: s, name: s.prefix + key}
	err := s.retry(ctx, func() (err error) {
		u.id, err = s.client.NewMultipartUpload(ctx, s.bucket, u.name, s.putOptions(key))
		return err
	})
	if err != nil {
		return err
	}
	// No sweep covers a final name, so the uploads of killed tries go here, before the
	// object stands and nobody tries again. The write goes on even if that is not allowed.
	_ = s.abortAll(ctx, u.name, func(open minio.ObjectMultipartInfo) bool { return open.Key == u.name && open.UploadID != u.id })
	if err = fill(u); err == nil {
		err = u.complete(ctx, m)
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_ = s.abort(ctx, u.name, u.id) // else a sweep, or the next upload to this key, does it
	}
	return err
}

func (u *upload) put(ctx context.Context, number int, body *io.SectionReader) error {
	s := u.store
	sum, err := s.payloadHash(body)
	if err != nil {
		return err
	}
	return s.retry(ctx, func() error {
		part, err := s.client.PutObjectPart(ctx, s.bucket, u.name, u.id, number, fromStart(body), body.Size(),
			minio.PutObjectPartOptions{Sha256Hex: sum, DisableContentSha256: true})
		return u.add(number, part.ETag, err)
	})
}

func (u *upload) copy(ctx context.Context, number int, from span) error {
	s := u.store
	return s.retry(ctx, func() error {
		part, err := s.client.CopyObjectPart(ctx, s.bucket, s.prefix+from.Key, s.bucket, u.name, u.id, number, from.offset, from.length, nil)
		return u.add(number, part.ETag, err)
	})
}

func (u *upload) add(number int, etag string, err error) error {
	if err := checkETag(etag, err); err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.parts = append(u.parts, minio.CompletePart{PartNumber: number, ETag: etag})
	return nil
}

// checkETag catches the failure inside an HTTP 200 that minio-go takes for success.
func checkETag(etag string, err error) error {
	if err == nil && etag == "" {
		return errNoETag
	}
	return err
}

func (u *upload) complete(ctx context.Context, m mode) error {
	slices.SortFunc(u.parts, func(a, b minio.CompletePart) int { return cmp.Compare(a.PartNumber, b.PartNumber) })
	s := u.store
	request := func(conditional bool) error {
		var options minio.PutObjectOptions
		if conditional {
			options.SetMatchETagExcept("*")
		}
		info, err := s.client.CompleteMultipartUpload(ctx, s.bucket, u.name, u.id, u.parts, options)
		return checkETag(info.ETag, err)
	}
	if m == create {
		return s.ifFree(ctx, request)
	}
	return s.retry(ctx, func() error { return request(false) })
}

func (s *Store) abort(ctx context.Context, name, id string) error {
	err := s.retry(ctx, func() error { return s.client.AbortMultipartUpload(ctx, s.bucket, name, id) })
	if errors.Is(err, errNoUpload) {
		return nil
	}
	return err
}

// abortAll aborts those of the uploads listed under prefix that match.
func (s *Store) abortAll(ctx context.Context, prefix string, match func(minio.ObjectMultipartInfo) bool) error {
	var page minio.ListMultipartUploadsResult
	for {
		afterKey, afterID := page.NextKeyMarker, page.NextUploadIDMarker
		err := s.retry(ctx, func() (err error) {
			page, err = s.client.ListMultipartUploads(ctx, s.bucket, prefix, afterKey, afterID, "", 0)
			return err
		})
		if errors.Is(err, errNoUpload) {
			return nil // how some stores say that there are none
		}
		if err != nil {
			return err
		}
		for _, open := range page.Uploads {
			if !match(open) {
				continue
			}
			if err := s.abort(ctx, open.Key, open.UploadID); err != nil {
				return err
			}
		}
		if !page.IsTruncated || page.NextKeyMarker == afterKey && page.NextUploadIDMarker == afterID {
			return nil
		}
	}
}

// abortUnder aborts the uploads under a folder. MinIO lists those of one exact key
// or of the whole bucket, but none for a folder, so the bucket's are gone through too.
func (s *Store) abortUnder(ctx context.Context, folder string) error {
	under := func(open minio.ObjectMultipartInfo) bool { return strings.HasPrefix(open.Key, folder) }
	if err := s.abortAll(ctx, folder, under); err != nil || onAWS(s.endpoint) {
		return err
	}
	if err := s.abortAll(ctx, "", under); !errors.Is(err, errDenied) {
		return err
	}
	return nil
}
