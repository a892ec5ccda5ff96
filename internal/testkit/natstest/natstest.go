// Package natstest starts real NATS servers on loopback, for tests.
package natstest

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

// Deadline bounds every wait of a test, and all of some tests. It is long, as a passing test never reaches it.
const Deadline = 3 * time.Minute

// NATS is one server or a cluster. It stops when the test ends.
type NATS struct {
	t       testing.TB
	options []*server.Options
	// Servers are the nodes, in the order that Stop and Restart count them.
	Servers []*server.Server
}

// Start runs one server with JetStream.
func Start(t testing.TB, configure ...func(*server.Options)) *NATS {
	t.Helper()
	opts := options(t, 0)
	for _, change := range configure {
		change(opts)
	}
	return launch(t, opts)
}

// Cluster runs three servers, and waits until they can make a replicated stream.
func Cluster(t testing.TB) *NATS {
	t.Helper()
	var nodes []*server.Options
	var routes []string
	for i, port := range FreePorts(t, 3) {
		opts := options(t, i)
		opts.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port}
		nodes, routes = append(nodes, opts), append(routes, fmt.Sprintf("nats://127.0.0.1:%d", port))
	}
	for _, opts := range nodes {
		opts.Routes = server.RoutesFromStr(strings.Join(routes, ","))
	}
	n := launch(t, nodes...)
	js := n.JetStream()
	Eventually(t, "the cluster to form", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "PROBE", Replicas: 3})
		return err == nil && js.DeleteStream(ctx, "PROBE") == nil
	})
	return n
}

// FreePorts returns loopback ports that are reserved for the test.
func FreePorts(t testing.TB, count int) []int {
	t.Helper()
	ports := make([]int, count)
	for i := range ports {
		ports[i] = int(netip.MustParseAddrPort(proctest.Address(t)).Port())
	}
	return ports
}

func options(t testing.TB, i int) *server.Options {
	return &server.Options{
		ServerName: fmt.Sprintf("n%d", i), Host: "127.0.0.1", Port: server.RANDOM_PORT,
		JetStream: true, StoreDir: t.TempDir(), NoLog: true, NoSigs: true,
	}
}

func launch(t testing.TB, nodes ...*server.Options) *NATS {
	n := &NATS{t: t, options: nodes, Servers: make([]*server.Server, len(nodes))}
	t.Cleanup(func() {
		for i := range n.Servers {
			n.Stop(i)
		}
	})
	for i := range nodes {
		n.Restart(i)
	}
	return n
}

// StoreDir returns where node i keeps its streams.
func (n *NATS) StoreDir(i int) string { return n.options[i].StoreDir }

// Stop shuts node i down, if it runs.
func (n *NATS) Stop(i int) {
	if s := n.Servers[i]; s != nil {
		s.Shutdown()
		s.WaitForShutdown()
	}
}

// Restart starts node i again, on its port and with its data.
func (n *NATS) Restart(i int) {
	n.t.Helper()
	n.Stop(i)
	s, err := server.NewServer(n.options[i].Clone())
	if err != nil {
		n.t.Fatal(err)
	}
	n.Servers[i] = s
	s.Start()
	if !s.ReadyForConnections(Deadline) {
		n.t.Fatalf("NATS server %d did not start", i)
	}
	n.options[i].Port = s.Addr().(*net.TCPAddr).Port
}

// URL lists every node, as --server takes them.
func (n *NATS) URL() string {
	var urls []string
	for _, opts := range n.options {
		urls = append(urls, fmt.Sprintf("nats://127.0.0.1:%d", opts.Port))
	}
	return strings.Join(urls, ",")
}

// JetStream opens a new connection, which reconnects until the test ends.
func (n *NATS) JetStream(opts ...nats.Option) jetstream.JetStream {
	n.t.Helper()
	defaults := []nats.Option{nats.MaxReconnects(-1), nats.ReconnectWait(50 * time.Millisecond), nats.Timeout(Deadline)}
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

// Eventually fails the test unless the condition comes true before the Deadline.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > Deadline {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// StreamNames returns every stream's name. The client's own list just ends when its time-out
// passes, which runs on while the caller works through the names.
func StreamNames(t testing.TB, js jetstream.JetStream, options ...jetstream.StreamListOpt) (names []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Deadline)
	defer cancel()
	list := js.StreamNames(ctx, options...)
	for name := range list.Name() {
		names = append(names, name)
	}
	if err := list.Err(); err != nil {
		t.Fatalf("listing streams: %v", err)
	}
	return names
}
