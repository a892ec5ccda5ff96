//go:build integration

package chaos

import (
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

// network stands between the services and some of the test's servers.
type network struct {
	t *testing.T
	// flowing is locked while no byte may pass.
	flowing sync.RWMutex

	mu   sync.Mutex
	line context.Context // connections last until it ends
	drop context.CancelFunc
}

func newNetwork(t *testing.T) *network {
	n := &network{t: t}
	n.line, n.drop = context.WithCancel(context.Background())
	t.Cleanup(n.cut)
	return n
}

// route returns an address that leads through the network to the server.
func (n *network) route(server string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(n.t, err)
	n.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go n.carry(client, server)
		}
	}()
	return listener.Addr().String()
}

func (n *network) carry(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	n.mu.Lock()
	line, hangUp := context.WithCancel(n.line)
	n.mu.Unlock()
	defer hangUp()
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(valve{to, &n.flowing}, from) // either end may go at any time
		hangUp()
	}
	go pump(client, server)
	go pump(server, client)
	<-line.Done()
}

type valve struct {
	to      io.Writer
	flowing *sync.RWMutex
}

func (v valve) Write(data []byte) (int, error) {
	v.flowing.RLock()
	v.flowing.RUnlock() //nolint:staticcheck // it only waits for a stall to end
	return v.to.Write(data)
}

// cut closes every connection, with whatever is on its way.
func (n *network) cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.drop()
	n.line, n.drop = context.WithCancel(context.Background())
}

// faults are cuts, which lose requests and replies, and a stall, after which they come late.
func (n *network) faults(to string) []fault {
	return []fault{
		{"cut the connections to " + to, func(random *rand.Rand) {
			for range 5 {
				n.cut()
				sleepUpTo(random, 300*time.Millisecond)
			}
		}},
		{"stall the connections to " + to, func(random *rand.Rand) {
			n.flowing.Lock()
			defer n.flowing.Unlock()
			time.Sleep(leaseTime / 2)
			sleepUpTo(random, leaseTime)
		}},
	}
}

// clusterFaults each end with every server healthy again.
func clusterFaults(t *testing.T, cluster *proctest.NATS) []fault {
	js := cluster.JetStream()
	pick := func(random *rand.Rand) *proctest.Node { return cluster.Nodes[random.IntN(len(cluster.Nodes))] }
	return []fault{
		{"kill -9 a NATS server", func(random *rand.Rand) {
			node := pick(random)
			node.Kill()
			sleepUpTo(random, 3*leaseTime)
			node.Restart()
			cluster.AwaitHealthy()
		}},
		{"pause a NATS server", func(random *rand.Rand) {
			node := pick(random)
			node.Pause()
			time.Sleep(leaseTime)
			sleepUpTo(random, 2*leaseTime)
			node.Resume()
			cluster.AwaitHealthy()
		}},
		{"restart the NATS servers in turn", func(random *rand.Rand) {
			for _, i := range random.Perm(len(cluster.Nodes)) {
				cluster.Nodes[i].Stop()
				cluster.Nodes[i].Restart()
				cluster.AwaitHealthy()
			}
		}},
		{"change every stream's leader", func(*rand.Rand) {
			proctest.Eventually(t, "a leader to step down", func() bool { return stepDown(js) > 0 })
			cluster.AwaitHealthy()
		}},
	}
}

// stepDown asks each stream's leader to hand over, and returns how many did.
func stepDown(js jetstream.JetStream) (changed int) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for name := range js.StreamNames(ctx).Name() {
		reply, err := js.Conn().RequestWithContext(ctx, "$JS.API.STREAM.LEADER.STEPDOWN."+name, nil)
		var answer struct{ Success bool }
		if err == nil && json.Unmarshal(reply.Data, &answer) == nil && answer.Success {
			changed++
		}
	}
	return changed
}
