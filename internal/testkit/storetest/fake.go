package storetest

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/millrace/millrace/objstore/s3"
)

// Dummy names, which Fake and internal/testkit/miniotest share.
const (
	Bucket    = "lake"
	AccessKey = "test-access-key"
	SecretKey = "test-secret-key"
)

// Endpoint is an S3 server on loopback that has Bucket.
type Endpoint struct {
	URL string
	// CABundle is the file of the authority that signed the server's certificate, if it has one.
	CABundle string
}

// Config returns settings that reach the server, and take nothing from the environment.
func (e Endpoint) Config() s3.Config {
	return s3.Config{Endpoint: e.URL, Region: "us-east-1", CABundle: e.CABundle, AccessKeyID: AccessKey, SecretAccessKey: SecretKey}
}

// Env returns the same settings as variables for another process.
func (e Endpoint) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + e.URL, "AWS_ENDPOINT_URL_S3=" + e.URL, "AWS_REGION=us-east-1", "AWS_CA_BUNDLE=" + e.CABundle,
		"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey, "AWS_SESSION_TOKEN=",
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

// Open opens a prefix of Bucket until the test ends.
func Open(t testing.TB, prefix string, config s3.Config) *s3.Store {
	t.Helper()
	store, err := s3.Open(Bucket, prefix, config)
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

// Interceptor stands between a client and the fake, which is next.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Fake starts an S3 server in memory until the test ends. intercept may be nil.
func Fake(t testing.TB, intercept Interceptor) Endpoint {
	t.Helper()
	backend := s3mem.New()
	must(t, backend.CreateBucket(Bucket))
	fake := withPartCopies(gofakes3.New(backend, gofakes3.WithTimeSkewLimit(0)).Server())
	handler := fake
	if intercept != nil {
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { intercept(w, r, fake) })
	}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return Endpoint{URL: server.URL}
}

// withPartCopies adds UploadPartCopy, which gofakes3 lacks, as a get and a put.
func withPartCopies(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		source, _ := url.PathUnescape(r.Header.Get("X-Amz-Copy-Source"))
		if source == "" || !r.URL.Query().Has("uploadId") {
			next.ServeHTTP(w, r)
			return
		}
		get := httptest.NewRequest(http.MethodGet, (&url.URL{Path: "/" + strings.TrimPrefix(source, "/")}).String(), nil)
		get.Header.Set("Range", r.Header.Get("X-Amz-Copy-Source-Range"))
		reply := httptest.NewRecorder()
		if next.ServeHTTP(reply, get); reply.Code < http.StatusMultipleChoices {
			put := httptest.NewRequest(http.MethodPut, r.URL.String(), bytes.NewReader(reply.Body.Bytes()))
			put.Header.Set("Content-Length", strconv.Itoa(reply.Body.Len()))
			reply = httptest.NewRecorder()
			next.ServeHTTP(reply, put)
		}
		if reply.Code >= http.StatusMultipleChoices {
			w.WriteHeader(reply.Code)
			_, _ = io.Copy(w, reply.Body)
			return
		}
		fmt.Fprintf(w, "<CopyPartResult><ETag>%s</ETag></CopyPartResult>", reply.Header().Get("ETag"))
	})
}
