package ingest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/ingest"
	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/partition"
)

// stored is a record as a stage gets it.
type stored struct {
	Seq         uint64
	Group, Line int
	Data        string
	Rejected    bool
}

func source(t *testing.T, p *control.Pipeline) (records []stored) {
	t.Helper()
	last, err := p.Source.Last(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if last == 0 {
		return nil
	}
	reader := p.Source.Read(t.Context(), 1, last)
	defer reader.Close()
	for {
		batch, err := reader.Next(t.Context())
		if errors.Is(err, io.EOF) {
			return records
		} else if err != nil {
			t.Fatal(err)
		}
		for _, m := range batch.Messages {
			group, _ := p.Source.GroupOf(m.Subject)
			for r := range record.Split((*record.Message)(&m)) {
				_, line := r.Place()
				records = append(records, stored{m.Seq, group, line, string(r.Data), r.Rejected != ""})
			}
		}
	}
}

func keyed(name string, skipShuffle bool) spec.Spec {
	return spec.Spec{Name: name, Keyed: spec.Keyed{Key: "k", Aggregate: "count", KeyGroups: 4, SkipShuffle: skipShuffle}}
}

func smallMessages(o *server.Options) { o.MaxPayload = 32 << 10 }

// events returns a CSV file of n rows, of which one is ragged and one is larger than a small message.
func events(n int) string {
	var text strings.Builder
	text.WriteString("k,pad\n")
	for i := range n {
		pad := strings.Repeat("x", 100)
		switch i {
		case n / 3:
			pad = "a,b"
		case n / 2:
			pad = strings.Repeat("y", 100<<10)
		}
		fmt.Fprintf(&text, "key-%d,%s\n", i%50, pad)
	}
	return text.String()
}

// wantEachOnce holds the source against the n rows of events.
func wantEachOnce(t *testing.T, p *control.Pipeline, n int) {
	t.Helper()
	records := source(t, p)
	scheme := partition.Scheme{Partitioner: partition.Flink, KeyType: partition.String, Groups: 4}
	lastLine, seen := map[int]int{}, map[int]bool{}
	for _, r := range records {
		key, group := fmt.Sprint("key-", (r.Line-2)%50), 0
		if p.Spec.SkipShuffle && !r.Rejected {
			group = scheme.GroupOfBytes([]byte(key))
		}
		whole := r.Rejected || strings.HasSuffix(r.Data, `"}`)
		if r.Group != group || r.Line <= lastLine[group] || !strings.Contains(r.Data, key) || !whole || r.Rejected != (r.Line-2 == n/3) {
			t.Fatalf("line %d is out of place, in group %d after line %d: %.60s", r.Line, r.Group, lastLine[r.Group], r.Data)
		}
		lastLine[group], seen[r.Line] = r.Line, true
	}
	if len(records) != n || len(seen) != n {
		t.Fatalf("the source has %d records of %d lines, want %d", len(records), len(seen), n)
	}
}

// publishSome stops once it has added a message.
func publishSome(t *testing.T, in *ingest.Inputs, p *control.Pipeline) (done bool) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := in.Publish(ctx, p, func(progress ingest.Progress) {
		if progress.Added > 0 {
			cancel()
		}
	})
	if err != nil && !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	return err == nil
}

func eachMode(t *testing.T, test func(t *testing.T, skipShuffle bool)) {
	t.Run("shuffled", func(t *testing.T) { test(t, false) })
	t.Run("partitioned", func(t *testing.T) { test(t, true) })
}

func TestInterruptionsChangeNothing(t *testing.T) {
	const n = 3000
	write(t, "a.csv", events(n))
	js := natstest.Start(t, smallMessages).JetStream()
	eachMode(t, func(t *testing.T, skipShuffle bool) {
		in := open(t, ingest.Options{}, "a.csv")
		calm := controltest.Create(t, js, keyed(fmt.Sprint("calm-", skipShuffle), skipShuffle))
		if got, err := in.Publish(t.Context(), calm, nil); err != nil || got != (ingest.Progress{Bytes: in.Size(), Added: n}) {
			t.Fatalf("got %+v, %v", got, err)
		}
		wantEachOnce(t, calm, n)

		rough, stops := controltest.Create(t, js, keyed(fmt.Sprint("rough-", skipShuffle), skipShuffle)), 0
		for !publishSome(t, in, rough) {
			stops++
		}
		if stops < 5 || !slices.Equal(source(t, calm), source(t, rough)) {
			t.Errorf("after %d stops the source is not the same", stops)
		}

		if err := rough.End(t.Context(), 0); err != nil {
			t.Fatal(err)
		}
		if got, err := in.Publish(t.Context(), rough, nil); err != nil || got != (ingest.Progress{Bytes: in.Size(), Present: n}) {
			t.Errorf("a repeat after the end gave %+v, %v", got, err)
		}
		if _, err := open(t, ingest.Options{}, "-").Publish(t.Context(), rough, nil); !errors.Is(err, streams.ErrClosed) {
			t.Errorf("new input after the end gave %v", err)
		}
	})
}

