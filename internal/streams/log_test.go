package streams

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/natstest"
)

type realPublish = func() (*jetstream.PubAck, error)

func (f *fixture) claim(s *Stream, owner string) *Log {
	f.t.Helper()
	log := s.Log(f.subject("log"))
	_, err := log.Claim(f.t.Context(), owner)
	check(f.t, err)
	return log
}

func (f *fixture) add(log *Log, bodies ...string) {
	f.t.Helper()
	for _, body := range bodies {
		check(f.t, log.Append(f.t.Context(), Position{Seq: log.Position().Seq + 1}, []byte(body)))
	}
}

func (f *fixture) replay() (bodies []string, err error) {
	err = f.Log(f.subject("log")).Replay(f.t.Context(), func(e Entry) error {
		if e.Snapshot {
			bodies = nil
		}
		bodies = append(bodies, string(e.Data))
		return nil
	})
	return bodies, err
}

func (f *fixture) wantLog(want ...string) {
	f.t.Helper()
	got, err := f.replay()
	check(f.t, err)
	if !slices.Equal(got, want) {
		f.t.Fatalf("the log holds %.20q, want %.20q", got, want)
	}
}

func wantFenced(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, ErrFenced) {
		t.Fatalf("got %v, want ErrFenced", err)
	}
}

