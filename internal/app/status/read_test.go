package status_test

import (
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func publish(t *testing.T, js jetstream.JetStream, subjects ...string) {
	t.Helper()
	for _, subject := range subjects {
		_, err := js.Publish(t.Context(), subject, []byte(`{"k":1}`))
		check(t, err)
	}
}

func read(t *testing.T, js jetstream.JetStream) *status.Report {
	t.Helper()
	report, err := status.Read(t.Context(), controltest.Registry(t, js))
	check(t, err)
	return report
}

// scrape returns each value under its name and its labels' values.
func scrape(t *testing.T, js jetstream.JetStream) map[string]float64 {
	t.Helper()
	metrics := prometheus.NewPedanticRegistry()
	metrics.MustRegister(status.NewCollector(controltest.Registry(t, js)))
	families, err := metrics.Gather()
	check(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			values[name] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	return values
}

func TestNothingYet(t *testing.T) {
	js := natstest.Start(t).JetStream()
	data, err := json.Marshal(read(t, js))
	if err != nil || !strings.HasSuffix(string(data), `"pipelines":[],"processes":[]}`) {
		t.Errorf("got %s, %v", data, err)
	}
	if _, err := status.Read(t.Context(), controltest.Registry(t, js), "absent"); !errors.Is(err, control.ErrNotFound) {
		t.Errorf("an absent pipeline gives %v", err)
	}
}

func TestLagAndRateOfEachStage(t *testing.T) {
	js := natstest.Start(t).JetStream()
	p := controltest.Create(t, js, spec.Spec{Files: spec.Files{To: t.TempDir()}, Keyed: spec.Keyed{Key: "k", Aggregate: "count"}})
	in := p.In().Subject()
	publish(t, js, in, in, in, in, in)
	check(t, p.Report(t.Context(), control.Keyed, control.Progress{Through: 3, Records: 2, DeadLetters: 1}))

	got := read(t, js).Pipeline("test")
	files, keyed := got.Stages[0], got.Stages[1]
	if files.Lag != 5 || keyed.Lag != 2 || files.LagSeconds <= keyed.LagSeconds || files.Rate != 0 || got.Health != status.Blocked {
		t.Errorf("got %+v", got)
	}
	if !strings.Contains(files.Waiting, "a full bundle") {
		t.Errorf("the files stage waits for %q", files.Waiting)
	}
	if progress, err := p.Progress(t.Context(), control.Keyed); err != nil || progress.Throughput.At(progress.Time) <= 0 {
		t.Errorf("one report gives the throughput %+v, %v", progress.Throughput, err)
	}
	if data, err := json.Marshal(got); err != nil || strings.Contains(string(data), "null") {
		t.Errorf("a list is null in %s, %v", data, err)
	}
	values := scrape(t, js)
	for name, want := range map[string]float64{
		"millrace_status_up": 1, "millrace_pipeline_halted test": 0, "millrace_stage_lag_messages test files": 5,
		"millrace_stage_lag_messages test keyed": 2, "millrace_stage_dead_letters_total test keyed": 1, "millrace_stage_blocked test files": 1,
	} {
		if got, ok := values[name]; !ok || got != want {
			t.Errorf("%s is %v (present: %v), want %v", name, got, ok, want)
		}
	}
}

func TestRejectingLastsFromARunOfDeadLettersToTheNextRecord(t *testing.T) {
	js := natstest.Start(t).JetStream()
	p := controltest.Create(t, js, spec.Spec{Keyed: spec.Keyed{Key: "k", Aggregate: "count"}})
	for _, step := range []struct {
		progress control.Progress
		want     float64
	}{
		{control.Progress{DeadLetters: 1}, 1},
		{control.Progress{Records: 1000, DeadLetters: 50}, 0},
		{control.Progress{Records: 1000, DeadLetters: 65}, 0},
		{control.Progress{Records: 1000, DeadLetters: 65, Dropped: 5}, 1},
		{control.Progress{Records: 1001, DeadLetters: 66, Dropped: 5}, 0},
	} {
		check(t, p.Report(t.Context(), control.Keyed, step.progress))
		if got := scrape(t, js)["millrace_stage_rejecting test keyed"]; got != step.want {
			t.Errorf("after %+v, rejecting is %v", step.progress, got)
		}
	}
}

func TestOtherSubjectsAreNoLag(t *testing.T) {
	js := natstest.Start(t).JetStream()
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "APP", Subjects: []string{"app.>"}})
	check(t, err)
	p := controltest.Create(t, js, spec.Spec{Source: spec.Source{Stream: "APP", Subjects: []string{"app.mine"}}, Keyed: spec.Keyed{Key: "k", Aggregate: "count"}})
	publish(t, js, "app.mine", "app.other", "app.other")
	check(t, p.Report(t.Context(), control.Keyed, control.Progress{Through: 1, Records: 1}))
	if lag := read(t, js).Pipelines[0].Stages[0].Lag; lag != 0 {
		t.Errorf("the lag is %d, want 0", lag)
	}
	publish(t, js, "app.mine")
	if lag := read(t, js).Pipelines[0].Stages[0].Lag; lag != 1 {
		t.Errorf("the lag is %d, want 1", lag)
	}
}

