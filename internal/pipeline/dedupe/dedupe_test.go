package dedupe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fataler interface{ Fatal(...any) }

func must(t fataler, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func byID(span time.Duration) spec.Spec {
	return spec.Spec{Name: "test", Files: spec.Files{To: "/nowhere"}, Deduplication: spec.Deduplication{Dedupe: "id", DedupeFor: span}}
}

func TestAValueIsADuplicateExactlyWithinItsSpanWhateverRestarts(t *testing.T) {
	s := byID(10 * time.Second)
	must(t, s.Normalize())
	rapid.Check(t, func(t *rapid.T) {
		j, err := newJudge(&s)
		must(t, err)
		var log [][]byte
		now, last := int64(1000), map[int]int64{}
		for seq := range rapid.IntRange(1, 60).Draw(t, "messages") {
			now += rapid.Int64Range(0, 4).Draw(t, "pause")
			id, before := rapid.IntRange(0, 5).Draw(t, "id"), len(j.verdicts)
			j.message(&record.Message{Seq: uint64(seq + 1), Time: time.Unix(now, 0), Data: fmt.Appendf(nil, `{"id":%d}`, id)})
			if got, want := len(j.verdicts) > before, now-last[id] <= 10; got != want {
				t.Fatalf("ID %d was last seen %d s ago, and is a duplicate: %t", id, now-last[id], got)
			}
			if last[id] = now; rapid.Bool().Draw(t, "restart") {
				log = append(log, j.sightings)
				j, err = newJudge(&s)
				if must(t, err); slices.ContainsFunc(log, func(entry []byte) bool { return !j.recall(entry) }) {
					t.Fatal("an entry cannot be read")
				}
			}
		}
	})
}

func TestOldValuesAndPassedVerdictsAreTrimmed(t *testing.T) {
	p := controltest.New(t, byID(time.Millisecond))
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- Run(ctx, p, "test") }()
	defer func() { cancel(); must(t, <-done) }()
	sent := uint64(0)
	natstest.Eventually(t, "both logs lose their first entries", func() bool {
		sent++
		_, err := p.In().Publish(ctx, streams.Message{Subject: p.In().Subject(), Data: fmt.Appendf(nil, `{"id":%d}`, sent)})
		must(t, err)
		reader := p.Source.Read(ctx, sent, sent)
		defer reader.Close()
		_, err = reader.Next(ctx)
		must(t, err)
		must(t, p.Report(ctx, control.Files, control.Progress{Through: sent}))
		info, err := p.Dedupe().Info(ctx)
		return err == nil && info.State.FirstSeq > 4
	})
}

func TestTheLastVerdictsBeforeAStopAreStored(t *testing.T) {
	ctx, js, s := t.Context(), natstest.Start(t).JetStream(), byID(time.Hour)
	_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "S"})
	must(t, err)
	s.Stream, s.Stop = "S", "2"
	p := controltest.Create(t, js, s)
	j, err := newJudge(&p.Spec)
	must(t, err)
	l, err := claim(ctx, p, "test", j)
	must(t, err)
	l.startRound(j)
	batches, done := make(chan input, 3), make(chan error, 1)
	for seq := range uint64(2) {
		batches <- input{Batch: streams.Batch{Through: seq + 1, Messages: []streams.Message{{Seq: seq + 1, Data: []byte(`{"id":1}`)}}}}
	}
	batches <- input{err: io.EOF}
	ctx, cancel := context.WithCancel(ctx)
	go func() { done <- follow(ctx, l, j, batches); cancel() }()
	natstest.Eventually(t, "the verdicts reach the stop", func() bool {
		at, err := p.Dedupe().Log(p.Verdicts()).Peek(t.Context())
		return ctx.Err() != nil || err == nil && at.Seq == 2
	})
	if cancel(); errors.Is(<-done, io.EOF) {
		t.Error("the stop is taken for a failure")
	}
}

func TestWhatAStageFetchedAndTheJudgeMissedIsAGap(t *testing.T) {
	p := controltest.New(t, byID(time.Hour))
	ctx, cancel := context.WithCancel(t.Context())
	for range 4 {
		_, err := p.In().Publish(ctx, streams.Message{Subject: p.In().Subject(), Data: []byte(`{"id":1}`)})
		must(t, err)
	}
	j, err := newJudge(&p.Spec)
	must(t, err)
	l, err := claim(ctx, p, "test", j)
	must(t, err)
	l.startRound(j)
	batches, done := make(chan input, 1), make(chan error)
	batches <- input{Batch: streams.Batch{Gaps: []streams.Gap{{First: 1, Last: 3}}, Messages: []streams.Message{{Seq: 4, Data: []byte(`{"id":1}`)}}, Through: 4}}
	go func() { done <- follow(ctx, l, j, batches) }()
	defer func() { cancel(); <-done }()

	reader := p.Source.ReadPastGaps(ctx, 2, 4)
	defer reader.Close()
	var read []uint64
	var passed gap.Record
	for through := uint64(0); through < 4; {
		batch, err := reader.Next(ctx)
		must(t, err)
		for _, m := range batch.Messages {
			read = append(read, m.Seq)
		}
		for _, g := range batch.Gaps {
			passed = passed.With(gap.Record{Gaps: []gap.Gap{gap.Of(g.First, g.Last)}})
		}
		through = batch.Through
	}
	if !slices.Equal(read, []uint64{4}) || !slices.Equal(passed.Gaps, []gap.Gap{gap.Of(2, 3)}) {
		t.Errorf("read %v, and passed %v", read, passed.Gaps)
	}
}

// BenchmarkValues reports the memory that each remembered value takes.
func BenchmarkValues(b *testing.B) {
	s := byID(time.Hour)
	must(b, s.Normalize())
	j, err := newJudge(&s)
	must(b, err)
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	m := &record.Message{Time: time.Now()}
	for b.Loop() {
		m.Seq++
		m.Data, j.sightings = fmt.Appendf(m.Data[:0], `{"id":"order-%020d"}`, m.Seq), j.sightings[:0]
		j.message(m)
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	b.ReportMetric(float64(after.HeapAlloc-before.HeapAlloc)/float64(len(j.seen)), "bytes/value")
}
