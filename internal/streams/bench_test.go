package streams

import (
	"bytes"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/natstest"
)

// BenchmarkRead sets the reader beside the ordered consumer that it replaces. An
// operation reads the whole stream, with each message's sequence and time. The
// server runs in this process, so its share is in both figures.
func BenchmarkRead(b *testing.B) {
	const count, size = 100_000, 200
	ctx, js := b.Context(), natstest.Start(b).JetStream()
	_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s"}})
	check(b, err)
	body := bytes.Repeat([]byte("x"), size)
	for range count {
		_, err := js.PublishAsync("s", body, jetstream.WithStallWait(natstest.Deadline))
		check(b, err)
	}
	<-js.PublishAsyncComplete()

	run := func(name string, read func(*testing.B) (last uint64)) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if last := read(b); last != count {
					b.Fatalf("read up to %d of %d", last, count)
				}
			}
			b.ReportMetric(float64(b.N*count)/b.Elapsed().Seconds(), "msgs/s")
		})
	}
	run("reader", func(b *testing.B) (last uint64) {
		for m, err := range Bind(js, "S").Messages(ctx, Range{From: 1, To: count}) {
			if err != nil {
				b.Fatal(err)
			}
			last = m.Seq
		}
		return last
	})
	run("ordered consumer", func(b *testing.B) (last uint64) {
		consumer, err := js.OrderedConsumer(ctx, "S", jetstream.OrderedConsumerConfig{})
		check(b, err)
		messages, err := consumer.Messages(jetstream.PullMaxMessages(pullMessages))
		check(b, err)
		defer messages.Stop()
		for last < count {
			m, err := messages.Next()
			if err != nil {
				b.Fatal(err)
			}
			meta, err := m.Metadata()
			if err != nil {
				b.Fatal(err)
			}
			last = meta.Sequence.Stream
		}
		return last
	})
}