func TestBrokenPipelinesHideNoOther(t *testing.T) {
	js := natstest.Start(t).JetStream()
	create := func(name string) *control.Pipeline {
		return controltest.Create(t, js, spec.Spec{Name: name, Keyed: spec.Keyed{Key: "k", Aggregate: "count"}})
	}
	check(t, js.DeleteStream(t.Context(), create("lost").In().Name()))
	check(t, create("stopped").Halt(t.Context(), control.KeyedWorker, &control.Halt{Reason: "a stray key"}))
	check(t, create("whole").Report(t.Context(), control.Keyed, control.Progress{Done: true}))
	_, err := js.Publish(t.Context(), "millrace.future.spec", []byte(`{"v":99}`))
	check(t, err)

	report := read(t, js)
	for name, want := range map[string]status.Health{"lost": status.Unknown, "stopped": status.Halted, "future": status.Halted, "whole": status.Done} {
		if p := report.Pipeline(name); p == nil || p.Health != want {
			t.Errorf("%s is %+v, want %s", name, p, want)
		}
	}
	values := scrape(t, js)
	if _, guessed := values["millrace_stage_lag_messages lost keyed"]; guessed || values["millrace_pipeline_halted stopped"] != 1 ||
		values["millrace_pipeline_readable lost"] != 0 || values["millrace_pipeline_readable whole"] != 1 {
		t.Errorf("the metrics are %v", values)
	}
}

func TestAlertsNameMetricsThatExist(t *testing.T) {
	js := natstest.Start(t).JetStream()
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "APP", MaxMsgs: 10})
	check(t, err)
	controltest.Create(t, js, spec.Spec{Source: spec.Source{Stream: "APP"}, Keyed: spec.Keyed{Key: "k", Aggregate: "count"}})
	values := scrape(t, js)
	data, err := os.ReadFile("../../../compose/alerts.yml")
	check(t, err)
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	check(t, yaml.Unmarshal(data, &file))
	if len(file.Groups) != 1 || len(file.Groups[0].Rules) < 3 {
		t.Fatalf("the rules are %+v", file)
	}
	for _, rule := range file.Groups[0].Rules {
		labels := ""
		if strings.Contains(rule.Expr, "by (pipeline)") {
			labels = " test"
		} else if strings.Contains(rule.Expr, "by (pipeline, stage)") {
			labels = " test keyed"
		}
		names := regexp.MustCompile(`millrace_\w+`).FindAllString(rule.Expr, -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", rule.Alert)
		}
		for _, name := range names {
			if _, ok := values[name+labels]; !ok {
				t.Errorf("%s needs %s with the labels that it groups by, and there is none", rule.Alert, name)
			}
		}
	}
}
