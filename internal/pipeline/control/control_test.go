package control_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func both() spec.Spec {
	return spec.Spec{Name: "p", Files: spec.Files{To: "/target"}, Keyed: spec.Keyed{Key: "k", Handler: "h"}}
}

func publish(t *testing.T, c layout.Channel, subject string, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		_, err := c.Publish(t.Context(), streams.Message{Subject: subject, Data: []byte(body)})
		check(t, err)
	}
}

func readSource(t *testing.T, p *control.Pipeline, from uint64) (bodies []string, err error) {
	reader := p.Source.Read(t.Context(), from, 0)
	defer reader.Close()
	for {
		batch, err := reader.Next(t.Context())
		if errors.Is(err, io.EOF) {
			return bodies, nil
		} else if err != nil {
			return bodies, err
		}
		for _, m := range batch.Messages {
			bodies = append(bodies, string(m.Data))
		}
	}
}

func TestCreateIsRepeatableAndUpdateOnlyTunes(t *testing.T) {
	js := natstest.Start(t).JetStream()
	p := controltest.Create(t, js, both())
	if again := controltest.Create(t, js, both()); again.ID != p.ID {
		t.Fatal("the same spec made another pipeline")
	}
	other := both()
	other.KeyGroups = 64
	_, err := controltest.Registry(t, js).Create(t.Context(), control.Draft{Spec: other})
	if err == nil || !strings.Contains(err.Error(), `--key-groups is "128", not "64"`) {
		t.Fatalf("other settings gave %v", err)
	}
	if _, err := p.Update(t.Context(), func(s *spec.Spec) error { s.Partitioner = "kafka"; return nil }); err == nil {
		t.Fatal("the partitioner changed")
	}

	check(t, p.Halt(t.Context(), "writer", &control.Halt{Reason: "first"}))
	check(t, p.Halt(t.Context(), "writer", &control.Halt{Reason: "second"}))
	if halt := controltest.Create(t, js, both()).State().Halt; halt == nil || halt.Reason != "first" {
		t.Fatalf("the halt is %v", halt)
	}
	updated, err := p.Update(t.Context(), func(s *spec.Spec) error { s.OnMisaligned = "drop"; return nil })
	check(t, err)
	check(t, p.Halt(t.Context(), "writer", &control.Halt{Reason: "from a process that slept"}))
	if state := updated.State(); state.Halt != nil || state.Spec.OnMisaligned != "drop" {
		t.Fatalf("after the update: %+v", state)
	}
}

func TestAFailedCreateLeavesNothing(t *testing.T) {
	js := natstest.Start(t).JetStream()
	registry, refused := controltest.Registry(t, js), errors.New("refused")
	_, err := registry.Create(t.Context(), control.Draft{Spec: both(), Prepare: func(*control.Pipeline) error { return refused }})
	if _, missing := registry.Get(t.Context(), "p"); !errors.Is(err, refused) || !errors.Is(missing, control.ErrNotFound) {
		t.Fatalf("create gave %v, and get %v", err, missing)
	}
	for _, name := range natstest.StreamNames(t, js) {
		if strings.HasPrefix(name, "MILLRACE_p_") {
			t.Errorf("stream %s is left", name)
		}
	}
}

func TestADeletedPipelineCannotTouchItsNamesake(t *testing.T) {
	n := natstest.Start(t)
	old := controltest.Create(t, n.JetStream(), both())
	check(t, controltest.Registry(t, n.JetStream()).Delete(t.Context(), "p"))
	namesake := controltest.Create(t, n.JetStream(), both())

	_, published := old.Results().Publish(t.Context(), streams.Message{Subject: old.Results().Subject("x")})
	if published == nil || old.Halt(t.Context(), "writer", &control.Halt{Reason: "stale"}) == nil || old.End(t.Context(), 0) == nil {
		t.Error("a write of the deleted pipeline succeeded")
	}
	check(t, old.Delete(t.Context()))
	state, err := namesake.Refresh(t.Context())
	if check(t, err); state.Phase != control.Open || state.Halt != nil || !old.State().Gone() {
		t.Fatalf("the namesake is %+v, and the old one %s", state, old.State().Phase)
	}
}

