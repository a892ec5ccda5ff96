package service_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/app/service"
)

func TestRoutes(t *testing.T) {
	away := errors.New("the store is away")
	for _, c := range []struct {
		method, path string
		trouble      error
		profiles     bool
		status       int
		body         string
	}{
		{"GET", "/healthz", away, false, http.StatusOK, "ok"},
		{"GET", "/readyz", nil, false, http.StatusOK, "ready"},
		{"GET", "/readyz", away, false, http.StatusServiceUnavailable, "the store is away"},
		{"GET", "/metrics", away, false, http.StatusOK, "go_goroutines"},
		{"POST", "/readyz", nil, false, http.StatusMethodNotAllowed, ""},
		{"GET", "/debug/pprof/heap", nil, false, http.StatusNotFound, ""},
		{"GET", "/debug/pprof/goroutine?debug=1", nil, true, http.StatusOK, "TestRoutes"},
		{"GET", "/debug/pprof/cmdline", nil, true, http.StatusNotFound, ""}, // it could hold a password
	} {
		reply := httptest.NewRecorder()
		service.Routes(func() error { return c.trouble }, service.NewMetrics(), c.profiles).ServeHTTP(reply, httptest.NewRequest(c.method, c.path, nil))
		if reply.Code != c.status || !strings.Contains(reply.Body.String(), c.body) {
			t.Errorf("%+v: got %d %.200q", c, reply.Code, reply.Body)
		}
	}
}

func TestAnAddressIsLoopbackUnlessItNamesAHost(t *testing.T) {
	for address, want := range map[string]string{
		"8080": "127.0.0.1:8080", ":8080": "127.0.0.1:8080", ":http": "127.0.0.1:http",
		"0.0.0.0:8080": "0.0.0.0:8080", "[::]:8080": "[::]:8080", "localhost:1": "localhost:1",
	} {
		if got := service.Loopback(address); got != want {
			t.Errorf("%s becomes %s, want %s", address, got, want)
		}
	}
}
