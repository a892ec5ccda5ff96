package s3

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"time"
)

const (
	dialTimeout = 5 * time.Second
	idleTimeout = time.Minute
	// stallTimeout ends a connection on which nothing moves. A large copy is silent for long.
	stallTimeout = 2 * time.Minute
)

// newTransport keeps a connection for every parallel request; minio-go's own keeps
// 16, and would shake hands anew for most requests of a batch.
func newTransport(caBundle string) (*http.Transport, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(0)}
	if caBundle != "" {
		pem, err := os.ReadFile(caBundle)
		if err != nil {
			return nil, fmt.Errorf("read the S3 CA bundle: %w", err)
		}
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the S3 CA bundle %s holds no PEM certificate", caBundle)
		}
	}
	dialer := net.Dialer{Timeout: dialTimeout}
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return watchedConn{conn}, nil
		},
		TLSClientConfig:     config,
		TLSHandshakeTimeout: 2 * dialTimeout,
		MaxIdleConnsPerHost: 2 * parallel,
		IdleConnTimeout:     idleTimeout,
		DisableCompression:  true,
	}, nil
}

// watchedConn fails once nothing has moved either way for stallTimeout.
type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout)) // fails only if Read will
	return c.Conn.Read(p)
}

func (c watchedConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout)) // fails only if Write will
	return c.Conn.Write(p)
}

// tamperProof reports whether a body needs no signature of its own: TLS guards
// it, or it never leaves the machine.
func tamperProof(endpoint *url.URL) bool {
	address, _ := netip.ParseAddr(endpoint.Hostname())
	return endpoint.Scheme == "https" || endpoint.Hostname() == "localhost" || address.IsLoopback()
}