func TestRacingPublishersWithOtherPackSizes(t *testing.T) {
	const n = 70_000 // More than one chunk.
	// A pack's header holds the file's name, so a long one leaves less room.
	long := strings.Repeat("n", 200) + ".csv"
	write(t, "a.csv", events(n), long, events(n))
	nats := natstest.Start(t)
	eachMode(t, func(t *testing.T, skipShuffle bool) {
		s := keyed(fmt.Sprint("race-", skipShuffle), skipShuffle)
		p := controltest.Create(t, nats.JetStream(), s)
		var racers errgroup.Group
		var got [3]ingest.Progress
		for i, name := range []string{"a.csv", "a.csv", long} {
			in, own := open(t, ingest.Options{}, name), controltest.Create(t, nats.JetStream(), s)
			racers.Go(func() (err error) {
				got[i], err = in.Publish(t.Context(), own, nil)
				return err
			})
		}
		if err := racers.Wait(); err != nil {
			t.Fatal(err)
		}
		wantEachOnce(t, p, n)
		if got[0].Added+got[1].Added+got[2].Added != n || slices.ContainsFunc(got[:], func(p ingest.Progress) bool { return p.Added+p.Present != n }) {
			t.Errorf("the counts do not add up to %d: %+v", n, got)
		}
	})
}

func TestResumingInAnotherWayIsRefused(t *testing.T) {
	write(t, "a.csv", events(100))
	p := controltest.New(t, keyed("", false))
	publishSome(t, open(t, ingest.Options{}, "a.csv"), p)
	_, err := open(t, ingest.Options{Options: input.Options{Format: "text"}}, "a.csv").Publish(t.Context(), p, nil)
	wantRefusal(t, err, "read in another way")

	last, err := p.Inputs().Last(t.Context(), p.Inputs().Subject(">"))
	if err != nil {
		t.Fatal(err)
	}
	last.Header = map[string][]string{"Millrace-Published": {"v=2"}}
	if _, err := p.Inputs().Publish(t.Context(), *last); err != nil {
		t.Fatal(err)
	}
	_, err = open(t, ingest.Options{}, "a.csv").Publish(t.Context(), p, nil)
	if _, ok := errors.AsType[*streams.DamageError](err); !ok {
		t.Errorf("a newer position gave %v", err)
	}
}

func TestAFileThatChangesAfterOpen(t *testing.T) {
	write(t, "a.log", "a\nb\n")
	p, in := controltest.New(t, keyed("", false)), open(t, ingest.Options{}, "a.log")
	publish := func(content string) (ingest.Progress, error) {
		if err := os.WriteFile("a.log", []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return in.Publish(t.Context(), p, nil)
	}
	if got, err := publish("a\nc\n"); err == nil || !strings.Contains(err.Error(), "changed") {
		t.Errorf("rewritten: got %+v, %v", got, err)
	}
	if got, err := publish("a\nb\nc\n"); err != nil || got.Added != 2 {
		t.Errorf("grown: got %+v, %v; want the two records that it had", got, err)
	}
}

func TestLiveInputIsPublishedAsItComes(t *testing.T) {
	eachMode(t, func(t *testing.T, skipShuffle bool) {
		p := controltest.New(t, keyed("", skipShuffle))
		stdin, feed := io.Pipe()
		defer feed.Close()
		go func() { _, _ = io.WriteString(feed, "k,n\nann,1\n") }()
		in, err := ingest.Open(t.Context(), []string{"-"}, stdin, ingest.Options{Follow: true})
		if err != nil || !in.Live() {
			t.Fatal(err)
		}
		defer in.Close()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var publishing errgroup.Group
		publishing.Go(func() error {
			_, err := in.Publish(ctx, p, nil)
			return err
		})
		natstest.Eventually(t, "the first record", func() bool { return len(source(t, p)) == 1 })
		_, _ = io.WriteString(feed, "ann,2\nann,")
		natstest.Eventually(t, "the second record", func() bool { return len(source(t, p)) == 2 })
		stop()
		if err := publishing.Wait(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		var got []string
		for _, r := range source(t, p) {
			got = append(got, r.Data)
		}
		if diff := cmp.Diff([]string{`{"k":"ann","n":"1"}`, `{"k":"ann","n":"2"}`}, got); diff != "" {
			t.Error(diff)
		}
	})
}
