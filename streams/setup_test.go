package streams_test

import (
	"os"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// connect starts a server in this process, for one example.
func connect() (js jetstream.JetStream, stop func()) {
	dir := must(os.MkdirTemp("", "streams"))
	node := must(server.NewServer(&server.Options{JetStream: true, StoreDir: dir, DontListen: true, NoSigs: true}))
	node.Start()
	conn := must(nats.Connect("", nats.InProcessServer(node)))
	return must(jetstream.New(conn)), func() {
		conn.Close()
		node.Shutdown()
		node.WaitForShutdown()
		_ = os.RemoveAll(dir)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
