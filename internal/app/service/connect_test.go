package service_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/synadia-io/orbit.go/natscontext"

	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

// secret is in every password and token here, right or wrong.
const secret = "hunter2"

func keyedSpec(name string) spec.Spec {
	return spec.Spec{Name: name, Keyed: spec.Keyed{Key: "k", Aggregate: "count"}}
}

func startNATS(t *testing.T, configure func(*server.Options)) *natstest.NATS {
	return natstest.Start(t, configure, func(o *server.Options) { o.AuthTimeout = 30 })
}

// wantWorking uses each kind of request: a stream is made, written and read.
func wantWorking(t *testing.T, settings service.NATS) {
	t.Helper()
	conn, err := service.Connect(t.Context(), settings, "test")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	p, err := conn.Create(t.Context(), control.Draft{Spec: keyedSpec("p")})
	if err != nil {
		t.Fatal(err)
	}
	seq, err := p.In().Publish(t.Context(), streams.Message{Subject: p.In().Subject(), Data: []byte("event")})
	if err != nil {
		t.Fatal(err)
	}
	reader := p.In().Read(t.Context(), streams.Range{From: seq, To: seq})
	defer reader.Close()
	batch, err := reader.Next(t.Context())
	if err != nil && !errors.Is(err, io.EOF) || len(batch.Messages) != 1 || string(batch.Messages[0].Data) != "event" {
		t.Fatalf("read back %+v, %v", batch, err)
	}
}

// wantRefusal wants an error that gives the advice and no secret, and returns it.
func wantRefusal(t *testing.T, settings service.NATS, advice string) error {
	t.Helper()
	conn, err := service.Connect(t.Context(), settings, "test")
	if err == nil {
		conn.Close()
		t.Fatalf("connected, want an error about %s", advice)
	}
	if !strings.Contains(err.Error(), advice) || strings.Contains(err.Error(), secret) {
		t.Fatalf("got %q, want it to mention %s and no secret", err, advice)
	}
	return err
}

func withLogin(url, login string) string { return strings.Replace(url, "://", "://"+login+"@", 1) }

func contextFile(t *testing.T, settings natscontext.Settings) string {
	return writeFile(t, must(json.Marshal(settings)))
}

func TestUserAndPassword(t *testing.T) {
	url := startNATS(t, func(o *server.Options) { o.Username, o.Password = "ann", secret+"/@," }).URL()
	wantWorking(t, service.NATS{Server: url, User: "ann", Password: secret + "/@,"})
	wantWorking(t, service.NATS{Server: withLogin(url, "ann:"+secret+"%2F%40%2C")})
	_ = wantRefusal(t, service.NATS{Server: url}, "--password")
	_ = wantRefusal(t, service.NATS{Server: url, User: "ann", Password: secret}, "--password")
	_ = wantRefusal(t, service.NATS{Server: withLogin(url, "ann:x@"+secret)}, "NATS at "+url+":")
}

func TestToken(t *testing.T) {
	url := startNATS(t, func(o *server.Options) { o.Authorization = secret }).URL()
	for _, settings := range []service.NATS{{Server: url, Token: secret}, {Server: url, User: secret}, {Server: withLogin(url, secret)}} {
		wantWorking(t, settings)
	}
	_ = wantRefusal(t, service.NATS{Server: withLogin(url, secret+"0") + "," + withLogin(url, secret+"1")}, "--token")
}

func TestNKey(t *testing.T) {
	user, stranger := must(nkeys.CreateUser()), must(nkeys.CreateUser())
	url := startNATS(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: must(user.PublicKey())}} }).URL()
	wantWorking(t, service.NATS{Server: url, NKey: writeFile(t, must(user.Seed()))})
	_ = wantRefusal(t, service.NATS{Server: url, NKey: writeFile(t, must(stranger.Seed()))}, "--nkey")
}

func TestCredentialsFile(t *testing.T) {
	trust, creds := newOperator(t)
	_, strangers := newOperator(t)
	url := startNATS(t, trust).URL()
	wantWorking(t, service.NATS{Server: url, Creds: creds})
	wantWorking(t, service.NATS{Context: contextFile(t, natscontext.Settings{URL: url, Creds: creds})})
	_ = wantRefusal(t, service.NATS{Server: url, Creds: strangers}, "--creds")
	_ = wantRefusal(t, service.NATS{Server: url, Creds: writeFile(t, []byte(secret))}, "--creds")
}

func TestTLS(t *testing.T) {
	own, client, stranger := newCertificate(t), newCertificate(t), newCertificate(t)
	t.Run("the server's", func(t *testing.T) {
		url := startNATS(t, own.serving("")).URL()
		wantWorking(t, service.NATS{Server: url, CA: own.cert})
		_ = wantRefusal(t, service.NATS{Server: url}, "--tlsca")
		_ = wantRefusal(t, service.NATS{Server: url, CA: stranger.cert}, "--tlsca")
	})
	t.Run("mutual", func(t *testing.T) {
		url := startNATS(t, own.serving(client.cert)).URL()
		wantWorking(t, service.NATS{Server: url, CA: own.cert, Cert: client.cert, Key: client.key})
		wantWorking(t, service.NATS{Context: contextFile(t, natscontext.Settings{URL: url, CA: own.cert, Cert: client.cert, Key: client.key})})
		// Whether the alert or the closed socket is noticed first is a race.
		_ = wantRefusal(t, service.NATS{Server: url, CA: own.cert}, "cannot connect")
		_ = wantRefusal(t, service.NATS{Server: url, CA: own.cert, Cert: stranger.cert, Key: stranger.key}, "cannot connect")
	})
	t.Run("before the greeting", func(t *testing.T) {
		url := startNATS(t, func(o *server.Options) { own.serving("")(o); o.TLSHandshakeFirst = true }).URL()
		wantWorking(t, service.NATS{Server: url, CA: own.cert, TLSFirst: true})
	})
	t.Run("never given up for plain text", func(t *testing.T) {
		_ = wantRefusal(t, service.NATS{Server: natstest.Start(t).URL(), CA: own.cert}, "the server's TLS")
	})
}

