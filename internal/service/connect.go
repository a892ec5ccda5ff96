// Package service is what every Millrace process needs around its loops: the
// connection to NATS, logs, health and metrics, and a supervisor that keeps one
// loop of each role running for each pipeline.
//
// A halted or troubled pipeline stops no service and no other pipeline, and no
// secret reaches a log or an error.
package service

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/synadia-io/orbit.go/natscontext"
	"golang.org/x/mod/semver"

	"github.com/millrace/millrace/internal/control"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/streams/embedded"
)

// oldestServer is the first version with every check that the fences rely on.
const oldestServer = "2.12.0"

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
	credentials, err := n.credentials()
	if err != nil {
		return &spec.Error{Err: err}
	}
	var settings natscontext.Settings
	switch {
	case n.Server != "":
		if c.conn, err = nats.Connect(n.Server, append(opts, credentials...)...); err != nil {
			return explain(n.Server, err)
		}
	case n.Context != "":
		if c.conn, settings, err = natscontext.Connect(n.Context, append(opts, credentials...)...); err != nil {
			return explain("context "+n.Context, err)
		}
	default:
		if c.server, err = embedded.Open(ctx, embedded.Options{Dir: n.DataDir, NoSync: n.NoSync}); err != nil {
			return err
		}
		if c.conn, err = c.server.Connect(opts...); err != nil {
			return fmt.Errorf("connecting to the server of %s: %w", n.DataDir, err)
		}
		n.Domain = ""
	}
	if v := c.conn.ConnectedServerVersion(); semver.Compare("v"+v, "v"+oldestServer) < 0 {
		return spec.Errorf("the NATS server is version %s, and Millrace needs %s or later", v, oldestServer)
	}

	var js jetstream.JetStream
	switch {
	case n.Domain != "":
		js, err = jetstream.NewWithDomain(c.conn, n.Domain)
	case settings.JSDomain != "":
		js, err = jetstream.NewWithDomain(c.conn, settings.JSDomain)
	default:
		js, err = jetstream.New(c.conn)
	}
	if err != nil {
		return err
	}
	// Any other error may be a cluster that is electing, which later calls outlast.
	_, err = js.AccountInfo(ctx)
	if errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
		return fmt.Errorf("NATS at %s: %w; start the server with --jetstream, or check --js-domain", c.conn.ConnectedUrlRedacted(), err)
	}
	c.Registry, err = control.NewRegistry(js)
	return err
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

func (n NATS) credentials() ([]nats.Option, error) {
	if n.Embedded() {
		return nil, nil
	}
	var opts []nats.Option
	add := func(when bool, option nats.Option) {
		if when {
			opts = append(opts, option)
		}
	}
	if n.NKey != "" {
		option, err := nats.NkeyOptionFromSeed(n.NKey)
		if err != nil {
			// The error would repeat the value, which may be the seed itself.
			return nil, errors.New("--nkey is not the path of a readable file that holds a user's seed")
		}
		opts = append(opts, option)
	}
	if (n.Cert == "") != (n.Key == "") {
		return nil, errors.New("give --tlscert and --tlskey together")
	}
	if strings.Contains(n.Creds+n.Key, "-----") {
		return nil, errors.New("--creds and --tlskey take a file's path, not its content")
	}
	add(n.Creds != "", nats.UserCredentials(n.Creds))
	add(n.User != "" && n.Password != "", nats.UserInfo(n.User, n.Password))
	add(n.User != "" && n.Password == "", nats.Token(n.User)) // as the nats tool has it
	add(n.Token != "", nats.Token(n.Token))
	add(n.CA != "", nats.RootCAs(n.CA))
	add(n.Cert != "", nats.ClientCert(n.Cert, n.Key))
	add(n.TLSFirst, nats.TLSHandshakeFirst())
	add(n.InboxPrefix != "", nats.CustomInboxPrefix(n.InboxPrefix))
	return opts, nil
}

// explain says why a connection failed, without what stands before an @ in a URL.
func explain(place string, err error) error {
	reason := err.Error()
	if strings.Contains(place, "@") {
		place = regexp.MustCompile(`(^|,\s*)([a-z]+://)?[^@]*@`).ReplaceAllString(place, "$1$2")
		if strings.Contains(reason, "parse ") {
			reason = "not a valid URL; percent-encode the password, or give it as NATS_PASSWORD"
		}
	}
	advice := "check that it runs, and --server"
	if strings.Contains(strings.ToLower(reason), "authoriz") {
		advice = "check --creds, --nkey, --user and --password, or --token"
	} else if strings.Contains(reason, "tls") || strings.Contains(reason, "x509") {
		advice = "check --tlsca, --tlscert and --tlskey"
	}
	return fmt.Errorf("cannot connect to NATS at %s: %s; %s", place, reason, advice)
}

// Connected reports whether NATS is reachable now.
func (c *Connection) Connected() bool { return c.conn.IsConnected() }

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
