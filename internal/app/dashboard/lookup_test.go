package dashboard

import (
	"net/http"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func TestKeysAreLookedUpOnlyWhenAllowed(t *testing.T) {
	t.Parallel()
	js := natstest.Start(t).JetStream()
	if _, err := js.Conn().Subscribe("millrace.p.get", func(m *nats.Msg) { _ = m.Respond([]byte(`{"state":"` + string(m.Data) + `"}`)) }); err != nil {
		t.Fatal(err)
	}
	d := New(nil, nil)
	d.registry = controltest.Registry(t, js)
	want := func(query string, code int, body string) {
		t.Helper()
		got := request(d.Handler(http.NewServeMux(), "127.0.0.1:80"), http.MethodGet, "http://localhost/state.json?"+query)
		if got.Code != code || body != "" && got.Body.String() != body {
			t.Errorf("%s gives %d, %s", query, got.Code, got.Body)
		}
	}
	want("pipeline=p&key=ann", http.StatusNotFound, "")
	d.AllowLookUps()
	want("pipeline=p&key=a+b", http.StatusOK, `"a b"`)
	want("pipeline=p.in&key=ann", http.StatusBadRequest, "")
}
