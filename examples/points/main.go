// Points is a service with a NATS connection and an HTTP server of its own. It embeds a handler
// that keeps each customer's loyalty points, and answers from that state. Run any number of them.
//
//	go run . -server nats://127.0.0.1:4222 -hold 10s
//	nats pub millrace.points.in '{"id":"o1","customer":"ann","points":30}'
//	curl localhost:8080/accounts/ann
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/keyed"
)

const spec = `
name: points
key: customer
handler: accounts
key-groups: 8
`

func main() {
	server := flag.String("server", nats.DefaultURL, "NATS URLs")
	address := flag.String("http", "127.0.0.1:8080", "where to listen")
	hold := flag.Duration("hold", 14*24*time.Hour, "how long an order's points are held")
	flag.Parse()
	if err := serve(*server, *address, *hold); err != nil {
		log.Fatal(err)
	}
}

func serve(server, address string, hold time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	conn, err := nats.Connect(server, nats.MaxReconnects(-1), nats.Timeout(10*time.Second))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	// An operator may have changed the pipeline since it was made.
	if err := millrace.Create(ctx, js, spec); err != nil && !errors.Is(err, millrace.ErrExists) {
		return err
	}

	// Before the first Get, which learns the state's version from it.
	handler := keyed.Define("accounts", accounts{hold})

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.HandleFunc("GET /accounts/{customer}", func(w http.ResponseWriter, r *http.Request) {
		switch account, ok, err := millrace.Get[Account](r.Context(), js, "points", r.PathValue("customer")); {
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		case !ok:
			http.NotFound(w, r)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(account) // fails only if the client has gone
		}
	})
	web := &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	log.Print("serving on ", address)
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		if err := web.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	tasks.Go(func() error {
		defer web.Close()
		return millrace.Serve(ctx, js, millrace.Config{
			Roles:     []millrace.Role{millrace.KeyedWorker},
			Pipelines: []string{"points"},
			Handlers:  []keyed.Definition{handler},
			Metrics:   prometheus.DefaultRegisterer,
		})
	})
	return tasks.Wait()
}
