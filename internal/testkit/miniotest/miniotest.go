// Package miniotest runs a real MinIO, from PATH, on loopback for one test. A test
// that asks for it fails if it cannot run: nothing is skipped.
package miniotest

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/millrace/millrace/internal/testkit/proctest"
	"github.com/millrace/millrace/internal/testkit/storetest"
)

// KMSKey names the one key with which the server can encrypt.
const KMSKey = "test-key"

const startTimeout = 2 * time.Minute

// MinIO is a running server that has storetest.Bucket.
type MinIO struct {
	storetest.Endpoint
	// Client reaches the server without Millrace's code.
	Client *minio.Core

	t       testing.TB
	home    string
	address string
	process *exec.Cmd
	exited  chan struct{}
}

// Start runs a server on plain HTTP until the test ends.
func Start(t testing.TB) *MinIO {
	t.Helper()
	return start(t, false)
}

// StartTLS runs one whose certificate a private authority has signed.
func StartTLS(t testing.TB) *MinIO {
	t.Helper()
	return start(t, true)
}

func start(t testing.TB, secure bool) *MinIO {
	t.Helper()
	m := &MinIO{t: t, home: t.TempDir(), address: proctest.Address(t)}
	m.URL = "http://" + m.address
	transport := &http.Transport{DisableKeepAlives: true}
	if secure {
		m.URL, m.CABundle = "https://"+m.address, filepath.Join(m.home, "ca.pem")
		roots, err := writeCertificates(m.CABundle, filepath.Join(m.home, "certs"))
		m.must(err)
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	var err error
	m.Client, err = minio.NewCore(m.address, &minio.Options{
		Creds:     credentials.NewStaticV4(storetest.AccessKey, storetest.SecretKey, ""),
		Secure:    secure,
		Region:    "us-east-1",
		Transport: transport,
	})
	m.must(err)
	t.Cleanup(m.Stop)
	m.Restart()
	return m
}

func (m *MinIO) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatalf("MinIO: %v", err)
	}
}

// Stop kills the server, if it runs.
func (m *MinIO) Stop() {
	if m.process != nil {
		_ = m.process.Process.Kill() // it may have exited
		<-m.exited
		m.process = nil
	}
}

// Restart starts the server again on its address and data, and waits until it serves.
func (m *MinIO) Restart() {
	m.t.Helper()
	m.Stop()
	log, err := os.Create(filepath.Join(m.home, "log"))
	m.must(err)
	defer log.Close()

	process := exec.Command("minio", "server", "--quiet", "--address", m.address,
		"--certs-dir", filepath.Join(m.home, "certs"), filepath.Join(m.home, "data"))
	process.Stdout, process.Stderr = log, log
	process.Env = []string{
		"HOME=" + m.home, "MINIO_UPDATE=off", "MINIO_BROWSER=off",
		"MINIO_CI_CD=on", // else it sets aside a gibibyte of buffers
		"MINIO_ROOT_USER=" + storetest.AccessKey, "MINIO_ROOT_PASSWORD=" + storetest.SecretKey,
		"MINIO_KMS_SECRET_KEY=" + KMSKey + ":" + base64.StdEncoding.EncodeToString(make([]byte, 32)),
	}
	proctest.DieWithParent(process)
	if err := process.Start(); err != nil {
		m.t.Fatalf("this test needs the minio server on PATH (conda-forge's minio-server has it): %v", err)
	}
	exited := make(chan struct{})
	m.process, m.exited = process, exited
	go func() {
		_ = process.Wait() // it is always killed
		close(exited)
	}()
	if err := m.awaitBucket(); err != nil {
		output, _ := os.ReadFile(log.Name())
		m.t.Fatalf("MinIO did not start: %v\n%s", err, output)
	}
}

func (m *MinIO) awaitBucket() error {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for {
		err := m.Client.MakeBucket(ctx, storetest.Bucket, minio.MakeBucketOptions{})
		if err == nil || minio.ToErrorResponse(err).Code == "BucketAlreadyOwnedByYou" {
			return nil
		}
		select {
		case <-m.exited:
			return fmt.Errorf("it exited: %v", m.process.ProcessState)
		case <-ctx.Done():
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// OpenUploads returns the keys of the bucket's unfinished uploads. MinIO lists only
// those that were begun since it started.
func (m *MinIO) OpenUploads() []string {
	m.t.Helper()
	page, err := m.Client.ListMultipartUploads(context.Background(), storetest.Bucket, "", "", "", "", 0)
	m.must(err)
	var keys []string
	for _, upload := range page.Uploads {
		keys = append(keys, upload.Key)
	}
	return keys
}