func TestLog(t *testing.T) {
	everywhere(t, map[string]func(*testing.T, *fixture){
		"a claim repeats the position and fences the old owner": func(t *testing.T, f *fixture) {
			old := f.claim(f.Stream, "old")
			check(t, old.Append(t.Context(), Position{7, 3}, []byte("a")))
			heir := f.claim(f.Stream, "heir")
			if got := heir.Position(); got != (Position{7, 3}) {
				t.Fatalf("claimed at %v", got)
			}
			wantFenced(t, old.Append(t.Context(), Position{Seq: 8}, []byte("stale")))
			wantFenced(t, old.Append(t.Context(), Position{Seq: 9}, []byte("stale again")))
			f.add(heir, "b")
			f.wantLog("a", "b")
		},
		"an append whose reply is lost lands once": func(_ *testing.T, f *fixture) {
			log := f.claim(f.through(func(n int64, send realPublish) (*jetstream.PubAck, error) {
				ack, err := send()
				if n%2 == 1 {
					return nil, nats.ErrTimeout
				}
				return ack, err
			}), "owner")
			f.add(log, "a", "b")
			f.wantLog("a", "b")
		},
		"an append that lands after its retry is refused": func(t *testing.T, f *fixture) {
			var late realPublish
			log := f.claim(f.through(func(n int64, send realPublish) (*jetstream.PubAck, error) {
				if n == 2 {
					late = send
					return nil, context.DeadlineExceeded
				}
				return send()
			}), "owner")
			f.add(log, "a", "b")
			if _, err := late(); err == nil {
				t.Fatal("the late append was accepted")
			}
			f.wantLog("a", "b")
		},
		"another write in flight is waited out": func(_ *testing.T, f *fixture) {
			log := f.claim(f.through(func(n int64, send realPublish) (*jetstream.PubAck, error) {
				if n == 2 || n == 3 {
					return nil, &jetstream.APIError{ErrorCode: jetstream.JSErrCodeStreamWrongLastSequenceConstant}
				}
				return send()
			}), "owner")
			f.add(log, "a")
			f.wantLog("a")
		},
		"a lost reply and then a takeover is fenced, and counts": func(t *testing.T, f *fixture) {
			log := f.claim(f.through(func(n int64, send realPublish) (*jetstream.PubAck, error) {
				ack, err := send()
				if n == 2 {
					f.claim(f.Stream, "heir")
					return nil, nats.ErrTimeout
				}
				return ack, err
			}), "old")
			wantFenced(t, log.Append(t.Context(), Position{Seq: 1}, []byte("a")))
			f.wantLog("a")
		},
		"an entry may span messages, and a claim voids an unfinished one": func(t *testing.T, f *fixture) {
			large := strings.Repeat("0123456", f.MaxData()/3)
			dead := errors.New("died")
			log := f.claim(f.through(func(n int64, send realPublish) (*jetstream.PubAck, error) {
				if n == 7 { // the claim, three parts, and two of three
					return nil, dead
				}
				return send()
			}), "old")
			f.add(log, large)
			if err := log.Snapshot(t.Context(), Position{Seq: 2}, []byte(large+"x")); !errors.Is(err, dead) {
				t.Fatal(err)
			}
			f.wantLog(large)
			heir := f.claim(f.Stream, "heir")
			if heir.Position().Seq != 1 {
				t.Fatalf("claimed at %v", heir.Position())
			}
			f.add(heir, "b")
			f.wantLog(large, "b")
		},
		"a snapshot purges what is below it, and only in its log": func(t *testing.T, f *fixture) {
			f.publishTo("other", "kept")
			old := f.claim(f.Stream, "old")
			f.add(old, "a", "b")
			log := f.claim(f.Stream, "heir")
			for _, snapshot := range []string{strings.Repeat("s", f.MaxData()+1), "small"} {
				check(t, log.Snapshot(t.Context(), Position{Seq: 5}, []byte(snapshot)))
				f.add(log, "c")
				f.wantLog(snapshot, "c")
			}
			counts, err := f.Subjects(t.Context(), ">")
			check(t, err)
			if counts[f.subject("log")] != 2 || counts[f.subject("other")] != 1 {
				t.Fatalf("the stream holds %v", counts)
			}
			wantFenced(t, old.Append(t.Context(), Position{}, nil))
		},
		"a reader that meets a compaction goes on from the snapshot": func(t *testing.T, f *fixture) {
			log, reader := f.claim(f.Stream, "owner"), f.Log(f.subject("log"))
			piece := strings.Repeat("x", f.MaxData())
			f.add(log, slices.Repeat([]string{piece}, 12)...) // more than is read ahead
			var last Entry
			check(t, reader.Replay(t.Context(), func(e Entry) error {
				if last.Seq == 0 {
					check(t, log.Snapshot(t.Context(), Position{Seq: 12}, []byte("all")))
					f.settle()
				}
				last = e
				return nil
			}))
			if !last.Snapshot || string(last.Data) != "all" {
				t.Fatalf("the replay ended at %v", last.Position)
			}
		},
		"a missing message is damage": func(t *testing.T, f *fixture) {
			f.add(f.claim(f.Stream, "owner"), "a", "b", "c")
			f.deleteMessage(3)
			_, err := f.replay()
			_ = wantError[*DamageError](t, err)
		},
		"a changed or newer entry is damage that names it": func(t *testing.T, f *fixture) {
			f.add(f.claim(f.Stream, "owner"), "a")
			m, err := f.Last(t.Context(), f.subject("log"))
			check(t, err)
			for want, header := range map[string]string{"checksum": m.Get(entryHeader), "version 3": `{"v":3}`, "header": "{"} {
				seq, err := f.Publish(t.Context(), Message{Subject: m.Subject, Header: nats.Header{entryHeader: {header}}, Data: []byte("b")})
				check(t, err)
				_, err = f.Log(m.Subject).Claim(t.Context(), "heir")
				if damage := wantError[*DamageError](t, err); damage.Seq != seq || !strings.Contains(damage.Detail, want) {
					t.Errorf("got %v, want %q at %d", damage, want, seq)
				}
			}
		},
		"racing owners lose and double nothing": func(t *testing.T, f *fixture) {
			const entries = 60
			var owners sync.WaitGroup
			for i := range 3 {
				owners.Go(func() { countTo(t, f.Log(f.subject("log")), fmt.Sprint(i), entries, func(uint64) {}) })
			}
			owners.Wait()
			f.wantLog(numbers(entries)...)
		},
		"a wildcard fence spans its subjects, and strips Nats headers": func(t *testing.T, f *fixture) {
			one, two := f.Fence(f.subject("*")), f.Fence(f.subject("*"))
			for _, fence := range []*Fence{one, two} {
				_, err := fence.Sync(t.Context())
				check(t, err)
			}
			for _, tail := range []string{"a", "b"} {
				_, err := one.Append(t.Context(), Message{Subject: f.subject(tail), Header: nats.Header{"Nats-Msg-Id": {"same"}, "Mine": {tail}}})
				check(t, err)
			}
			_, err := two.Append(t.Context(), Message{Subject: f.subject("c")})
			wantFenced(t, err)
			last, err := two.Sync(t.Context())
			if check(t, err); last.Seq != 2 || last.Get("Mine") != "b" {
				t.Fatalf("the last message is %+v", last)
			}
		},
		"a closed subject and a deleted stream say so": func(t *testing.T, f *fixture) {
			log := f.claim(f.Stream, "owner")
			f.config.Subjects = []string{f.subject("elsewhere")}
			_, err := f.js.UpdateStream(t.Context(), f.config)
			check(t, err)
			natstest.Eventually(t, "the subject to close", func() bool { return errors.Is(log.Append(t.Context(), Position{}, nil), ErrClosed) })
			check(t, f.js.DeleteStream(t.Context(), f.name))
			natstest.Eventually(t, "the stream to go", func() bool {
				_, err := log.Claim(t.Context(), "owner")
				return errors.Is(err, jetstream.ErrStreamNotFound)
			})
		},
	})
}

