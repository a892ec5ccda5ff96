package faults_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/bulk"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/dir"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) objstore.Store {
	store, err := dir.Open(t.TempDir(), dir.Options{NoSync: true})
	must(t, err)
	return store
}

func TestAStoresOperationFailsInEachWay(t *testing.T) {
	for mode, want := range map[faults.Mode]struct{ atOnce, atLast []string }{
		faults.FailBefore: {[]string{"to/1"}, []string{"to/1"}},
		faults.LoseReply:  {[]string{"to/1", "to/2"}, []string{"to/1", "to/2"}},
		faults.LandLate:   {[]string{"to/1"}, []string{"to/1", "to/2"}},
	} {
		t.Run(mode.String(), func(t *testing.T) {
			inner, in := newStore(t), faults.New()
			store := in.Store(inner)
			in.At(3, mode)
			from := []objstore.Info{storetest.Put(t, store, "from", "x")}
			err := store.Copy(t.Context(), []objstore.Copy{{To: "to/1", From: from}, {To: "to/2", From: from}, {To: "to/3", From: from}})
			if !errors.Is(err, faults.ErrInjected) || !slices.Equal(in.Fired(), []faults.Op{{N: 3, Kind: faults.Copy, Key: "to/2"}}) {
				t.Fatalf("got %v after %v", err, in.Fired())
			}
			for range faults.LateBy {
				storetest.WantKeys(t, store, "to/", want.atOnce...)
			}
			storetest.WantKeys(t, store, "to/", want.atLast...)
		})
	}
}

func TestABatchOfPutsFailsInEachWay(t *testing.T) {
	if _, takes := faults.New().Store(struct{ objstore.Store }{newStore(t)}).(bulk.Store); takes {
		t.Error("the wrapper takes batches, and its store does not")
	}
	for mode, want := range map[faults.Mode]struct{ atOnce, atLast []string }{
		faults.Pass:       {[]string{"1", "2", "3"}, []string{"1", "2", "3"}},
		faults.FailBefore: {[]string{"1"}, []string{"1"}},
		faults.LoseReply:  {[]string{"1", "2"}, []string{"1", "2"}},
		faults.LandLate:   {[]string{"1"}, []string{"1", "2"}},
	} {
		t.Run(mode.String(), func(t *testing.T) {
			inner, in := newStore(t), faults.New()
			in.At(2, mode)
			body := []byte("x")
			var puts []bulk.Put
			for _, key := range []string{"1", "2", "3"} {
				puts = append(puts, bulk.Put{Key: key, Body: bytes.NewReader(body), Size: 1})
			}
			if err := in.Store(inner).(bulk.Store).PutAll(t.Context(), puts); errors.Is(err, faults.ErrInjected) == (mode == faults.Pass) {
				t.Fatalf("got %v", err)
			}
			storetest.WantKeys(t, inner, "", want.atOnce...)
			clear(body) // a late put has its own copy
			in.Flush()
			storetest.WantKeys(t, inner, "", want.atLast...)
			storetest.Want(t, inner, want.atLast[len(want.atLast)-1], "x")
		})
	}
}

func TestHooksBlockAndFailChosenOperations(t *testing.T) {
	in := faults.New()
	store := in.Store(newStore(t))
	reached, release := in.Block(faults.On(faults.Create, "slow"))
	done := make(chan error)
	go func() { done <- store.Create(t.Context(), "slow", nil) }()
	<-reached
	in.FailOnce(faults.On(faults.Create, "other"), faults.LandLate)
	if store.Create(t.Context(), "other-1", nil) == nil {
		t.Error("the chosen operation succeeded")
	}
	must(t, store.Create(t.Context(), "other-2", nil))
	in.Flush()
	storetest.WantKeys(t, store, "", "other-1", "other-2")
	release()
	must(t, <-done)
	storetest.Want(t, store, "slow", "")
}

func TestAPublishFailsInEachWay(t *testing.T) {
	server := natstest.Start(t)
	for mode, want := range map[faults.Mode][]string{
		faults.FailBefore: {"second"},
		faults.LoseReply:  {"first\r\nPUB x 0", "second"},
		faults.LandLate:   {"second", "first\r\nPUB x 0"},
	} {
		t.Run(mode.String(), func(t *testing.T) {
			in, subject := faults.New(), mode.String()
			dialer := in.Dialer(func(subject string) bool { return !strings.HasPrefix(subject, "$JS.") })
			defer dialer.Close()
			js := server.JetStream(dialer.Option())
			defer js.Conn().Close()
			stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: subject})
			must(t, err)

			storetest.Put(t, in.Store(newStore(t)), "shares-the-counter", "x")
			in.At(2, mode)
			ctx, cancel := context.WithCancel(t.Context())
			failed := make(chan error)
			go func() {
				_, err := js.Publish(ctx, subject, []byte("first\r\nPUB x 0"), jetstream.WithMsgID("1"))
				failed <- err
			}()
			natstest.Eventually(t, "the fault", func() bool { return len(in.Fired()) == 1 })
			_, err = js.Publish(t.Context(), subject, []byte("second"))
			must(t, err)
			cancel()
			if <-failed == nil {
				t.Error("the publisher got its reply")
			}

			in.Flush()
			natstest.Eventually(t, "the messages", func() bool {
				info, err := stream.Info(t.Context())
				return err == nil && info.State.Msgs == uint64(len(want))
			})
			for i, data := range want {
				if msg, err := stream.GetMsg(t.Context(), uint64(i+1)); err != nil || string(msg.Data) != data {
					t.Errorf("message %d is %v (%v), want %q", i+1, msg, err, data)
				}
			}
		})
	}
}

func TestAClientReconnectsAfterACut(t *testing.T) {
	dialer := faults.New().Dialer(nil)
	defer dialer.Close()
	conn := natstest.Start(t).JetStream(dialer.Option()).Conn()
	defer conn.Close()
	restore := dialer.Cut()
	natstest.Eventually(t, "the cut", conn.IsReconnecting)
	restore()
	natstest.Eventually(t, "a new connection", conn.IsConnected)
	must(t, conn.FlushTimeout(time.Minute))
}
