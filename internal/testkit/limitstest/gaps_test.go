package limitstest

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

var starts = flag.Int("starts", 10, "how often the live command is started on each of the two busy streams")

func (r *rig) verify(url string) (report target.Report) {
	r.t.Helper()
	r.must(json.Unmarshal([]byte(r.run("verify --json "+url)), &report))
	return report
}

// wantPassed holds status, the manifests and verify against what both stages should have passed.
func (r *rig) wantPassed(start uint64, gaps ...gap.Gap) {
	r.t.Helper()
	for _, s := range r.status("p").Stages {
		if s.Start != start || !slices.Equal(s.Gaps, gaps) {
			r.t.Errorf("stage %s began at %d and has the gaps %v, want %d and %v", s.Name, s.Start, s.Gaps, start, gaps)
		}
	}
	if v := r.verify("out"); v.Start != start || !slices.Equal(v.Gaps, gaps) {
		r.t.Errorf("the manifests begin at %d and have the gaps %v, want %d and %v", v.Start, v.Gaps, start, gaps)
	}
	for _, text := range []string{r.run("status p"), r.run("verify out")} {
		for _, g := range gaps {
			r.says(text, g.String())
		}
		if start > 0 {
			r.says(text, fmt.Sprint("at sequence ", start))
		}
	}
}

func (r *rig) purge(stream jetstream.Stream, below uint64) {
	r.must(stream.Purge(r.t.Context(), jetstream.WithPurgeSequence(below)))
}

// keepBusy publishes a numbered event each millisecond or so, until the test ends.
func (r *rig) keepBusy(first int) {
	var publisher sync.WaitGroup
	r.t.Cleanup(publisher.Wait)
	publisher.Go(func() {
		for id := first; r.t.Context().Err() == nil; id++ {
			if _, err := r.js.Publish(context.Background(), "orders.0", event(id)); err != nil {
				r.t.Error(err)
				return
			}
			time.Sleep(2 * time.Millisecond)
		}
	})
}

// liveCommand returns the README's command for a live stream, on this server and a directory.
func (r *rig) liveCommand(to string) string {
	readme, err := os.ReadFile("../../../README.md")
	r.must(err)
	_, command, found := strings.Cut(string(readme), "millrace run --server nats://127.0.0.1:4222 --stream ORDERS")
	command, _, _ = strings.Cut(strings.ReplaceAll(command, "\\\n", ""), "\n")
	if !found || !strings.Contains(command, "s3://lake/orders") {
		r.t.Fatal("the README has another live command")
	}
	return "run --stream ORDERS" + strings.NewReplacer("s3://lake/orders", to, "'", "").Replace(command)
}

func TestTheLiveCommandStartsOnABusyStreamAtItsLimit(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]jetstream.StreamConfig{"max_msgs": {MaxMsgs: 5000}, "max_age": {MaxAge: 8 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			stream := r.stream(config)
			r.send("orders.0", 1, int(config.MaxMsgs))
			r.keepBusy(int(config.MaxMsgs) + 1)
			natstest.Eventually(t, "the stream to be at its limit", func() bool {
				info, err := stream.Info(t.Context())
				return err == nil && info.State.FirstSeq > 1
			})
			for i := range *starts {
				name := fmt.Sprint("p", i)
				live := r.start(r.liveCommand(name) + " --name " + name)
				natstest.Eventually(t, "the pipeline to be made", func() bool {
					_, err := r.js.StreamNameBySubject(t.Context(), "millrace."+name+".committed")
					return live.Exited() || err == nil && r.start("end "+name).Wait() == 0
				})
				live.Want(0)
				v := r.verify(name)
				if first := max(v.Start, v.Source.First); len(v.Gaps) > 0 || v.Records != int64(v.Source.Last-first+1) {
					t.Fatalf("start %d wrote %d records of the sequences %d to %d, with the gaps %v", i, v.Records, first, v.Source.Last, v.Gaps)
				}
			}
		})
	}
}

// inEachMode runs a test with and without the shuffle. With one key group, every event is in its place.
func inEachMode(t *testing.T, test func(r *rig, create string)) {
	t.Parallel()
	for name, flags := range map[string]string{"shuffled": "", "partitioned": "--skip-shuffle --key-groups 1 "} {
		t.Run(name, func(t *testing.T) { test(newRig(t), "create p --stream ORDERS"+bothStages+flags) })
	}
}

