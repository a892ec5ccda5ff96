package service_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
)

// must is for calls that cannot fail but by a mistake in the test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func writeFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.json")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// certificate is its own authority, and serves a client or a server on loopback.
type certificate struct{ cert, key string }

func newCertificate(t *testing.T) certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))
	return certificate{
		writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})),
	}
}

// serving has a server use the certificate and, if clients names an authority, want one of theirs.
func (c certificate) serving(clients string) func(*server.Options) {
	return func(o *server.Options) {
		o.TLSConfig = must(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: c.cert, KeyFile: c.key, CaFile: clients, Verify: clients != ""}))
		o.TLS, o.TLSVerify, o.TLSTimeout = true, clients != "", 30
	}
}

// newOperator returns a server's settings for log-in by JWT, and a user's credentials
// file. The user's account has disk for JetStream, and no memory.
func newOperator(t *testing.T) (trust func(*server.Options), creds string) {
	operator, user := must(nkeys.CreateOperator()), must(nkeys.CreateUser())
	system, account := must(nkeys.CreateAccount()), must(nkeys.CreateAccount())
	resolver := &server.MemAccResolver{}
	for _, pair := range []nkeys.KeyPair{system, account} {
		claims := jwt.NewAccountClaims(must(pair.PublicKey()))
		if pair == account {
			claims.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: -1, Streams: -1, Consumer: -1}
		}
		if err := resolver.Store(claims.Subject, must(claims.Encode(operator))); err != nil {
			t.Fatal(err)
		}
	}
	token := must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account))
	return func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{must(operator.PublicKey())}, resolver, must(system.PublicKey())
	}, writeFile(t, must(jwt.FormatUserConfig(token, must(user.Seed()))))
}
