// Package controltest makes pipelines on real servers, for tests.
package controltest

import (
	"cmp"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

// New starts a server and creates the pipeline on it.
func New(t testing.TB, s spec.Spec) *control.Pipeline {
	t.Helper()
	return Create(t, natstest.Start(t).JetStream(), s)
}

// Create creates the pipeline, named "test" unless the spec has a name. Called
// again with another connection, it gives another process's handle on it.
func Create(t testing.TB, js jetstream.JetStream, s spec.Spec) *control.Pipeline {
	t.Helper()
	s.Name = cmp.Or(s.Name, "test")
	p, err := Registry(t, js).Create(t.Context(), control.Draft{Spec: s})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// Registry returns a registry that is closed when the test ends.
func Registry(t testing.TB, js jetstream.JetStream) *control.Registry {
	t.Helper()
	registry, err := control.NewRegistry(js)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(registry.Close)
	return registry
}
