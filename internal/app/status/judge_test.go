package status

import (
	"errors"
	"fmt"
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
		{"several stuck groups", func(s *scene) {
			s.keyed.progress.Workers[0].Retrying = "key group 2 is retrying\nkey group 3 is retrying"
		}, Blocked, []ProblemKind{Retrying, Retrying}, "on worker w2, key group 3"},
		{"only dead letters", func(s *scene) { s.files.progress.Records = 0 }, Rejecting, []ProblemKind{AllRejected}, "invalid JSON"},
		{"only dead letters of late", func(s *scene) { s.files.progress.Rejected = 20 }, Rejecting, []ProblemKind{AllRejected}, "the last 20 records"},
		{"a few dead letters of late", func(s *scene) { s.files.progress.Rejected = 2 }, KeepingUp, nil, "invalid JSON"},
		{"a worker for each group", func(s *scene) {
			s.wait(s.keyed, time.Minute)
			s.keyed.progress.Load, s.state.Spec.KeyGroups = []int64{5, 5}, 2
			s.keyed.progress.Workers = []control.Worker{{ID: "a", Groups: []int{0}}, {ID: "b", Groups: []int{1}}}
		}, Behind, []ProblemKind{Lagging}, "more workers would stand idle"},
		{"an interrupted run", func(s *scene) {
			s.state.Spec.Batch, s.processes = true, nil
		}, Blocked, []ProblemKind{NoProcess, NoProcess}, "repeat the `millrace run`"},
		{"older builds only", func(s *scene) {
			s.state.Spec.Require(spec.Barriers)
			s.processes[1].Supports = spec.Supported()
		}, Blocked, []ProblemKind{OldBuild, OldBuild}, "writer a (version 1) lacks barriers"},
		{"a slow store", func(s *scene) {
			s.wait(s.files, time.Minute)
			s.processes[0].Stores = []control.StoreWait{{Pipeline: "orders", Role: control.Writer, Share: 0.9}}
		}, Behind, []ProblemKind{SlowStore}, "90% of its time waiting for s3://lake/orders"},
		{"another pipeline's store", func(s *scene) {
			s.wait(s.files, time.Minute)
			s.processes[0].Stores = []control.StoreWait{{Pipeline: "other", Share: 1, SilentSince: s.now}}
		}, Behind, []ProblemKind{Lagging}, "start more writers"},
		{"a hung store", func(s *scene) {
			s.processes[0].Stores = []control.StoreWait{
				{Pipeline: "orders", Role: control.Writer, Target: "s3://lake/orders", Share: 1, SilentSince: s.now.Add(-time.Minute)},
			}
		}, Blocked, []ProblemKind{HungStore}, "for 1m00s, the store of s3://lake/orders has answered no request of writer a"},
		{"paused, with a backlog and no service", func(s *scene) {
			s.wait(s.keyed, time.Hour)
			s.state.Barrier, s.processes = &control.Barrier{Through: 90, Pause: true, Placed: true, Reached: true}, nil
		}, Paused, nil, "after sequence 90, and later messages wait in the source\n  remedy: `millrace resume orders`"},
		{"pausing, with no service", func(s *scene) {
			s.state.Barrier, s.processes = &control.Barrier{Through: 90, Pause: true}, s.processes[:1]
		}, Blocked, []ProblemKind{NoProcess}, "to stop at sequence 90 or soon after, for a pause"},
		{"being revised", func(s *scene) {
			next := s.state.Spec
			next.Window = time.Hour
			s.state.Barrier = &control.Barrier{Through: 90, Placed: true, Next: &next, Revision: 2}
		}, KeepingUp, nil, "revision 2 from sequence 91: window (pending)"},
		{"a backfill", func(s *scene) { s.state.Source.Stop = new(uint64(500)) }, KeepingUp, nil, "ends by itself after sequence 500"},
		{"a replay under way", func(s *scene) {
			s.state.Replays.Files.Settled, s.files.progress.Settled = 9, 4
		}, KeepingUp, nil, "5 dead letters replayed or discarded, which the stage has yet to take\n    dead letters  12, of which 3 pending"},
		{"only dead letters, all discarded", func(s *scene) {
			s.files.progress.Records, s.state.Replays.Files.Settled = 0, 12
		}, KeepingUp, nil, "0 pending"},
		{"only filtered records", func(s *scene) { s.keyed.progress.Records, s.keyed.progress.Filtered = 0, 40 }, KeepingUp, nil, "filtered      40"},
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
    dead letters  12, of which 12 pending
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

func TestUnfilledColumnsAreShown(t *testing.T) {
	s := newScene()
	s.state.Spec.Columns, s.state.Filled = "id:int,Country", []string{"_extra", "id"}
	if text := s.text(t); !strings.Contains(text, "no record has had a value for Country;") {
		t.Error(text)
	}
}

func TestATableIsShown(t *testing.T) {
	s := newScene()
	s.files.progress.Table = &control.TableProgress{Snapshot: 1<<62 + 1, Time: s.now.Add(-3 * time.Second), Files: 2, Records: 7}
	s.files.progress.Upkeep = "the catalog answered 403"
	for _, want := range []string{"7 records in 2 files; snapshot 4611686018427387905 (3", "the catalog answered 403"} {
		if text := s.text(t); !strings.Contains(text, want) {
			t.Error(text)
		}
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

func TestEveryCauseIsListed(t *testing.T) {
	s := newScene()
	for i := range 9 {
		s.files.progress.Causes[fmt.Sprint("cause ", i)] = 1
	}
	if text := s.text(t); strings.Count(text, " cause ") != 9 {
		t.Errorf("the text is\n%s", text)
	}
}

func TestTheWorstComesFirstUnderASummary(t *testing.T) {
	report := Report{Pipelines: []Pipeline{{Name: "a", Health: Done}, {Name: "b", Health: KeepingUp}, {Name: "c", Health: Halted}, {Name: "d", Health: KeepingUp}}}
	report.summarize()
	var out strings.Builder
	const want = "4 pipelines: 1 HALTED, 2 keeping up, 1 done\n\nc: HALTED\n\nb: keeping up\n\nd: keeping up\n\na: done\n"
	if err := report.WriteText(&out); err != nil || !strings.HasPrefix(out.String(), want) || report.Pipelines[0].Name != "a" {
		t.Errorf("the text is\n%s%v", &out, err)
	}
}

func TestRemedyOfAHalt(t *testing.T) {
	for reason, want := range map[string]string{
		"a stray key": "mend the cause, then run `millrace update p`",
		`"a; b" exists already; Millrace replaces nothing that it did not write: move that away, then run millrace update`: "Millrace replaces nothing that it did not write: move that away, then run `millrace update p`",
		"it is missing; put it back, then run millrace update (no rule may cover it)":                                      "put it back, then run `millrace update p` (no rule may cover it)",
		"it is newer; upgrade Millrace":                                                                               "upgrade Millrace, then run `millrace update p`",
		"the name is too long; create the pipeline again with a shorter --to":                                         "create the pipeline again with a shorter --to",
		"key k strays; if not, mend it and set the strays aside with `millrace update p --on-misaligned dead-letter`": "mend the publisher, and set the strays aside with `millrace update p --on-misaligned dead-letter`",
	} {
		if got := haltRemedy("p", reason); got != want {
			t.Errorf("the remedy of %q is %q, want %q", reason, got, want)
		}
	}
}

func TestRangesAreBounded(t *testing.T) {
	if got, want := ranges([]int{0, 1, 2, 4, 6, 8, 10, 12, 14, 16, 17, 20, 21, 30}), "0-2, 4, 6, 8, 10, 12, 14, 16-17 and 3 more"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
