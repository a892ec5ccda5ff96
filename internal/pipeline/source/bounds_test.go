package source_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

// timedStream is a stream S whose messages tell when they were stored.
type timedStream struct {
	*testing.T
	jetstream.Stream
	js jetstream.JetStream
}

func newTimedStream(t *testing.T) timedStream {
	js := natstest.Start(t).JetStream()
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}})
	s := timedStream{t, stream, js}
	s.must(err)
	return s
}

func (s timedStream) must(err error) {
	if s.Helper(); err != nil {
		s.Fatal(err)
	}
}

func (s timedStream) add(subject string) string {
	ack, err := s.js.Publish(s.Context(), subject, []byte("{}"))
	s.must(err)
	m, err := s.GetMsg(s.Context(), ack.Sequence)
	s.must(err)
	return m.Time.Format(time.RFC3339Nano)
}

func bounded(start, stop string, subjects ...string) spec.Spec {
	return spec.Spec{Name: "p", Source: spec.Source{Stream: "S", Subjects: subjects, Start: start, Stop: stop}, Files: spec.Files{To: "/target"}}
}

func TestBoundsByTimeAndWhatTheyMiss(t *testing.T) {
	t.Parallel()
	s := newTimedStream(t)
	at := []string{"2020-01-01T00:00:00Z"}
	for range 6 {
		at = append(at, s.add("s.a"))
	}
	registry := controltest.Registry(t, s.js)
	want := func(start, stop string, first, last uint64) {
		t.Helper()
		o, err := registry.InspectSource(t.Context(), bounded(start, stop))
		if err != nil || o.First != first || o.Floats || o.Stop == nil || *o.Stop != last {
			t.Errorf("%s to %s gave %+v, %v", start, stop, o, err)
		}
	}
	want(at[0], at[4], 1, 3)
	want(at[2], "6", 2, 6)
	s.must(s.DeleteMsg(t.Context(), 4))
	want(at[4], at[6], 4, 5)
	created := controltest.Create(t, s.js, bounded("1", ""))
	s.must(s.Purge(t.Context(), jetstream.WithPurgeSequence(3)))
	want(at[3], at[5], 3, 3)
	for start, says := range map[string]string{
		"1": "sequences 1 to 2 are gone", at[2]: "sequences up to 2 are gone", "8": "beyond the end", "2999-01-01T00:00:00Z": "in the future",
	} {
		_, err := registry.InspectSource(t.Context(), bounded(start, ""))
		if _, mistake := errors.AsType[*spec.Error](err); !mistake || !strings.Contains(err.Error(), says) {
			t.Errorf("--start %s gave %v", start, err)
		}
	}
	if again := controltest.Create(t, s.js, bounded("1", "")); again.ID != created.ID {
		t.Error("the same create made another pipeline")
	}
}

// The stop is not known at create, and no service has stored it when the reader comes to it.
func TestAReaderStopsAtATimeThatLayAhead(t *testing.T) {
	t.Parallel()
	s := newTimedStream(t)
	stop := time.Now().Add(300 * time.Millisecond)
	p := controltest.Create(t, s.js, bounded("", stop.Format(time.RFC3339Nano), "s.mine"))
	var before uint64
	for i, after := 0, 0; after < 4; i++ {
		at, _ := time.Parse(time.RFC3339Nano, s.add([]string{"s.mine", "s.other"}[i%2]))
		if at.Before(stop) {
			before++
			time.Sleep(40 * time.Millisecond)
		} else {
			after++
		}
	}
	reader := p.Source.Read(t.Context(), 1, 0)
	defer reader.Close()
	var read, through uint64
	for {
		batch, err := reader.Next(t.Context())
		if errors.Is(err, io.EOF) {
			break
		}
		s.must(err)
		read, through = read+uint64(len(batch.Messages)), batch.Through
	}
	last, err := p.Source.Last(t.Context())
	if s.must(err); read != (before+1)/2 || through != before || last != before {
		t.Errorf("%d messages came before the stop; read %d, through %d of %d", before, read, through, last)
	}
}