func TestEventsThatRaceWithEndAreRefusedOrRead(t *testing.T) {
	for replicas, n := range map[int]*natstest.NATS{1: natstest.Start(t), 3: natstest.Cluster(t)} {
		s := both()
		s.Replicas = replicas
		p := controltest.Create(t, n.JetStream(), s)
		var acked sync.Map
		var count atomic.Int64
		var publishers sync.WaitGroup
		for range 16 {
			js := n.JetStream()
			publishers.Go(func() {
				for {
					body := fmt.Sprint(count.Add(1))
					if _, err := js.Publish(t.Context(), "millrace.p.in", []byte(body), jetstream.WithRetryAttempts(0)); err != nil {
						return
					}
					acked.Store(body, true)
				}
			})
		}
		natstest.Eventually(t, "traffic", func() bool { return count.Load() > 200 })
		check(t, p.End(t.Context(), 0))
		publishers.Wait()
		read, err := readSource(t, p, 0)
		check(t, err)
		for body := range acked.Range {
			if !slices.Contains(read, body.(string)) {
				t.Errorf("%d replicas: event %s was acknowledged, and is beyond the end", replicas, body)
			}
		}
	}
}

func TestUnsafeSourcesAreRefused(t *testing.T) {
	js := natstest.Start(t).JetStream()
	registry := controltest.Registry(t, js)
	for i, c := range []struct {
		config   jetstream.StreamConfig
		subjects []string
		want     string
	}{
		{jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy}, nil, "would consume"},
		{jetstream.StreamConfig{Retention: jetstream.InterestPolicy}, nil, "would consume"},
		{jetstream.StreamConfig{MaxMsgsPerSubject: 5}, nil, "--allow-gaps"},
		{jetstream.StreamConfig{AllowMsgTTL: true}, nil, "--allow-gaps"},
		{jetstream.StreamConfig{AllowRollup: true}, nil, "--allow-gaps"},
		{jetstream.StreamConfig{Subjects: []string{"a.>"}}, []string{"b.c"}, "matches nothing"},
		{jetstream.StreamConfig{Subjects: []string{"b.>"}}, []string{"b.*", "b.c"}, "overlap"},
	} {
		c.config.Name = fmt.Sprint("S", i)
		_, err := js.CreateStream(t.Context(), c.config)
		check(t, err)
		_, err = registry.Create(t.Context(), control.Draft{Spec: spec.Spec{Name: "p", Files: spec.Files{To: "/target"}, Source: spec.Source{Stream: c.config.Name, Subjects: c.subjects}}})
		if _, ok := errors.AsType[*spec.Error](err); !ok || !strings.Contains(err.Error(), c.want) {
			t.Errorf("case %d gave %v, want %q", i, err, c.want)
		}
	}
}

func TestTheSourceIsTrimmedBehindTheSlowerStage(t *testing.T) {
	p := controltest.New(t, both())
	publish(t, p.In(), "millrace.p.in", "1")
	publish(t, p.In(), "millrace.p.in.custom", "2")
	large := bytes.Repeat([]byte("3"), 3<<20)
	pointer, err := p.Source.PutBlob(t.Context(), "file", 0, streams.Message{Subject: p.Inputs().Subject("file", "0"), Data: large})
	check(t, err)
	_, err = p.In().Publish(t.Context(), pointer)
	check(t, err)
	publish(t, p.In(), pointer.Subject, "")
	check(t, p.End(t.Context(), 0))

	check(t, p.Report(t.Context(), control.Files, control.Progress{Through: 5, Done: true}))
	check(t, p.Report(t.Context(), control.Keyed, control.Progress{Through: 2}))
	check(t, p.Report(t.Context(), control.Keyed, control.Progress{Through: 1})) // from a leader who slept
	if through, done, err := p.Reached(t.Context()); through != 2 || done || err != nil {
		t.Fatalf("reached %d, %v, %v", through, done, err)
	}
	if rest, err := readSource(t, p, 3); err != nil || !slices.Equal(rest, []string{string(large), ""}) {
		t.Fatalf("read %d messages, %v", len(rest), err)
	}
	if _, err := readSource(t, p, 1); !errors.As(err, new(*streams.GapError)) {
		t.Fatalf("the trimmed range gave %v", err)
	}

	check(t, p.Report(t.Context(), control.Keyed, control.Progress{Through: 5, Done: true}))
	left, err := p.In().Subjects(t.Context(), p.Inputs().Subject(">"))
	check(t, err)
	blobs, err := p.Meta().Info(t.Context())
	if check(t, err); left[pointer.Subject] != 1 || blobs.State.Msgs != 0 {
		t.Fatalf("left: %v, and %d pieces", left, blobs.State.Msgs)
	}
}

