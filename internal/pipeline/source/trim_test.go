package source_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withInputs returns a pipeline that has so many inputs behind it, and the last sequence.
func withInputs(t testing.TB, n int) (*control.Pipeline, uint64) {
	p := controltest.New(t, spec.Spec{Files: spec.Files{To: t.TempDir()}})
	js := p.Registry().JetStream()
	for i := range n {
		_, err := js.PublishAsync(p.Inputs().Subject(fmt.Sprintf("%032x", i), "0"), nil, jetstream.WithStallWait(natstest.Deadline))
		check(t, err)
	}
	<-js.PublishAsyncComplete()
	check(t, p.Report(t.Context(), control.Files, control.Progress{Through: uint64(n)}))
	return p, uint64(n)
}

// add appends bodies to an input as its publisher does. The empty one is its marker.
func add(t testing.TB, p *control.Pipeline, input string, bodies ...string) (last uint64) {
	fence := p.Inputs().Fence(p.Inputs().Subject(input, "*"))
	_, err := fence.Sync(t.Context())
	check(t, err)
	for _, body := range bodies {
		last, err = fence.Append(t.Context(), streams.Message{Subject: p.Inputs().Subject(input, "0"), Data: []byte(body)})
		check(t, err)
	}
	return last
}

func TestTrimmingKeepsEachInputsLastMessageAndCostsNothingForOldOnes(t *testing.T) {
	t.Parallel()
	const old = 2000
	p, _ := withInputs(t, old)
	add(t, p, "a", "1", "2")
	add(t, p, "b", "1", "2", "")
	through := add(t, p, "c", "1")
	before := p.Conn().Stats().InBytes
	check(t, p.Report(t.Context(), control.Files, control.Progress{Through: through}))
	if read := p.Conn().Stats().InBytes - before; read > 10*old {
		t.Errorf("a trim read %d bytes, as if it had listed the %d old inputs", read, old)
	}
	through = add(t, p, "a", "3")
	add(t, p, "a", "4", "")
	check(t, p.Report(t.Context(), control.Files, control.Progress{Through: through}))

	counts, err := p.Inputs().Subjects(t.Context(), ">")
	check(t, err)
	for input, want := range map[string]uint64{"a": 2, "b": 1, "c": 1} {
		if got := counts[p.Inputs().Subject(input, "0")]; got != want || len(counts) != old+3 {
			t.Errorf("input %s of %d has %d messages, want %d", input, len(counts), got, want)
		}
	}
}

// BenchmarkPublishAndTrim shows what the markers of earlier inputs add to the next. The server runs in this process.
func BenchmarkPublishAndTrim(b *testing.B) {
	for _, old := range []int{10, 10_000, 100_000} {
		b.Run(fmt.Sprint(old, " before"), func(b *testing.B) {
			p, last := withInputs(b, old)
			for b.Loop() {
				last = add(b, p, strconv.FormatUint(last, 10), `{"a":1}`, "")
				check(b, p.Report(b.Context(), control.Files, control.Progress{Through: last}))
			}
		})
	}
}
