package status

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// scene is a pipeline of both stages that keeps up, until a test spoils it.
type scene struct {
	facts
	files, keyed *stageFacts
	processes    []control.Process
	now          time.Time
}

func newScene() *scene {
	now := time.Date(2026, 12, 25, 10, 0, 0, 0, time.UTC)
	s := &scene{now: now, processes: []control.Process{
		{ID: "a", Version: "1", Started: now.Add(-time.Hour), Roles: []string{control.Writer, control.Finalizer}},
		{ID: "b", Version: "1", Started: now.Add(-time.Minute), Roles: []string{control.KeyedWorker}},
	}}
	throughput := control.Throughput{Rate: 1500, Time: now, Gap: time.Second}
	s.facts = facts{
		source: "millrace.orders.in", last: 100,
		state: control.State{ID: "id", Phase: control.Open, Spec: spec.Spec{
			Name:      "orders",
			Files:     spec.Files{To: "s3://lake/orders", BundleInterval: 10 * time.Second},
			EventTime: spec.EventTime{Window: time.Minute},
			Keyed:     spec.Keyed{Key: "k", Aggregate: "count", KeyGroups: 4},
		}},
		stages: []stageFacts{
			{name: control.Files, read: true, progress: control.Progress{
				Through: 90, Records: 9000, Throughput: throughput, Commits: 1, Files: 2, Bytes: 2048, Watermark: now.Add(-30 * time.Second),
				Waiting: "bundle 7", DeadLetters: 12, Causes: map[string]int64{"no time": 2, "invalid JSON": 10},
			}},
			{name: control.Keyed, read: true, progress: control.Progress{
				Through: 100, Records: 40, Throughput: throughput, Keys: 7, Load: []int64{5, 25, 5, 5},
				Workers: []control.Worker{{ID: "w2", Groups: []int{3, 2}}, {ID: "w1", Groups: []int{0, 1}}},
			}},
		},
	}
	s.files, s.keyed = &s.stages[0], &s.stages[1]
	s.wait(s.files, 25*time.Second)
	return s
}

func (s *scene) wait(stage *stageFacts, d time.Duration) {
	stage.oldestSeq, stage.oldestTime, stage.due = 91, s.now.Add(-d), s.now.Add(-d)
}