func TestExpiredOutputsHaltAReaderThatIsBehind(t *testing.T) {
	js := natstest.Start(t).JetStream()
	s := both()
	s.OutputRetention = time.Nanosecond
	up := controltest.Create(t, js, s)
	behind := controltest.Create(t, js, spec.Spec{Name: "behind", Source: spec.Source{From: "p"}, Files: spec.Files{To: "/a"}})
	publish(t, up.Out(), up.Out().Group(0), "1")
	publish(t, up.Out(), up.Out().Group(1), "2", "3")
	check(t, up.Expire(t.Context(), control.Keyed))
	later := controltest.Create(t, js, spec.Spec{Name: "later", Source: spec.Source{From: "p"}, Files: spec.Files{To: "/b"}})
	publish(t, up.Out(), up.Out().Group(0), "4")

	check(t, later.End(t.Context(), 0))
	if got, err := readSource(t, later, 0); err != nil || !slices.Equal(got, []string{"4"}) {
		t.Errorf("the later pipeline read %q, %v", got, err)
	}
	_, err := readSource(t, behind, 0)
	if reason, halts := control.HaltReason(err); !halts || !strings.Contains(reason, "sequences 2 to 2") {
		t.Errorf("the pipeline that is behind got %v", err)
	}
}

func TestANewerStateHaltsItsPipelineAlone(t *testing.T) {
	js := natstest.Start(t).JetStream()
	controltest.Create(t, js, both())
	_, err := js.Publish(t.Context(), "millrace.future.spec", []byte(`{"v":3}`))
	check(t, err)
	list, err := controltest.Registry(t, js).List(t.Context())
	check(t, err)
	if len(list) != 2 || !strings.Contains(list[0].State().Halt.Reason, "version 3") || list[1].State().Halt != nil {
		t.Fatalf("listed %+v", list)
	}
}

func TestGroupOf(t *testing.T) {
	s := both()
	s.SkipShuffle = true
	p := controltest.New(t, s)
	for subject, want := range map[string]int{
		"millrace.p.in.0": 0, "millrace.p.in.127": 127, p.Inputs().Subject("file", "9"): 9,
		"millrace.p.in": -1, "millrace.p.in.128": -1, "millrace.p.in.07": -1, "millrace.p.in.+7": -1, "millrace.p.in.-1": -1, "millrace.p.in.x.7": -1,
	} {
		if got, ok := p.Source.GroupOf(subject); ok != (want >= 0) || ok && got != want {
			t.Errorf("%s is in group %d, %v", subject, got, ok)
		}
	}
}

func TestTrimmingKeepsTheLastMessageOfEveryInput(t *testing.T) {
	p := controltest.New(t, spec.Spec{Files: spec.Files{To: "/target"}})
	want := map[string]uint64{}
	// The first is trimmed as the stream's only input, which takes a shorter way.
	for i, input := range []string{"first", "second"} {
		subject := p.Inputs().Subject(input, "0")
		publish(t, p.In(), subject, "1", "2", "")
		publish(t, p.In(), p.In().Subject(), "not yet passed")
		check(t, p.Report(t.Context(), control.Files, control.Progress{Through: uint64(4*i + 3)}))
		want[subject], want[p.In().Subject()] = 1, 1
		left, err := p.In().Subjects(t.Context(), ">")
		if check(t, err); !maps.Equal(left, want) {
			t.Fatalf("after the %s input the stream holds %v", input, left)
		}
	}
}

func TestCompressedPacksAreReadAsTheyWere(t *testing.T) {
	p := controltest.New(t, both())
	store := func(m streams.Message) {
		_, err := p.In().Publish(t.Context(), m)
		check(t, err)
	}
	pack, subject := strings.Repeat("{}\n", 300_000), p.Inputs().Subject("file", "0")
	want := slices.Repeat([]string{pack}, 7) // more than one batch may hold
	var header map[string][]string
	for range want {
		m := streams.Message{Subject: subject, Header: map[string][]string{}, Data: []byte(pack)}
		if source.Compress(&m, nil); len(m.Data) >= len(pack)/2 {
			t.Fatalf("%d bytes became %d", len(pack), len(m.Data))
		}
		store(m)
		header = m.Header
	}
	if _, size, err := p.Source.Probe(t.Context(), 1); size != len(pack) || err != nil {
		t.Errorf("probed %d bytes, %v", size, err)
	}
	store(streams.Message{Subject: p.In().Subject(), Header: header, Data: []byte("a client's")})
	reader := p.Source.Read(t.Context(), 1, 8)
	defer reader.Close()
	var got []string
	for len(got) < 8 {
		batch, err := reader.Next(t.Context())
		check(t, err)
		for _, m := range batch.Messages {
			got = append(got, string(m.Data))
		}
	}
	if !slices.Equal(got, append(want, "a client's")) {
		t.Errorf("read %.20q", got)
	}

	store(streams.Message{Subject: subject, Header: header, Data: []byte("damaged")})
	if _, err := readSource(t, p, 9); !errors.As(err, new(*source.GapError)) {
		t.Errorf("a damaged pack gave %v", err)
	}
}
