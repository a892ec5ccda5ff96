package s3

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/minio/minio-go/v7"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/internal/awsauth"
)

// Bounds on retrying. minio-go tries each request twice by itself, which lets it
// follow a bucket to its region; the tries here also cover what it takes for success.
const (
	clientTries = 2
	tries       = 4
	firstPause  = 100 * time.Millisecond
	retryFor    = 8 * time.Second
)

var (
	errNoETag      = errors.New("the store answered 200 without a result, which is how a copy fails midway")
	errDenied      = errors.New("access is denied")
	errNoUpload    = errors.New("the upload is no longer open")
	errInvalid     = errors.New("InvalidArgument")
	errBadPart     = errors.New("the store refuses a part of the upload")
	errUnsupported = errors.New("the store does not support the request")
)

// retry runs request until it succeeds or should be given up, and explains its error.
func (s *Store) retry(ctx context.Context, request func() error) error {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.Multiplier = firstPause, 2
	var last error
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		if last = request(); last != nil && transient(last) {
			return struct{}{}, last
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(pause), backoff.WithMaxTries(tries), backoff.WithMaxElapsedTime(retryFor))
	if last != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return s.explain(last)
}

func transient(err error) bool {
	if reply, ok := errors.AsType[minio.ErrorResponse](err); ok {
		switch reply.Code {
		case "InternalError", "SlowDown", "ServiceUnavailable", "RequestTimeout", "OperationAborted", "ConditionalRequestConflict":
			return true
		}
		status := reply.StatusCode
		return status == http.StatusTooManyRequests || status == http.StatusRequestTimeout ||
			status >= http.StatusInternalServerError && status <= http.StatusGatewayTimeout && status != http.StatusNotImplemented
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !untrusted && !errors.Is(err, http.ErrSchemeMismatch) && !errors.Is(err, awsauth.ErrNone) && !errors.Is(err, objstore.ErrSize)
}

// explain turns an error of the client into one that says what to do.
func (s *Store) explain(err error) error {
	if reply, ok := errors.AsType[minio.ErrorResponse](err); ok {
		return s.explainReply(reply)
	}
	request, ok := errors.AsType[*url.Error](err)
	if !ok {
		return err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("the certificate of %s is not trusted: %w; for a private CA set AWS_CA_BUNDLE", s.endpoint, request.Err)
	}
	return fmt.Errorf("cannot reach S3 at %s: %w; check that it is up, and AWS_ENDPOINT_URL", s.endpoint, request.Err)
}

func (s *Store) explainReply(reply minio.ErrorResponse) error {
	said := s.provider.Redact(reply.Code + ": " + reply.Message)
	switch reply.Code {
	case "NoSuchKey":
		return objstore.ErrNotFound
	case "PreconditionFailed":
		return objstore.ErrExists
	case "XMinioParentIsObject", "XMinioObjectExistsAsDirectory":
		return fmt.Errorf("%w (%s)", objstore.ErrExists, said)
	case "KeyTooLongError", "XMinioInvalidObjectName":
		return fmt.Errorf("%w (%s)", objstore.ErrBadKey, said)
	case "InvalidRange":
		return fmt.Errorf("%w: the object is shorter than expected", objstore.ErrSize)
	case "NoSuchUpload":
		return errNoUpload
	case "InvalidArgument":
		return fmt.Errorf("%s answered %w: %s", s.endpoint, errInvalid, s.provider.Redact(reply.Message))
	case "InvalidPart":
		return fmt.Errorf("%w (%s)", errBadPart, said)
	case "NotImplemented":
		return fmt.Errorf("%w (%s)", errUnsupported, said)
	case "NoSuchBucket":
		return fmt.Errorf("the bucket %q does not exist at %s; make it first, or check its name", s.bucket, s.endpoint)
	case "InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId", "ExpiredToken":
		return fmt.Errorf("%s refuses the credentials from %s (%s); renew them, or %s", s.endpoint, s.provider.Name, reply.Code, awsauth.Advice)
	case "AccessDenied":
		return fmt.Errorf("%w in the bucket %q to the credentials from %s (%s); grant the permissions that docs/stores.md lists", errDenied, s.bucket, s.provider.Name, said)
	case "AuthorizationHeaderMalformed", "InvalidRegion", "PermanentRedirect":
		return fmt.Errorf("the bucket %q is in another region (%s); set AWS_REGION=%s", s.bucket, said, reply.Region)
	case "RequestTimeTooSkewed":
		return fmt.Errorf("%s refuses this machine's time (%s); set the clock", s.endpoint, said)
	}
	return fmt.Errorf("%s answered %s", s.endpoint, said)
}
