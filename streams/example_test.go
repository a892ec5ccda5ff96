package streams_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/streams"
)

// A total that counts each payment once, wherever its process is stopped: each
// entry holds the total together with the sequence that it stands for.
func Example() {
	ctx := context.Background()
	js, stop := connect()
	defer stop()
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "PAYMENTS", Subjects: []string{"payments"}}))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "TOTALS", Subjects: []string{"totals.*"}}))
	for _, amount := range []string{"10", "20", "12"} {
		must(js.Publish(ctx, "payments", []byte(amount)))
	}

	sumUpTo := func(last uint64) (total int, err error) {
		log := streams.Bind(js, "TOTALS").Log("totals.all")
		at, err := log.Claim(ctx, "summer")
		if err != nil {
			return 0, err
		}
		err = log.Replay(ctx, func(e streams.Entry) (err error) {
			total, err = strconv.Atoi(string(e.Data))
			return err
		})
		if err != nil {
			return 0, err
		}
		for m, err := range streams.Bind(js, "PAYMENTS").Read(ctx, streams.Range{From: at.Seq + 1, To: last}) {
			if err != nil {
				return 0, err
			}
			total += must(strconv.Atoi(string(m.Data)))
			if err := log.Snapshot(ctx, streams.Position{Seq: m.Seq}, []byte(strconv.Itoa(total))); err != nil {
				return 0, err
			}
		}
		return total, nil
	}
	fmt.Println(sumUpTo(2))
	fmt.Println(sumUpTo(3)) // as after a restart
	// Output:
	// 30 <nil>
	// 42 <nil>
}

func ExampleLog_Claim() {
	ctx := context.Background()
	js, stop := connect()
	defer stop()
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "LOGS", Subjects: []string{"logs.*"}}))
	logs := streams.Bind(js, "LOGS")

	old, heir := logs.Log("logs.a"), logs.Log("logs.a")
	must(old.Claim(ctx, "old"))
	fmt.Println(old.Append(ctx, streams.Position{Seq: 7}, []byte("in time")))
	fmt.Println("the heir goes on after", must(heir.Claim(ctx, "heir")).Seq)
	err := old.Append(ctx, streams.Position{Seq: 8}, []byte("too late"))
	fmt.Println("fenced:", errors.Is(err, streams.ErrFenced))
	// Output:
	// <nil>
	// the heir goes on after 7
	// fenced: true
}

func ExampleStream_Read() {
	ctx := context.Background()
	js, stop := connect()
	defer stop()
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events"}, MaxMsgs: 2}))
	for range 5 {
		must(js.Publish(ctx, "events", nil))
	}

	for _, err := range streams.Bind(js, "EVENTS").Read(ctx, streams.Range{From: 1, To: 5}) {
		if gap, ok := errors.AsType[*streams.GapError](err); ok {
			fmt.Println("lost", gap.First, "to", gap.Last)
		}
	}
	// Output: lost 1 to 3
}

func ExampleStream_TryAcquire() {
	ctx := context.Background()
	js, stop := connect()
	defer stop()
	must(js.CreateStream(ctx, streams.LeaseConfig("LEASES", "leases.*")))
	leases := streams.Bind(js, "LEASES")

	first := must(leases.TryAcquire(ctx, "leases.summer", "first"))
	_, err := leases.TryAcquire(ctx, "leases.summer", "second")
	fmt.Println(err)
	first.Release()

	second := must(leases.Acquire(ctx, "leases.summer", "second"))
	defer second.Release()
	fmt.Println(first.Context().Err() != nil, second.Context().Err() != nil)
	// Output:
	// the lease is held
	// true false
}
