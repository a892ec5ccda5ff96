package streams

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func (f *fixture) allowBatches() {
	f.config.AllowAtomicPublish = true
	_, err := f.js.UpdateStream(f.t.Context(), f.config)
	check(f.t, err)
}

// appendRounds claims logs and gives each two entries. It returns the second
// round's errors, and how many entries landed in batches.
func appendRounds(t *testing.T, f *fixture, between func()) (errs []error, batched int) {
	logs := make([]*Log, minBatch+4)
	for i := range logs {
		logs[i] = f.Log(f.subject(strconv.Itoa(i)))
	}
	check(t, f.ClaimAll(t.Context(), logs, "owner"))
	for round := range uint64(2) {
		var appends []*Append
		for _, log := range logs {
			appends = append(appends, &Append{Log: log, Position: Position{Seq: round}, Data: fmt.Append(nil, round)})
		}
		f.TryAppends(t.Context(), appends)
		errs = nil
		for _, a := range appends {
			if errs = append(errs, a.Finish(t.Context())); a.landed {
				batched++
			}
		}
		if round == 0 {
			between()
		}
	}
	for i := range logs {
		want, got := "01", ""
		if errs[i] != nil {
			want = "0"
		}
		check(t, f.Log(f.subject(strconv.Itoa(i))).Replay(t.Context(), func(e Entry) error { got += string(e.Data); return nil }))
		if got != want {
			t.Errorf("log %d holds %q, want %q", i, got, want)
		}
	}
	return errs, batched
}

func TestAtomicBatches(t *testing.T) {
	everywhere(t, map[string]func(*testing.T, *fixture){
		"entries land in batches": func(t *testing.T, f *fixture) {
			f.allowBatches()
			errs, batched := appendRounds(t, f, func() {})
			if check(t, errors.Join(errs...)); batched == 0 {
				t.Error("no entry landed in a batch")
			}
		},
		"a stream that refuses batches": func(t *testing.T, f *fixture) {
			errs, _ := appendRounds(t, f, func() {})
			check(t, errors.Join(errs...))
		},
		"a fenced log fails alone": func(t *testing.T, f *fixture) {
			f.allowBatches()
			errs, _ := appendRounds(t, f, func() {
				_, err := f.Log(f.subject("3")).Claim(t.Context(), "successor")
				check(t, err)
			})
			if !errors.Is(errs[3], ErrFenced) {
				t.Errorf("the log that was taken over gives %v", errs[3])
			}
			check(t, errors.Join(slices.Delete(errs, 3, 4)...))
		},
		"logs are taken over and replayed together": func(t *testing.T, f *fixture) {
			f.allowBatches()
			open := func(n int) (logs []*Log) {
				for i := range n {
					logs = append(logs, f.Log(f.subject(strconv.Itoa(i))))
				}
				return logs
			}
			old := open(3 * minBatch)
			check(t, f.ClaimAll(t.Context(), old, "old"))
			for _, data := range []string{"a", "b", "c"} {
				var appends []*Append
				for i, log := range old {
					appends = append(appends, &Append{Log: log, Data: []byte(data), Snapshot: data == "b" && i%2 == 1})
				}
				f.TryAppends(t.Context(), appends)
				for _, a := range appends {
					check(t, a.Finish(t.Context()))
				}
			}
			for _, n := range []int{minBatch, len(old)} { // with filters, and without
				logs, got := open(n), make([]string, n)
				check(t, f.ClaimAll(t.Context(), logs, "new"))
				check(t, f.ReplayAll(t.Context(), logs, func(i int, e Entry) error { got[i] += string(e.Data); return nil }))
				if want := slices.Repeat([]string{"abc", "bc"}, n/2); !slices.Equal(got, want) {
					t.Errorf("the logs hold %q, want %q", got, want)
				}
				if err := old[n-1].Append(t.Context(), Position{}, nil); !errors.Is(err, ErrFenced) {
					t.Errorf("the former owner's append gives %v", err)
				}
			}
		},
		"a run goes back to batches, if the stream has them": func(t *testing.T, f *fixture) {
			const length = singlesBetweenBatches + minBatch
			var want []string
			for _, batches := range []bool{false, true} {
				if batches {
					f.allowBatches()
				}
				var singles int64
				run := &Run{Fence: f.through(func(n int64, publish func() (*jetstream.PubAck, error)) (*jetstream.PubAck, error) {
					singles = n
					return publish()
				}).Fence(f.subject("run"))}
				for range length {
					want = append(want, strconv.Itoa(len(want)))
					run.Messages = append(run.Messages, Message{Data: []byte(want[len(want)-1])})
				}
				_, err := run.Fence.Sync(t.Context())
				check(t, err)
				if check(t, run.Finish(t.Context())); batches == (singles >= length) {
					t.Errorf("with batches %v, %d messages took %d single appends", batches, length, singles)
				}
				f.wantRead(Range{From: 1, To: run.Fence.last}, want...)
			}
		},
		"a lost reply doubles nothing": func(t *testing.T, f *fixture) {
			f.allowBatches()
			one, many := &Run{Messages: []Message{{Data: []byte("one")}}}, &Run{}
			want := []string{"one"}
			for i := range maxBatch + minBatch {
				want = append(want, strconv.Itoa(i))
				many.Messages = append(many.Messages, Message{Data: []byte(strconv.Itoa(i))})
			}
			one.Fence, many.Fence = f.Fence(f.subject("one")), f.Fence(f.subject("many"))
			one.Fence.synced, many.Fence.synced = true, true
			oneBefore, manyBefore := *one.Fence, *many.Fence
			f.AppendBatch(t.Context(), []*Run{one, many})

			// The copies are the fences of a caller that heard no reply.
			if seq, err := oneBefore.Append(t.Context(), one.Messages[0]); seq != 1 || err != nil {
				t.Errorf("sending a single message again gives %d, %v", seq, err)
			}
			if _, err := manyBefore.Append(t.Context(), many.Messages[0]); !errors.Is(err, ErrFenced) {
				t.Errorf("sending a run again gives %v", err)
			}
			for _, m := range many.Messages[many.Landed:] {
				_, err := many.Fence.Append(t.Context(), m)
				check(t, err)
			}
			got, err := readAll(t, f.Read(t.Context(), Range{From: 1, To: many.Fence.last}))
			if check(t, err); !slices.Equal(got, want) {
				t.Errorf("the stream holds %d messages, want %d in order", len(got), len(want))
			}
		},
	})
}