// countTo appends the numbers 1 to n, each once, whoever else tries the same.
func countTo(t *testing.T, log *Log, owner string, n uint64, after func(uint64)) {
	for log.Position().Seq < n {
		_, err := log.Claim(t.Context(), owner)
		for next := log.Position().Seq + 1; err == nil && next <= n; next++ {
			if err = log.Append(t.Context(), Position{Seq: next}, fmt.Append(nil, next)); err == nil {
				after(next)
			}
		}
		if err != nil && !errors.Is(err, ErrFenced) && !transient(err) {
			t.Error(err)
			return
		}
	}
}

func numbers(n int) (all []string) {
	for i := range n {
		all = append(all, strconv.Itoa(i+1))
	}
	return all
}

func TestLogAndReaderOutlastTheLossOfALeader(t *testing.T) {
	t.Parallel()
	f := newFixture(t, natstest.Cluster(t))
	info, err := f.Info(t.Context())
	check(t, err)
	reader := f.Read(t.Context(), Range{From: 1, Dense: true, Recognize: createdAs(info)})
	var stopped sync.WaitGroup
	log := f.Log(f.subject("log"))
	countTo(t, log, "owner", 300, func(n uint64) {
		if n == 100 {
			stopped.Go(func() { f.nats.Stop(int(leader(info)[1] - '0')) })
		}
	})
	stopped.Wait()
	f.wantLog(numbers(300)...)
	reader.StopAt(log.Seq())
	got, err := readAll(t, reader)
	check(t, err)
	if got = slices.DeleteFunc(got, func(claim string) bool { return claim == "" }); !slices.Equal(got, numbers(300)) {
		t.Fatalf("read %v", got)
	}
}

func TestServerThatLostWritesIsNoticed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, natstest.Start(t))
	log := f.claim(f.Stream, "owner")
	f.add(log, "a")
	backup := t.TempDir()
	f.nats.Stop(0)
	check(t, os.CopyFS(backup, os.DirFS(f.nats.StoreDir(0))))
	f.nats.Restart(0)
	f.add(log, "b")
	f.nats.Stop(0)
	check(t, os.RemoveAll(f.nats.StoreDir(0)))
	check(t, os.CopyFS(f.nats.StoreDir(0), os.DirFS(backup)))
	f.nats.Restart(0)

	reader := f.Read(t.Context(), Range{From: log.Seq() + 1})
	_ = wantError[*LostError](t, log.Append(t.Context(), Position{Seq: 3}, []byte("c")))
	_, err := readAll(t, reader)
	_ = wantError[*LostError](t, err)
}

func FuzzFrame(f *testing.F) {
	good, _ := frame{Kind: kindData, Parts: 1}.message([]byte("data"))
	f.Add(good.Get(entryHeader), good.Data)
	f.Add(`{"v":1,"part":-1,"parts":0}`, []byte{})
	f.Fuzz(func(t *testing.T, header string, data []byte) {
		entry, complete, err := Bind(nil, "S").Assembler().Add(&Message{Header: nats.Header{entryHeader: {header}}, Data: data})
		if err != nil {
			_ = wantError[*DamageError](t, err)
		} else if complete && string(entry.Data) != string(data) {
			t.Fatalf("got %q from %q", entry.Data, data)
		}
	})
}
