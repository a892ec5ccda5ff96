// Package s3 is an objstore.Store under a prefix of a bucket on AWS S3, MinIO or
// another store that honours If-None-Match on a put.
//
// It takes no reply on trust: a copy needs an ETag, a bulk delete a word on every
// key, and a listing an end that was not a cancellation. Memory is bounded by a
// few parts for each call, whatever the size of the objects. No error holds a secret.
package s3

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync/atomic"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/internal/awsauth"
	"github.com/millrace/millrace/objstore/internal/shared"
)

// What S3 allows.
const (
	minPart     = 5 << 20
	maxParts    = 10_000
	maxCopy     = 5 << 30
	deleteBatch = 1000
)

// parallel bounds the copy requests in flight. It reaches AWS's 3,500 writes a second at 30 ms a request.
const parallel = 128

// Store is a prefix of a bucket.
type Store struct {
	client    *minio.Core
	transport *http.Transport
	provider  *awsauth.Provider
	endpoint  *url.URL
	bucket    string
	prefix    string // empty, or ends with a slash
	sse       encrypt.ServerSide
	signBody  bool
	copyLimit int64

	requests  *semaphore.Weighted // requests that copies have in flight
	gathering *semaphore.Weighted // bytes that joins hold; taken before requests, never after
	seen      atomic.Bool         // whether the bucket has been found to exist

	// What the store has turned out to need.
	equalParts  atomic.Bool // all parts of an upload but the last have one size, as on R2
	plainCopies atomic.Bool // it refuses If-None-Match on a copy or a completion
}

var _ objstore.Store = (*Store)(nil)

// Open returns the store under prefix, which may be empty. It sends no request.
func Open(bucket, prefix string, config Config) (*Store, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	if err := s3utils.CheckValidBucketName(bucket); err != nil {
		return nil, fmt.Errorf("the bucket name is not valid: %w", err)
	}
	if prefix = strings.TrimSuffix(prefix, "/"); prefix != "" {
		if err := objstore.CheckKey(prefix); err != nil {
			return nil, fmt.Errorf("the prefix %q: %w", prefix, err)
		}
		prefix += "/"
	}
	s := &Store{
		bucket:    bucket,
		prefix:    prefix,
		copyLimit: maxCopy,
		requests:  semaphore.NewWeighted(parallel),
		gathering: semaphore.NewWeighted(gatherBudget),
	}
	if err := s.connect(config); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Store) connect(config Config) (err error) {
	if s.endpoint, err = config.endpoint(); err != nil {
		return err
	}
	s.signBody = !tamperProof(s.endpoint)
	if s.sse, err = config.encryption(); err != nil {
		return err
	}
	if s.transport, err = newTransport(config.CABundle); err != nil {
		return err
	}
	if config.AccessKeyID != "" {
		s.provider = awsauth.Static(config.AccessKeyID, string(config.SecretAccessKey), string(config.SessionToken))
	} else if s.provider, err = config.env.Provider(config.Region, onAWS(s.endpoint), s.transport.TLSClientConfig.Clone()); err != nil {
		return err
	}
	options := minio.Options{
		Creds:      credentials.New(s.provider),
		Secure:     s.endpoint.Scheme == "https",
		Transport:  s.transport,
		Region:     config.Region,
		MaxRetries: clientTries,
	}
	switch {
	case config.PathStyle:
		options.BucketLookup = minio.BucketLookupPath
	case config.VirtualHost:
		options.BucketLookup = minio.BucketLookupDNS
	}
	if s.client, err = minio.NewCore(s.endpoint.Host, &options); err != nil {
		return fmt.Errorf("the S3 endpoint %s: %w", s.endpoint, err)
	}
	config.keepHost(s.client, s.endpoint, s.bucket)
	return nil
}

// Close drops the idle connections.
func (s *Store) Close() error {
	s.transport.CloseIdleConnections()
	return nil
}

