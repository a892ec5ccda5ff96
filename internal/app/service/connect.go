// Package service is what every Millrace process needs around its loops: the
// connection to NATS, logs, health and metrics, and a supervisor that keeps one
// loop of each role running for each pipeline.
//
// A halted or troubled pipeline stops no service and no other pipeline, and no
// secret reaches a log or an error.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/synadia-io/orbit.go/natscontext"
	"golang.org/x/mod/semver"

	"github.com/millrace/millrace/internal/app/embedded"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/room"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// oldestServer is the first version with every check that the fences rely on.
// 2.12.0 holds every message of an atomic batch against the subject of its last.
// .ci/run tests the version that stands here.
const oldestServer = "2.12.1"

// NATS says how to reach NATS: at Server, or else by a Context of the nats
// tool, or else embedded in DataDir.
type NATS struct {
	Server, Context string
	DataDir         string
	NoSync          bool

	Creds, NKey           string // paths
	User, Password, Token string
	CA, Cert, Key         string // paths
	TLSFirst              bool
	Domain, InboxPrefix   string
}

// Embedded reports whether the server is the data directory's.
func (n NATS) Embedded() bool { return n.Server == "" && n.Context == "" }

// Connection is a process's one connection to NATS.
type Connection struct {
	*control.Registry
	conn   *nats.Conn
	server *embedded.Server
}

// Connect connects once. From then on it reconnects for as long as it takes.
// Settings that cannot work are a *spec.Error.
func Connect(ctx context.Context, n NATS, name string) (*Connection, error) {
	c := &Connection{}
	if err := c.open(ctx, n, name); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Connection) open(ctx context.Context, n NATS, name string) error {
	opts := lifeOptions(zerolog.Ctx(ctx), name)
	var api natscontext.Settings
	var err error
	if n.Embedded() {
		if c.server, err = embedded.Open(ctx, embedded.Options{Dir: n.DataDir, NoSync: n.NoSync}); err != nil {
			return err
		}
		if c.conn, err = c.server.Connect(opts...); err != nil {
			return fmt.Errorf("connecting to the server of %s: %w", n.DataDir, err)
		}
	} else {
		if c.conn, api, err = n.dial(opts); err != nil {
			return err
		}
		api.JSDomain = cmp.Or(n.Domain, api.JSDomain)
	}
	if err := checkServer(c.conn); err != nil {
		return err
	}
	var js jetstream.JetStream
	switch {
	case api.JSDomain != "":
		js, err = jetstream.NewWithDomain(c.conn, api.JSDomain)
	case api.JSAPIPrefix != "":
		js, err = jetstream.NewWithAPIPrefix(c.conn, api.JSAPIPrefix)
	default:
		js, err = jetstream.New(c.conn)
	}
	if err != nil {
		return err
	}
	// Any other error may be a cluster that is electing, which later calls outlast.
	_, err = js.AccountInfo(ctx)
	if errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
		return fmt.Errorf("NATS at %s: %w; start the server with --jetstream, or check --js-domain", c.conn.ConnectedAddr(), err)
	}
	if !n.Embedded() { // whose quota is the disk
		js = room.With(js)
	}
	c.Registry, err = control.NewRegistry(js)
	return err
}

func checkServer(conn *nats.Conn) error {
	if v := conn.ConnectedServerVersion(); semver.Compare("v"+v, "v"+oldestServer) < 0 {
		return spec.Errorf("the NATS server is version %s, and Millrace needs %s or later", v, oldestServer)
	}
	return nil
}

func lifeOptions(log *zerolog.Logger, name string) []nats.Option {
	return []nats.Option{
		nats.Name(name), nats.Timeout(5 * time.Second), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.PingInterval(2 * time.Second), nats.MaxPingsOutstanding(2),
		// Every call retries by itself, so nothing needs to pile up while NATS is away.
		nats.ReconnectBufSize(-1), nats.NoCallbacksAfterClientClose(),
		nats.CustomReconnectDelay(func(attempts int) time.Duration {
			wait := 25 * time.Millisecond << min(attempts, 6)
			return wait/2 + rand.N(wait)
		}),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { log.Warn().Err(err).Msg("lost the connection to NATS; reconnecting") }),
		nats.ReconnectHandler(func(*nats.Conn) { log.Info().Msg("reconnected to NATS") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if !errors.Is(err, nats.ErrSlowConsumer) { // readers notice, and hints may be dropped
				log.Warn().Err(err).Msg("NATS refused something")
			}
		}),
	}
}

// Close ends the connection, and the embedded server if this process runs it.
func (c *Connection) Close() {
	if c.Registry != nil {
		c.Registry.Close()
	}
	if c.conn != nil {
		c.conn.Close()
	}
	if c.server != nil {
		c.server.Close()
	}
}