func TestContextByName(t *testing.T) {
	url := startNATS(t, func(o *server.Options) { o.Username, o.Password = "ann", secret }).URL()
	home := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", home)
	folder := filepath.Join(home, "nats", "context")
	stored := must(json.Marshal(natscontext.Settings{URL: url, User: "ann", Password: secret + "old"}))
	if err := errors.Join(os.MkdirAll(folder, 0o700), os.WriteFile(filepath.Join(folder, "prod.json"), stored, 0o600)); err != nil {
		t.Fatal(err)
	}
	_ = wantRefusal(t, service.NATS{Context: "prod"}, "--password")
	wantWorking(t, service.NATS{Context: "prod", User: "ann", Password: secret})
}

// The leaf has no JetStream, so only a request that names the domain is answered.
func TestDomainThroughALeafNode(t *testing.T) {
	port := natstest.FreePorts(t, 1)[0]
	hub := startNATS(t, func(o *server.Options) {
		o.JetStreamDomain, o.LeafNode.Host, o.LeafNode.Port = "hub", "127.0.0.1", port
	})
	url := startNATS(t, func(o *server.Options) {
		o.JetStream, o.ServerName, o.Authorization = false, "leaf", secret
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: server.RoutesFromStr(fmt.Sprintf("nats://127.0.0.1:%d", port))}}
	}).URL()
	url = withLogin(url, secret)
	natstest.Eventually(t, "the leaf to join", func() bool {
		conn, err := service.Connect(t.Context(), service.NATS{Server: url, Domain: "hub"}, "test")
		if err == nil {
			conn.Close()
		}
		return err == nil && hub.Servers[0].NumLeafNodes() == 1
	})
	wantWorking(t, service.NATS{Server: url, Domain: "hub", InboxPrefix: "replies"})
	wantWorking(t, service.NATS{Context: contextFile(t, natscontext.Settings{URL: url, JSDomain: "hub"})})
	wantWorking(t, service.NATS{Context: contextFile(t, natscontext.Settings{URL: url, JSAPIPrefix: "$JS.hub.API"})})
	_ = wantRefusal(t, service.NATS{Server: url, Domain: "other"}, "--js-domain")
}

func TestMistakesEndAServiceAndQuoteNoSecret(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	url, pair := natstest.Start(t).URL(), newCertificate(t)
	host := strings.TrimPrefix(url, "nats://")
	_, creds := newOperator(t)
	seed := writeFile(t, must(must(nkeys.CreateUser()).Seed()))
	for advice, mistakes := range map[string][]service.NATS{
		"percent-encode": {
			{Server: withLogin(url, "ann:"+secret+"/x")},
			{Server: withLogin(url, "ann:"+secret+"%zz")},
			{Server: withLogin(url, host+","+secret)},
			{Server: withLogin(url, host+"/"+secret)},
			{Server: withLogin(url, host+"#"+secret)},
			{Context: contextFile(t, natscontext.Settings{URL: withLogin(url, "ann:"+secret+"/x")})},
		},
		"--creds takes":   {{Server: url, Creds: "-----BEGIN NATS USER JWT-----\n" + secret}},
		"--nkey":          {{Server: url, NKey: "SU" + secret}, {Server: url, NKey: writeFile(t, []byte(secret))}},
		"--tlskey":        {{Server: url, Cert: pair.cert}, {Server: url, Cert: pair.cert, Key: secret}},
		"certificate":     {{Server: url, CA: writeFile(t, []byte(secret))}, {Server: url, Cert: pair.cert, Key: newCertificate(t).key}},
		"needs --user":    {{Server: url, Password: secret}},
		"unknown context": {{Context: "absent"}},
		"nkey":            {{Server: url, Creds: creds, NKey: seed}},
	} {
		for _, settings := range mistakes {
			if err := wantRefusal(t, settings, advice); !isMistake(err) {
				t.Fatalf("%q would be retried for ever", err)
			}
			if _, err := service.Await(t.Context(), settings, service.NewPresence(control.Process{})); !isMistake(err) {
				t.Errorf("Await returned %v", err)
			}
		}
	}
}

func isMistake(err error) bool {
	_, mistake := errors.AsType[*spec.Error](err)
	return mistake
}

func TestEmbeddedServerWantsItsToken(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	conn := must(service.Connect(t.Context(), service.NATS{DataDir: dir, NoSync: true, Domain: "ignored"}, "test"))
	defer conn.Close()
	path := filepath.Join(dir, "server.json")
	var stored struct{ Address, Token string }
	if err := json.Unmarshal(must(os.ReadFile(path)), &stored); err != nil {
		t.Fatal(err)
	}
	if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 || !strings.HasPrefix(stored.Address, "127.0.0.1:") {
		t.Fatalf("the server is at %s, and its token's file has mode %v", stored.Address, mode)
	}
	_ = wantRefusal(t, service.NATS{Server: stored.Address}, "--token")
	wantWorking(t, service.NATS{Server: stored.Address, Token: stored.Token})
}
