package service

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/synadia-io/orbit.go/natscontext"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

// dial connects to a server that is not embedded. What fails before the first
// packet is sent is a mistake in the settings, which no retry mends.
func (n NATS) dial(opts []nats.Option) (conn *nats.Conn, settings natscontext.Settings, err error) {
	credentials, err := n.credentials()
	if err != nil {
		return nil, settings, &spec.Error{Err: err}
	}
	var hosts string
	accepted := false
	// As the last option, it runs only if the context and all the others are good.
	accept := func(o *nats.Options) (err error) {
		hosts, err = hostsOf(o.Servers)
		accepted = err == nil
		return err
	}
	opts = slices.Concat(opts, credentials, []nats.Option{accept})
	source := "the NATS settings"
	if n.Server != "" {
		conn, err = nats.Connect(n.Server, opts...)
	} else {
		source = "the NATS context " + n.Context
		conn, settings, err = natscontext.Connect(n.Context, opts...)
	}
	switch {
	case err == nil:
		return conn, settings, nil
	case !accepted, errors.Is(err, nats.ErrNkeyAndUser), errors.Is(err, nats.ErrMixingWebsocketSchemes):
		return nil, settings, spec.Errorf("%s: %w", source, err)
	}
	return nil, settings, fmt.Errorf("cannot connect to NATS at %s: %w; %s", hosts, err, adviceFor(err))
}

// hostsOf returns the servers' addresses without their log-ins. It refuses a list
// that a comma or a slash in a password has broken, or part of that password
// would be taken for a host's name: looked up, and quoted in errors.
func hostsOf(servers []string) (string, error) {
	if len(servers) == 0 {
		return nats.DefaultURL, nil
	}
	var hosts []string
	for i, server := range servers {
		broken := false
		if !strings.Contains(server, "://") {
			broken = i > 0 && strings.Contains(server, "@") && !strings.Contains(servers[i-1], "@")
			server = "nats://" + server
		}
		u, err := url.Parse(server)
		if broken || err != nil || u.Host == "" || u.User == nil && strings.Contains(server, "@") || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return "", errors.New("a server's URL is not nats://HOST:PORT; percent-encode a password in it, or give that as NATS_PASSWORD")
		}
		hosts = append(hosts, u.Scheme+"://"+u.Host)
	}
	return strings.Join(hosts, ","), nil
}

func (n NATS) credentials() ([]nats.Option, error) {
	// The libraries' errors would repeat the value, which may be the secret itself.
	for _, file := range []struct{ flag, path string }{{"--creds", n.Creds}, {"--nkey", n.NKey}, {"--tlscert", n.Cert}, {"--tlskey", n.Key}, {"--tlsca", n.CA}} {
		if file.path == "" {
			continue
		}
		if _, err := os.Stat(file.path); err != nil {
			return nil, fmt.Errorf("%s takes the path of a file: %w", file.flag, errors.Unwrap(err))
		}
	}
	if (n.Cert == "") != (n.Key == "") {
		return nil, errors.New("give --tlscert and --tlskey together")
	}
	if n.Password != "" && n.User == "" {
		return nil, errors.New("--password needs --user")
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
			return nil, fmt.Errorf("--nkey %s does not hold a user's seed: %w", n.NKey, err)
		}
		opts = append(opts, option)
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

func adviceFor(err error) string {
	switch reason := strings.ToLower(err.Error()); {
	case errors.Is(err, nats.ErrSecureConnWanted):
		return "turn on the server's TLS, or connect without --tlsca, --tlscert and tls://"
	case strings.Contains(reason, "tls"), strings.Contains(reason, "x509"):
		return "check --tlsca, --tlscert, --tlskey and --tlsfirst"
	case strings.Contains(reason, "auth"), strings.Contains(reason, "nkey"), strings.Contains(reason, "jwt"):
		return "check --creds, --nkey, --user and --password, or --token"
	}
	return "check that it runs, and --server"
}
