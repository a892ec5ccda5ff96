package millrace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/keyed"
	"github.com/millrace/millrace/objstore/s3"
)

// A Role is the work of the command of the same name.
type Role string

// The roles.
const (
	KeyedWorker Role = control.KeyedWorker
	Writer      Role = control.Writer
	Finalizer   Role = control.Finalizer
)

// Config says what [Serve] runs.
type Config struct {
	// Roles has at least one role.
	Roles []Role
	// Pipelines names the only ones to serve. None means all.
	Pipelines []string
	// Handlers are those that a KeyedWorker serves, besides aggregates.
	Handlers []keyed.Definition
	// AllowTargets, unless it is empty, lists the places under which a Writer or a Finalizer may write.
	AllowTargets []string
	// Logger gets the logs. Nil means slog.Default.
	Logger *slog.Logger
	// Metrics, unless it is nil, has the roles' metrics while Serve runs.
	Metrics prometheus.Registerer
}

// Serve runs roles on the caller's connection, beside any other processes that have them. It reads
// no flag, takes no signal and outlasts outages, so the connection should reconnect for ever. S3 is
// reached as the AWS variables say.
//
// When ctx ends, Serve commits what it has and returns nil. It leaves the connection open, and no
// goroutine but that of a handler's call which ignores its context. It returns early only with an
// error that no retry would mend.
func Serve(ctx context.Context, js jetstream.JetStream, c Config) error {
	host, services, err := c.parts()
	if err != nil {
		return err
	}
	metrics := &service.BorrowedMetrics{Registerer: c.Metrics}
	if c.Metrics == nil {
		metrics.Registerer = prometheus.NewRegistry()
	}
	defer metrics.Close()
	server := host.NewServer(metrics, services)
	if err := metrics.Err(); err != nil {
		return err
	}
	registry, err := service.Borrow(js)
	if err != nil {
		return err
	}
	defer registry.Close()
	return server.Serve(service.WithSlog(ctx, cmp.Or(c.Logger, slog.Default())), registry)
}

func (c Config) parts() (host run.Host, services run.Services, err error) {
	host = run.Host{Handlers: c.Handlers, Targets: target.Config{S3: s3.FromEnv(), Catalogs: table.AccessFromEnv()}}
	host.Targets.Allow, err = target.ParseAllowList(c.AllowTargets)
	services.Only = slices.Clone(c.Pipelines)
	for _, role := range slices.Compact(slices.Sorted(slices.Values(c.Roles))) {
		switch services.Roles = append(services.Roles, string(role)); role {
		case KeyedWorker:
		case Writer, Finalizer:
			err = cmp.Or(err, host.Targets.S3.Validate())
		default:
			err = errors.Join(err, fmt.Errorf("there is no role %q", role))
		}
	}
	if len(c.Roles) == 0 || len(c.Handlers) > 0 && !slices.Contains(c.Roles, KeyedWorker) {
		err = errors.Join(err, errors.New("give Config.Roles at least one role, and KeyedWorker if there are handlers"))
	}
	for _, name := range c.Pipelines {
		err = errors.Join(err, spec.CheckName(name))
	}
	return host, services, errors.Join(err, host.Check())
}
