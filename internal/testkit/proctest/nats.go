package proctest

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const natsServer = "nats-server"

// NATS is one nats-server process or a cluster of them, with JetStream, on loopback.
type NATS struct {
	Nodes []*Node
	t     testing.TB
}

// Node is one server. A restart keeps its addresses and its data.
type Node struct {
	*Process
	Name string
	// Address takes clients, and Monitor serves /healthz, /varz and /jsz.
	Address, Monitor string
	// StoreDir holds the streams.
	StoreDir string
	// Config is the path of the configuration, which SIGHUP makes the server read again.
	Config string
}

// StartNATS runs one server. The settings are lines for the jetstream block of its
// configuration, such as "sync_interval: always".
func StartNATS(t testing.TB, settings ...string) *NATS {
	t.Helper()
	n := &NATS{t: t}
	n.add("", settings)
	n.AwaitHealthy()
	return n
}

// StartCluster runs three servers, and waits until they can make a replicated stream.
// They do not advertise each other, so a client uses only the addresses that it is given.
func StartCluster(t testing.TB, settings ...string) *NATS {
	t.Helper()
	n := &NATS{t: t}
	routes := []string{Address(t), Address(t), Address(t)}
	for _, route := range routes {
		n.add(fmt.Sprintf(`cluster { name: test, listen: %q, no_advertise: true, routes: ["nats://%s"] }`,
			route, strings.Join(routes, `", "nats://`)), settings)
	}
	n.AwaitHealthy()
	js := n.JetStream()
	defer js.Conn().Close()
	Eventually(t, "the cluster to form", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "PROBE", Replicas: len(routes)})
		return err == nil && js.DeleteStream(ctx, "PROBE") == nil
	})
	return n
}

func (n *NATS) add(cluster string, settings []string) {
	n.t.Helper()
	shell := NewShell(n.t)
	node := &Node{
		Name: fmt.Sprintf("n%d", len(n.Nodes)), Address: Address(n.t), Monitor: Address(n.t),
		StoreDir: filepath.Join(shell.Dir, "data"), Config: filepath.Join(shell.Dir, "nats.conf"),
	}
	config := fmt.Sprintf("server_name: %s\nlisten: %q\nhttp: %q\njetstream {\nstore_dir: %q\n%s\n}\n%s\n",
		node.Name, node.Address, node.Monitor, node.StoreDir, strings.Join(settings, "\n"), cluster)
	if err := os.WriteFile(node.Config, []byte(config), 0o600); err != nil {
		n.t.Fatal(err)
	}
	node.Process = shell.Start(natsServer, "--config", node.Config)
	n.Nodes = append(n.Nodes, node)
}

// Healthy reports whether the server runs and has caught up on all its streams.
func (n *Node) Healthy() bool {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + n.Monitor + "/healthz")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// AwaitHealthy waits until every server is healthy.
func (n *NATS) AwaitHealthy() {
	n.t.Helper()
	for _, node := range n.Nodes {
		Eventually(n.t, "NATS server "+node.Name+" to be healthy", func() bool {
			if node.Exited() {
				n.t.Fatalf("NATS server %s ended with %v", node.Name, node.State())
			}
			return node.Healthy()
		})
	}
}

// URL lists every server, as --server and NATS_URL take them.
func (n *NATS) URL() string {
	var urls []string
	for _, node := range n.Nodes {
		urls = append(urls, "nats://"+node.Address)
	}
	return strings.Join(urls, ",")
}

// JetStream opens a new connection, which reconnects until the test ends.
func (n *NATS) JetStream(opts ...nats.Option) jetstream.JetStream {
	n.t.Helper()
	defaults := []nats.Option{nats.MaxReconnects(-1), nats.ReconnectWait(100 * time.Millisecond), nats.Timeout(10 * time.Second)}
	conn, err := nats.Connect(n.URL(), append(defaults, opts...)...)
	if err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	if err != nil {
		n.t.Fatal(err)
	}
	return js
}