func TestTheStartFloatsUntilRecordsAreDurable(t *testing.T) {
	inEachMode(t, func(r *rig, create string) {
		stream := r.stream(jetstream.StreamConfig{})
		r.send("orders.0", 1, 30)
		r.run(create)
		r.purge(stream, 11)
		r.serve()
		r.finish(ids(11, 30))
		r.wantPassed(11)
	})
}

func TestTheStartFloatsOverWholeBundles(t *testing.T) {
	r := newRig(t)
	stream := r.stream(jetstream.StreamConfig{})
	r.send("orders.0", 1, 100)
	r.run("create p --stream ORDERS --bundle-size 1KiB" + bothStages)
	r.purge(stream, 61)
	r.serve()
	r.finish(ids(61, 100))
	r.wantPassed(61)
}

func TestEachGapHaltsUntilItIsAccepted(t *testing.T) {
	inEachMode(t, func(r *rig, create string) {
		stream := r.stream(jetstream.StreamConfig{})
		r.send("orders.0", 1, 5)
		r.run(create)
		r.fail(2, "update p --accept-gap", "no gap to accept")
		r.send("orders.0", 6, 20)
		r.purge(stream, 9) // 6 to 8 were stored after the create
		stop := r.serve()
		halt := r.fail(1, "wait p", "sequences 6 to 8 of stream ORDERS")
		r.run("update p")
		r.fail(1, "wait p", "sequences 6 to 8 of stream ORDERS")
		stop()
		r.purge(stream, 11) // the gap grows, both before it is accepted and after
		r.follow(halt, 0)
		r.purge(stream, 13)
		stop = r.serve()
		r.run("wait p")
		stop()

		r.send("orders.0", 21, 30)
		r.purge(stream, 25)
		r.serve()
		r.follow(r.fail(1, "wait p", "sequences 21 to 24 of stream ORDERS"), 0)
		r.finish(ids(13, 20, 25, 30))
		r.wantPassed(6, gap.Of(6, 12), gap.Of(21, 24))
	})
}

func TestAllowedGapsAreRecorded(t *testing.T) {
	inEachMode(t, func(r *rig, create string) {
		stream := r.stream(jetstream.StreamConfig{})
		r.run(create + "--allow-gaps")
		r.send("orders.0", 1, 20)
		r.purge(stream, 4)
		r.must(stream.DeleteMsg(r.t.Context(), 10))
		r.serve()
		r.finish(ids(4, 9, 11, 20))
		r.wantPassed(0, gap.Of(1, 3), gap.Of(10, 10))
	})
}

func TestALargeRecordThatLacksAPieceIsAGap(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"", "--allow-gaps"} {
		t.Run("create "+flags, func(t *testing.T) {
			r := newRig(t, smallMessages)
			r.run("create p" + bothStages + flags)
			var noise strings.Builder
			for i := range uint64(20_000) {
				fmt.Fprintf(&noise, "%x", i*0x9e3779b97f4a7c15)
			}
			r.write("in.jsonl", fmt.Sprintf("%s\n{\"id\":2,\"key\":\"k2\",\"noise\":%q}\n%s\n", event(1), &noise, event(3)))
			r.run("publish p in.jsonl")
			name, err := r.js.StreamNameBySubject(t.Context(), "millrace.p.blob.>")
			r.must(err)
			meta, err := r.js.Stream(t.Context(), name)
			r.must(err)
			r.must(meta.DeleteMsg(t.Context(), 2))
			if r.serve(); flags == "" {
				r.follow(r.fail(1, "wait p", "sequences 2 to 2"), 0)
			}
			r.finish([]int{1, 3})
			r.wantPassed(0, gap.Of(2, 2))
		})
	}
}

func (r *rig) write(name, text string) {
	r.must(os.WriteFile(filepath.Join(r.Dir, name), []byte(text), 0o600))
}

