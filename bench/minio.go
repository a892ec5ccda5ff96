package main

import (
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	accessKey  = "bench"
	secretKey  = "bench-secret"
	region     = "us-east-1"
	bucketName = "bench"
	bucketURL  = "s3://" + bucketName + "/"
	// parallelRequests is what the bench's own client keeps in flight.
	parallelRequests = 32
)

// A bucket is a MinIO process with one bucket.
type bucket struct {
	*minio.Core
	server  *process
	address string
}

// bucket returns the job's bucket, and points the trial's processes at it.
func (t *trial) bucket() *bucket {
	if t.job.bucket == nil {
		t.job.bucket = t.job.owner.startMinIO()
	}
	t.useEndpoint(t.job.bucket.address)
	return t.job.bucket
}

func (t *trial) useEndpoint(address string) {
	t.env = append(t.env, "AWS_ENDPOINT_URL=http://"+address) // the last one counts
}

// s3Target returns a target of the trial's own in the job's bucket.
func (t *trial) s3Target() string {
	t.bucket()
	return bucketURL + t.name
}

func (t *trial) startMinIO() *bucket {
	b := &bucket{address: t.freeAddress()}
	t.env = append(t.env, "MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_ROOT_USER="+accessKey, "MINIO_ROOT_PASSWORD="+secretKey)
	b.server = t.start(t.minio, "server", "--quiet", "--address", b.address, t.path("minio"))
	t.servers = append(t.servers, b.server)
	var err error
	b.Core, err = minio.NewCore(b.address, &minio.Options{
		Creds: credentials.NewStaticV4(accessKey, secretKey, ""), Region: region,
		Transport: &http.Transport{MaxIdleConnsPerHost: parallelRequests, DisableCompression: true},
	})
	t.must(err)
	t.await("MinIO to make a bucket", func() bool {
		err := b.MakeBucket(t.ctx, bucketName, minio.MakeBucketOptions{})
		return err == nil || minio.ToErrorResponse(err).Code == "BucketAlreadyOwnedByYou"
	})
	return b
}

// delayed returns the address of a relay that holds each request back. It
// parses no HTTP, which would take CPU from the processes that are measured.
func (t *trial) delayed(address string, delay time.Duration) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	t.must(err)
	t.cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, address, delay)
		}
	}()
	return listener.Addr().String()
}

// relay takes the first bytes after an answer for the start of a request. On
// any error it hangs up, which the client reports.
func relay(client net.Conn, address string, delay time.Duration) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	var asking atomic.Bool
	go func() {
		defer client.Close()
		_, _ = io.Copy(hookedWriter{client, func() { asking.Store(false) }}, server)
	}()
	_, _ = io.Copy(hookedWriter{server, func() {
		if !asking.Swap(true) {
			time.Sleep(delay)
		}
	}}, client)
}

type hookedWriter struct {
	to     io.Writer
	before func()
}

func (w hookedWriter) Write(data []byte) (int, error) {
	w.before()
	return w.to.Write(data)
}
