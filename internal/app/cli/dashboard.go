package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/dashboard"
	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/state/wire"
)

const dashboardAddress = "127.0.0.1:8080"

func (a *app) dashboardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve the status as a read-only web page",
		Long: `Dashboard shows the stages' rate and lag over time, the key groups by owner and load, and recent
commits and dead letters. It also serves /healthz, /readyz and /metrics. It has no log-in, and shows
the start of each dead letter: put it behind a proxy before you let it listen beyond loopback.`,
		Example: "  millrace dashboard --server nats://127.0.0.1:4222 --http :8080",
		Args:    arguments(0, 0),
	}
	address := cmd.Flags().String("http", dashboardAddress, "listen on this `address`; without a host, on loopback")
	profiles := cmd.Flags().Bool("pprof", false, "serve /debug/pprof/ too")
	lookUps := cmd.Flags().Bool("look-up", false, "let whoever sees the page read any key's state")
	allowed := cmd.Flags().StringSlice("allow-target", nil, "read dead letters only from targets under these `URLs`")
	a.addNATSFlags(cmd)
	a.addS3Flags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if a.host.Targets.Allow, err = target.ParseAllowList(*allowed); err != nil {
			return usage(err)
		}
		return a.serveDashboard(cmd.Context(), service.Loopback(cmp.Or(*address, dashboardAddress)), *profiles, *lookUps)
	}
	return cmd
}

func (a *app) serveDashboard(ctx context.Context, address string, profiles, lookUps bool) error {
	metrics, page := service.NewMetrics(), dashboard.New(a.recentDeadLetters, a.located)
	if lookUps {
		page.AllowLookUps()
	}
	stop, err := service.Listen(ctx, address, page.Handler(service.Routes(page.Ready, metrics, profiles), address))
	if err != nil {
		return err
	}
	defer stop()
	// The presence is never announced: the dashboard writes nothing.
	conn, err := service.Await(ctx, a.nats, service.NewPresence(control.Process{}))
	if err != nil {
		if ctx.Err() != nil {
			return nil // stopped while NATS was away
		}
		return err
	}
	defer conn.Close()
	metrics.MustRegister(status.NewCollector(conn.Registry))
	page.Run(ctx, conn.Registry)
	return nil
}

func (a *app) recentDeadLetters(ctx context.Context, p *control.Pipeline, stage control.Stage, n int) ([]deadletter.Letter, error) {
	if stage == control.Keyed {
		return wire.RecentDeadLetters(ctx, p, n)
	}
	t, err := a.host.OpenTarget(ctx, p.Spec.To)
	if err != nil {
		return nil, err
	}
	defer t.Close()
	return target.RecentDeadLetters(ctx, t, n)
}