func TestASettingThatDeletesInTheMiddleHalts(t *testing.T) {
	t.Parallel()
	for remedy, name := range []string{"taken off", "allowed"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.stream(jetstream.StreamConfig{})
			r.run("create p --stream ORDERS" + bothStages)
			r.stream(jetstream.StreamConfig{MaxMsgsPerSubject: 5})
			r.send("orders.rare", 1, 1)
			r.send("orders.0", 2, 100)
			r.serve()
			halt := r.fail(1, "wait p", "max_msgs_per_subject")
			if name == "taken off" {
				r.stream(jetstream.StreamConfig{})
			}
			r.follow(halt, remedy)
			r.finish(ids(1, 1, 96, 100))
			r.wantPassed(0, gap.Of(2, 95))
		})
	}
}

func TestEachStageWatchesTheSourcesSettings(t *testing.T) {
	t.Parallel()
	for setting, c := range map[string]struct {
		stage  string
		config jetstream.StreamConfig
	}{
		"allow_msg_ttl":     {"--to out", jetstream.StreamConfig{AllowMsgTTL: true}},
		"allow_rollup_hdrs": {"--key key --aggregate count", jetstream.StreamConfig{AllowRollup: true}},
	} {
		t.Run(setting, func(t *testing.T) {
			r := newRig(t)
			r.stream(jetstream.StreamConfig{})
			r.run("create p --stream ORDERS " + c.stage)
			r.serve()
			r.stream(c.config)
			natstest.Eventually(t, "the halt", func() bool { time.Sleep(300 * time.Millisecond); return r.status("p").Halt != nil })
			halt := r.fail(1, "wait p", setting)
			r.follow(halt, 1)
			r.send("orders.0", 1, 3)
			r.run("wait p")
			if got := r.status("p").Stages[0].Records; got != 3 {
				t.Errorf("%d records after the remedy", got)
			}
		})
	}
}

func TestAnUnwindowedWriteCutsBeforeTheSourcesLimits(t *testing.T) {
	t.Parallel()
	for limit, config := range map[string]jetstream.StreamConfig{"messages": {MaxMsgs: 30}, "bytes": {MaxBytes: 3000}, "seconds": {MaxAge: 12 * time.Second}} {
		t.Run(limit, func(t *testing.T) {
			r := newRig(t)
			r.stream(config)
			r.run("create p --stream ORDERS" + bothStages)
			r.send("orders.0", 1, 20)
			h := r.status("p").Stages[0].Headroom
			if h == nil || h.Used <= 0 || h.Used >= 1 || limit == "messages" && *h.Messages != 10 {
				t.Fatalf("the headroom is %+v", h)
			}
			r.says(r.run("status p --json"), `"`+limit+`":`)
			r.serve()
			for last := 20; last <= 40; last += 20 {
				natstest.Eventually(t, "a bundle that nobody asked for", func() bool {
					time.Sleep(300 * time.Millisecond)
					stages := r.status("p").Stages
					return min(stages[0].Through, stages[1].Through) > uint64(last-7)
				})
				r.send("orders.0", last+1, last+20)
			}
			r.says(r.run("status p"), "headroom")
			r.finish(ids(1, 60))
		})
	}
}

func TestAFilteredMirrorHaltsOnlyForALoss(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"origin whole", "origin trimmed", "loss"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			origin := r.stream(jetstream.StreamConfig{})
			mirror, err := r.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "EU", Mirror: &jetstream.StreamSource{Name: "ORDERS", FilterSubject: "orders.eu"}})
			r.must(err)
			r.run("create p --stream EU" + bothStages)
			r.send("orders.us", 1, 10)
			r.send("orders.eu", 11, 15)
			natstest.Eventually(t, "the mirror", func() bool {
				info, err := mirror.Info(t.Context())
				return err == nil && info.State.LastSeq == 15
			})
			switch name {
			case "origin trimmed":
				r.purge(origin, 14)
			case "loss":
				r.purge(mirror, 13)
				r.serve()
				r.follow(r.fail(1, "wait p", "to 12 of stream EU"), 0)
				r.finish(ids(13, 15))
				return
			}
			r.serve()
			r.finish(ids(11, 15))
			if gaps := r.verify("out").Gaps; len(gaps) > 0 {
				t.Errorf("the manifests have the gaps %v", gaps)
			}
		})
	}
}
