package millrace_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/keyed"
)

func TestServeRunsInsideAProgramAndLeavesNothing(t *testing.T) {
	type visits struct{ N int }
	js := natstest.Start(t).JetStream()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const spec = "name: visits\nkey: user\nhandler: count\nkey-groups: 4\n"
	must(millrace.Create(t.Context(), js, spec))
	must(millrace.Create(t.Context(), js, spec))
	if err := millrace.Create(t.Context(), js, spec+"key-type: int64"); !errors.Is(err, millrace.ErrExists) {
		t.Errorf("other settings give %v", err)
	}
	if _, _, err := millrace.Get[visits](t.Context(), js, "visits", "ann"); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("with no worker, Get gives %v", err)
	}
	var log bytes.Buffer
	metrics := prometheus.NewRegistry()
	config := millrace.Config{
		Roles: []millrace.Role{millrace.KeyedWorker, millrace.Writer, millrace.Finalizer}, Metrics: metrics, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		Handlers: []keyed.Definition{keyed.Define("count", keyed.Func(func(_ *keyed.Context, v *visits, _ event.Event) error { v.N++; return nil }))},
	}
	before := goleak.IgnoreCurrent()
	for round := 1; round <= 2; round++ {
		ctx, stop := context.WithCancel(t.Context())
		served := make(chan error, 1)
		go func() { served <- millrace.Serve(ctx, js, config) }()
		_, err := js.Publish(ctx, "millrace.visits.in", []byte(`{"user":"ann"}`))
		must(err)
		natstest.Eventually(t, "the visit", func() bool {
			v, ok, _ := millrace.Get[visits](ctx, js, "visits", "ann")
			return ok && v.N == round
		})
		if _, ok, err := millrace.Get[visits](ctx, js, "visits", "bob"); ok || err != nil {
			t.Errorf("a key without state gives %v, %v", ok, err)
		}
		if millrace.Serve(ctx, js, config) == nil {
			t.Error("one registry took the same metrics twice")
		}
		stop()
		must(<-served)
	}
	goleak.VerifyNone(t, before, goleak.IgnoreAnyFunction("github.com/nats-io/nats-server/v2/server.(*Server).startGoRoutine.func1"))
	if families, err := metrics.Gather(); err != nil || len(families) > 0 {
		t.Errorf("%d metrics are left (%v)", len(families), err)
	}
	if !strings.Contains(log.String(), `level=INFO msg="assigned key groups"`) {
		t.Errorf("the log is:\n%s", &log)
	}
	if millrace.Serve(t.Context(), js, millrace.Config{}) == nil {
		t.Error("Serve runs with no role")
	}
}

func TestGetReadsOnlyItsOwnVersionOfAState(t *testing.T) {
	type cart struct{ Cents int }
	js := natstest.Start(t).JetStream()
	keyed.Define("carts", keyed.Func(func(*keyed.Context, *cart, event.Event) error { return nil }),
		keyed.Migrate(1, func(_ int, state json.RawMessage) (json.RawMessage, error) {
			return bytes.Replace(state, []byte("Total"), []byte("Cents"), 1), nil
		}))
	// Workers of other builds.
	replies := map[string]string{"older": `{"state":{"Total":5}}`, "same": `{"state":{"Cents":5},"version":1}`, "newer": `{"state":{"Mills":50},"version":2}`}
	if _, err := js.Conn().Subscribe("millrace.carts.get", func(m *nats.Msg) { _ = m.Respond([]byte(replies[string(m.Data)])) }); err != nil {
		t.Fatal(err)
	}
	for key := range replies {
		c, ok, err := millrace.Get[cart](t.Context(), js, "carts", key)
		if refused := err != nil && strings.Contains(err.Error(), "version 2"); refused != (key == "newer") || !refused && (!ok || c.Cents != 5) {
			t.Errorf("the %s build's answer gives %+v, %t, %v", key, c, ok, err)
		}
	}
}