// Check finds out, writing nothing, whether the store can be used: the endpoint
// answers, the bucket exists, the credentials may list it, and no object has the
// name of one of the prefix's folders, which on MinIO would hide all below it.
func (s *Store) Check(ctx context.Context) error {
	if err := s.findBucket(ctx); err != nil {
		return err
	}
	for folder := path.Dir(s.prefix); folder != "."; folder = path.Dir(folder) {
		switch _, err := s.head(ctx, folder); {
		case err == nil:
			return fmt.Errorf("%w: the object %q stands where a folder is needed; move it or choose another prefix", objstore.ErrExists, folder)
		case !errors.Is(err, objstore.ErrNotFound) && !errors.Is(err, errDenied):
			return err
		}
	}
	return nil
}

func (s *Store) findBucket(ctx context.Context) error {
	err := s.retry(ctx, func() error {
		for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix, MaxKeys: 1}) {
			return object.Err
		}
		return ctx.Err()
	})
	if err == nil {
		s.seen.Store(true)
	}
	return err
}

// Stat implements objstore.Store.
func (s *Store) Stat(ctx context.Context, key string) (objstore.Info, error) {
	if err := shared.Check(ctx, "stat", key); err != nil {
		return objstore.Info{}, err
	}
	size, err := s.head(ctx, s.prefix+key)
	if errors.Is(err, objstore.ErrNotFound) && !s.seen.Load() {
		// The reply to a HEAD has no body to tell a missing bucket from a missing key.
		if bucketErr := s.findBucket(ctx); bucketErr != nil && !errors.Is(bucketErr, errDenied) {
			err = bucketErr
		}
	}
	if err != nil {
		return objstore.Info{}, shared.Wrap("stat", key, err)
	}
	return objstore.Info{Key: key, Size: size}, nil
}

func (s *Store) head(ctx context.Context, name string) (size int64, err error) {
	err = s.retry(ctx, func() error {
		info, err := s.client.StatObject(ctx, s.bucket, name, minio.StatObjectOptions{})
		size = info.Size
		return err
	})
	return size, err
}

// List implements objstore.Store. It leaves out the empty markers that consoles make for folders.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[objstore.Info, error] {
	return func(yield func(objstore.Info, error) bool) {
		err := shared.CheckPrefix(ctx, "list", prefix)
		if err == nil {
			err = s.list(ctx, prefix, func(info objstore.Info) bool {
				marker := info.Size == 0 && (info.Key == "" || strings.HasSuffix(info.Key, "/"))
				return marker || yield(info, nil)
			})
		}
		if err != nil {
			yield(objstore.Info{}, shared.Wrap("list", prefix, err))
		}
	}
}

// list takes a broken listing up again after the last key that it gave.
func (s *Store) list(ctx context.Context, prefix string, yield func(objstore.Info) bool) error {
	options := minio.ListObjectsOptions{Prefix: s.prefix + prefix, Recursive: true, FetchOwner: new(false)}
	return s.retry(ctx, func() error {
		for object := range s.client.ListObjectsIter(ctx, s.bucket, options) {
			if object.Err != nil {
				return object.Err
			}
			options.StartAfter = object.Key
			if !yield(objstore.Info{Key: strings.TrimPrefix(object.Key, s.prefix), Size: object.Size}) {
				return nil
			}
		}
		return ctx.Err() // minio-go ends a cancelled listing as if it were whole
	})
}

// contentType goes by the name, since a temp object's type says nothing of its final one.
func contentType(key string) string {
	switch path.Ext(key) {
	case ".jsonl", ".ndjson":
		return "application/x-ndjson"
	case ".json":
		return "application/json"
	case ".csv":
		return "text/csv"
	case ".txt":
		return "text/plain"
	case ".gz":
		return "application/gzip"
	case ".zst":
		return "application/zstd"
	case ".parquet":
		return "application/vnd.apache.parquet"
	}
	return "application/octet-stream"
}
