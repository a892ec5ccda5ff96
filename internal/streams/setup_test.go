package streams

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/natstest"
)

// fixture is a stream of a test's own, whose subjects are below its name.
type fixture struct {
	*Stream
	t      *testing.T
	nats   *natstest.NATS
	config jetstream.StreamConfig
}

func newFixture(t *testing.T, n *natstest.NATS, configure ...func(*jetstream.StreamConfig)) *fixture {
	name := rand.Text()[:8]
	f := &fixture{Bind(n.JetStream(), name), t, n, jetstream.StreamConfig{Name: name, Subjects: []string{name + ".>"}, Replicas: len(n.Servers)}}
	for _, change := range configure {
		change(&f.config)
	}
	f.create()
	return f
}

func (f *fixture) create() {
	check(f.t, Retry(f.t.Context(), "creating", func(ctx context.Context) error {
		_, err := f.js.CreateStream(ctx, f.config)
		return err
	}))
}

func (f *fixture) subject(tail string) string { return f.name + "." + tail }

func (f *fixture) publishTo(tail string, bodies ...string) {
	f.t.Helper()
	for _, body := range bodies {
		_, err := f.Publish(f.t.Context(), Message{Subject: f.subject(tail), Data: []byte(body)})
		check(f.t, err)
	}
}

func (f *fixture) deleteMessage(seq uint64) {
	stream, err := f.js.Stream(f.t.Context(), f.name)
	check(f.t, err)
	check(f.t, stream.DeleteMsg(f.t.Context(), seq))
	f.settle()
}

// settle waits until every replica is as the leader is. A reader's consumer may
// be on any of them, and one that is behind rightly delivers what it still has.
func (f *fixture) settle() {
	info, err := f.Info(f.t.Context())
	check(f.t, err)
	for _, node := range f.nats.Servers {
		natstest.Eventually(f.t, "a replica to catch up", func() bool {
			state, err := node.Jsz(&server.JSzOptions{Accounts: true, Streams: true})
			check(f.t, err)
			for _, account := range state.AccountDetails {
				for _, stream := range account.Streams {
					if stream.Name == f.name {
						return stream.State.LastSeq == info.State.LastSeq && stream.State.Msgs == info.State.Msgs
					}
				}
			}
			return false
		})
	}
}

// through returns the stream behind a client whose publishes go through send.
// Send gets the number of the publish, and the real one.
func (f *fixture) through(send func(n int64, publish func() (*jetstream.PubAck, error)) (*jetstream.PubAck, error)) *Stream {
	return Bind(&interposed{JetStream: f.js, send: send}, f.name)
}

type interposed struct {
	jetstream.JetStream
	count atomic.Int64
	send  func(int64, func() (*jetstream.PubAck, error)) (*jetstream.PubAck, error)
}

func (i *interposed) PublishMsg(_ context.Context, m *nats.Msg, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	return i.send(i.count.Add(1), func() (*jetstream.PubAck, error) { return i.JetStream.PublishMsg(context.Background(), m, opts...) })
}

// everywhere runs the tests on one server and on a cluster of three.
func everywhere(t *testing.T, tests map[string]func(*testing.T, *fixture)) {
	t.Parallel()
	for place, start := range map[string]func() *natstest.NATS{
		"one server": func() *natstest.NATS { return natstest.Start(t) },
		"cluster":    func() *natstest.NATS { return natstest.Cluster(t) },
	} {
		n := start()
		for name, test := range tests {
			t.Run(place+"/"+name, func(t *testing.T) { test(t, newFixture(t, n)) })
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// readAll returns the bodies up to the first error, which is nil for the range's end.
func readAll(t *testing.T, r *Reader) (bodies []string, err error) {
	defer r.Close()
	ctx, cancel := context.WithTimeout(t.Context(), natstest.Deadline)
	defer cancel()
	for {
		batch, err := r.Next(ctx)
		if errors.Is(err, io.EOF) {
			return bodies, nil
		} else if err != nil {
			return bodies, err
		}
		for _, m := range batch.Messages {
			bodies = append(bodies, string(m.Data))
		}
	}
}

func wantError[E error](t *testing.T, err error) E {
	t.Helper()
	found, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got error %v, want a %T", err, found)
	}
	return found
}
