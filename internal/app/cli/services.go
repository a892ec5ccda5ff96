package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/partition"
)

// httpFlags say where a process serves its health and metrics.
type httpFlags struct {
	address  string
	profiles bool
}

func addHTTPFlags(cmd *cobra.Command) *httpFlags {
	h := &httpFlags{}
	cmd.Flags().StringVar(&h.address, "http", "", "serve /healthz, /readyz and /metrics on this `address`; without a host, on loopback")
	cmd.Flags().BoolVar(&h.profiles, "pprof", false, "serve /debug/pprof/ on --http too")
	return h
}

func (h *httpFlags) listen(ctx context.Context, presence *service.Presence, metrics *prometheus.Registry) (stop func(), err error) {
	if h.address == "" {
		if h.profiles {
			return nil, spec.Errorf("--pprof needs --http")
		}
		return func() {}, nil
	}
	return service.Listen(ctx, h.address, service.Routes(presence.Ready, metrics, h.profiles))
}

func (a *app) serviceCommand(role string) *cobra.Command {
	cmd := &cobra.Command{
		Use: role,
		Short: map[string]string{
			control.Writer:      "Write bundles of events to temp objects",
			control.Finalizer:   "Commit temp objects under their final names",
			control.KeyedWorker: "Apply events to keyed state",
		}[role],
		Example: "  millrace " + role + " --server nats://127.0.0.1:4222 --http :8080",
		Args:    arguments(0, 0),
	}
	cmd.Long = cmd.Short + ", for every pipeline or those named with --pipeline.\nRun any number of them. SIGTERM drains, and exits 0."
	only := cmd.Flags().StringSlice("pipeline", nil, "serve only these `pipelines`")
	http := addHTTPFlags(cmd)
	var allowed, catalogs []string
	var fixed worker.Config
	if a.addNATSFlags(cmd); role == control.KeyedWorker {
		cmd.Flags().IntVar(&fixed.Index, "index", 0, "take the fixed range of key groups with this index, from 0 (default: share them out)")
		cmd.Flags().IntVar(&fixed.Parallelism, "parallelism", 0, "the number of fixed ranges")
		cmd.Flags().IntVar(&fixed.KeyGroups, "key-groups", 0, "refuse a pipeline that has another number of key groups")
	} else {
		cmd.Flags().StringSliceVar(&allowed, "allow-target", nil, "refuse pipelines that write anywhere but under these `URLs`")
		a.addS3Flags(cmd)
	}
	if role == control.Finalizer {
		cmd.Flags().StringSliceVar(&catalogs, "allow-catalog", nil, "refuse pipelines whose catalog is none of these `URLs` (default: none with --allow-target, else any)")
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		a.host.Targets.Catalogs.Restricted, a.host.Targets.Catalogs.Allow = len(allowed)+len(catalogs) > 0, catalogs
		a.host.Targets.Allow, err = target.ParseAllowList(allowed)
		// Else it would be ready until the first pipeline on S3, and then retry for ever.
		err = errors.Join(err, a.host.Targets.S3.Validate())
		for _, name := range *only {
			err = errors.Join(err, spec.CheckName(name))
		}
		if index, parallelism := cmd.Flags().Changed("index"), cmd.Flags().Changed("parallelism"); index != parallelism {
			err = errors.Join(err, errors.New("give --index and --parallelism together"))
		} else if index {
			err = errors.Join(err, partition.CheckWorker(fixed.Index, fixed.Parallelism, cmp.Or(fixed.KeyGroups, spec.MaxKeyGroups)))
		}
		if err != nil {
			return usage(err)
		}
		if role == control.KeyedWorker {
			service.FavourRequests()
		}
		return a.serve(cmd.Context(), role, *only, fixed, http)
	}
	return cmd
}

func (a *app) serve(ctx context.Context, role string, only []string, fixed worker.Config, http *httpFlags) error {
	metrics := service.NewMetrics()
	server := a.host.NewServer(metrics, run.Services{Roles: []string{role}, Only: only, Worker: fixed})
	stop, err := http.listen(ctx, server.Presence(), metrics)
	if err != nil {
		return err
	}
	defer stop()
	conn, err := service.Await(ctx, a.nats, server.Presence())
	if err != nil {
		if ctx.Err() != nil {
			return nil // stopped before there was anything to drain
		}
		return err
	}
	defer conn.Close()
	zerolog.Ctx(ctx).Info().Str("role", role).Str("id", server.Presence().ID()).Str("version", run.Version()).Msg("serving")
	return server.Serve(ctx, conn.Registry)
}
