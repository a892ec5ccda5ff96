package control_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

// plain uses nothing that needs a requirement.
func plain() spec.Spec { return spec.Spec{Name: "p", Files: spec.Files{To: "/target"}} }

func storedState(t *testing.T, js jetstream.JetStream) string {
	t.Helper()
	m, err := streams.Bind(js, layout.Registry).Last(t.Context(), layout.SpecSubject("p"))
	check(t, err)
	return string(m.Data)
}

// rewriteState stores the state as a later build might.
func rewriteState(t *testing.T, js jetstream.JetStream, oldAndNew ...string) {
	t.Helper()
	_, err := js.Publish(t.Context(), layout.SpecSubject("p"), []byte(strings.NewReplacer(oldAndNew...).Replace(storedState(t, js))))
	check(t, err)
}

func TestAStateHasVersion1UntilItRequiresSomething(t *testing.T) {
	t.Parallel()
	js := natstest.Start(t).JetStream()
	p := controltest.Create(t, js, plain())
	if stored := storedState(t, js); !strings.HasPrefix(stored, `{"v":1,`) || !strings.Contains(stored, `"spec":{"name":"p","to":"/target",`) {
		t.Fatalf("stored %s", stored)
	}
	check(t, p.Require(t.Context(), spec.Barriers))
	if stored := storedState(t, js); !strings.HasPrefix(stored, `{"v":2,`) || !strings.Contains(stored, `"requires":["barriers"]`) {
		t.Fatalf("stored %s", stored)
	}
	if again := controltest.Create(t, js, plain()); again.ID != p.ID {
		t.Fatal("the same spec made another pipeline")
	}
}

func TestAnUnmetRequirementLeavesThePipelineAlone(t *testing.T) {
	t.Parallel()
	js := natstest.Start(t).JetStream()
	p := controltest.Create(t, js, plain())
	rewriteState(t, js, `"v":1`, `"v":2`, `"to":"/target"`, `"to":["a","b"],"requires":["two-targets"]`)
	want := storedState(t, js)
	_, got := p.Registry().Get(t.Context(), "p")
	for _, err := range []error{got, p.Halt(t.Context(), "writer", &control.Halt{Reason: "confused"}), p.End(t.Context(), 0), p.Delete(t.Context())} {
		if _, ok := errors.AsType[*control.UnmetError](err); !ok || !strings.Contains(err.Error(), "two-targets") {
			t.Errorf("got %v", err)
		}
	}
	list, err := p.Registry().List(t.Context())
	if check(t, err); len(list) != 1 || list[0].State().Halt != nil || list[0].State().Unmet() == nil || storedState(t, js) != want {
		t.Fatalf("listed %+v, stored %s", list, storedState(t, js))
	}
}

func TestUnknownFieldsOutliveAnUpdate(t *testing.T) {
	t.Parallel()
	js := natstest.Start(t).JetStream()
	p := controltest.Create(t, js, plain())
	unknown := []string{`"later":{"n":12345678901234567890}`, `"colour":"red"`, `"hint":[1]`}
	rewriteState(t, js, `"v":1`, `"v":1,`+unknown[0], `"name":"p"`, `"name":"p",`+unknown[1], `"first":1`, `"first":1,`+unknown[2])
	_, err := p.Update(t.Context(), func(s *spec.Spec) error { s.BundleSize = 1024; return nil })
	check(t, err)
	for _, field := range append(unknown, `"bundle-size":1024`) {
		if stored := storedState(t, js); !strings.Contains(stored, field) {
			t.Errorf("%s lacks %s", stored, field)
		}
	}
}
