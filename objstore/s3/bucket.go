package s3

import (
	"context"
	"errors"
	"fmt"

	"github.com/minio/minio-go/v7"
)

// MakeBucket makes the store's bucket, with the store's defaults and in the
// configured region, unless it exists.
func (s *Store) MakeBucket(ctx context.Context) error {
	err := s.retry(ctx, func() error {
		// Asking first needs no permission to make buckets, and on AWS in
		// us-east-1 making one again would reset its access list.
		if exists, err := s.client.BucketExists(ctx, s.bucket); exists || err != nil {
			return err
		}
		err := s.client.MakeBucket(ctx, s.bucket, minio.MakeBucketOptions{})
		if reply, ok := errors.AsType[minio.ErrorResponse](err); ok && reply.Code == "BucketAlreadyOwnedByYou" {
			return nil // another process was first
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("making the bucket %q: %w", s.bucket, err)
	}
	return nil
}