func (s *scene) text(t *testing.T) string {
	report := Report{Time: s.now, Pipelines: []Pipeline{judge(s.facts, s.processes, s.now)}}
	var out strings.Builder
	if err := report.WriteText(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestVerdicts(t *testing.T) {
	for _, test := range []struct {
		name     string
		spoil    func(*scene)
		health   Health
		problems []ProblemKind
		says     string
	}{
		{"within two intervals", func(*scene) {}, KeepingUp, nil, "10 messages, the oldest 25s"},
		{"slow writers", func(s *scene) { s.wait(s.files, time.Minute) }, Behind, []ProblemKind{Lagging}, "start more writers"},
		{"a hot key", func(s *scene) { s.wait(s.keyed, time.Minute) }, Behind, []ProblemKind{Lagging}, "hot key in group 1"},
		{"standing still", func(s *scene) {
			s.wait(s.keyed, time.Minute)
			s.keyed.progress.Throughput.Time = s.now.Add(-time.Minute)
		}, Behind, []ProblemKind{Lagging}, "no record was finished lately"},
		{"filling a bundle", func(s *scene) { s.wait(s.files, time.Hour); s.files.filling = true }, KeepingUp, nil, "millrace end orders"},
		{"a bundle just cut", func(s *scene) { s.wait(s.files, time.Hour); s.files.due = s.now }, KeepingUp, nil, "1h00m"},
		{"a server whose clock is ahead", func(s *scene) { s.wait(s.files, -time.Hour) }, KeepingUp, nil, "the oldest 0.0s"},
		{"no finalizer", func(s *scene) { s.processes[0].Roles = []string{control.Writer} }, Blocked, []ProblemKind{NoProcess}, "millrace finalizer"},
		{"external writers", func(s *scene) {
			s.state.Spec.External, s.processes[0].Roles = true, []string{control.Finalizer}
		}, KeepingUp, nil, "bundle 7"},
		{"a worker for others only", func(s *scene) { s.processes[1].Pipelines = []string{"other"} }, Blocked, []ProblemKind{NoProcess}, "nobody: 0-3"},
		{"a handler that none has", func(s *scene) { s.state.Spec.Handler = "fraud" }, Blocked, []ProblemKind{NoHandler}, `handler "fraud"`},
		{"a handler that one has", func(s *scene) {
			s.state.Spec.Handler, s.processes[1].Handlers = "fraud", []string{"fraud"}
		}, KeepingUp, nil, "w1: 0-1"},
		{"an outage", func(s *scene) {
			s.processes[0].Troubles = []control.Trouble{
				{Pipeline: "orders", Role: control.Writer, Error: "refused", Since: s.now.Add(-90 * time.Second)},
				{Pipeline: "other", Role: control.Writer, Error: "denied"},
			}
		}, Blocked, []ProblemKind{Outage}, "for 1m30s, writer a is retrying: refused"},
		{"a retry", func(s *scene) { s.keyed.progress.Workers[0].Retrying = "busy" }, Blocked, []ProblemKind{Retrying}, "busy"},
		{"unowned groups", func(s *scene) { s.keyed.progress.Workers[0].Groups = []int{2, 99} }, Blocked, []ProblemKind{Unowned}, "key groups 3"},
		{"unreadable", func(s *scene) { s.err, s.files.read = errors.New("no leader"), false }, Unknown, nil, "cannot be read: no leader"},
		{"halted", func(s *scene) {
			s.state.Halt, s.processes = &control.Halt{Reason: "a stray key", Time: s.now}, nil
		}, Halted, nil, "millrace update orders"},
		{"done, with no service", func(s *scene) {
			s.files.progress.Done, s.keyed.progress.Done, s.processes = true, true, nil
		}, Done, nil, "orders: done"},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newScene()
			test.spoil(s)
			p := judge(s.facts, s.processes, s.now)
			var kinds []ProblemKind
			for _, problem := range slices.Concat(p.Stages[0].Problems, p.Stages[1].Problems) {
				kinds = append(kinds, problem.Kind)
			}
			if text := s.text(t); p.Health != test.health || !slices.Equal(kinds, test.problems) || !strings.Contains(text, test.says) {
				t.Errorf("got %s with %v, want %s with %v and %q in:\n%s", p.Health, kinds, test.health, test.problems, test.says, text)
			}
		})
	}
}

func TestText(t *testing.T) {
	const want = `orders: keeping up
  source: millrace.orders.in, open, last sequence 100
  files: keeping up
    lag           10 messages, the oldest 25s
    records       9,000, at 1,500 records/s
    waiting       bundle 7
    committed     2 files (2.0 KiB) in 1 commit, to s3://lake/orders
    watermark     2026-12-25T09:59:30Z (30s ago)
    dead letters  12
                  10  invalid JSON
                   2  no time
  keyed: keeping up
    lag           none
    records       40, at 1,500 records/s
    state         7 keys in 4 key groups
    skew          group 1 has 2.5 times the mean load, the busiest worker 1.5 times
    owners        w1: 0-1 (30 records)
                  w2: 2-3 (10 records)

No service is running.
`
	if diff := cmp.Diff(want, newScene().text(t)); diff != "" {
		t.Error(diff)
	}
}

func TestUsersTextCannotDriveTheTerminal(t *testing.T) {
	const hostile, shown = "é \x1b[2J\r\n\u202e\u009b\xff", `é \x1b[2J\r\n\u202e\u009b\xff`
	s := newScene()
	s.state.Spec.To, s.files.progress.Waiting, s.keyed.progress.Workers[0].Retrying = hostile, hostile, hostile
	s.files.progress.Causes = map[string]int64{hostile: 1}
	if text := s.text(t); strings.Count(text, shown) != 4 || strings.ContainsAny(text, "\x1b\r\u202e\u009b") {
		t.Errorf("the text is %q", text)
	}
}

func TestRangesAreBounded(t *testing.T) {
	if got, want := ranges([]int{0, 1, 2, 4, 6, 8, 10, 12, 14, 16, 17, 20, 21, 30}), "0-2, 4, 6, 8, 10, 12, 14, 16-17 and 3 more"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
