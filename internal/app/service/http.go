package service

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/rs/zerolog"
)

// NewMetrics returns a registry with the metrics of the Go runtime and the process.
func NewMetrics() *prometheus.Registry {
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return metrics
}

// Routes returns /healthz, /readyz, /metrics and, if asked, /debug/pprof/.
func Routes(ready func() error, metrics prometheus.Gatherer, profiles bool) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	if profiles {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return mux
}

// Loopback makes an address that names no host, such as ":8080" or "8080", a loopback one.
func Loopback(address string) string {
	if port, hostless := strings.CutPrefix(address, ":"); hostless || strings.Trim(port, "0123456789") == "" {
		return "127.0.0.1:" + port
	}
	return address
}

// Listen serves HTTP in the background until stop is called.
func Listen(ctx context.Context, address string, handler http.Handler) (stop func(), err error) {
	listener, err := net.Listen("tcp", Loopback(address))
	if err != nil {
		return nil, fmt.Errorf("--http %s: %w", address, err)
	}
	zerolog.Ctx(ctx).Info().Str("url", "http://"+listener.Addr().String()).Msg("listening")
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	go server.Serve(listener) //nolint:errcheck // it ends only when stopped
	return func() { _ = server.Close() }, nil
}
