package finalizer

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/share"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func TestBoundedWriteCommitsOnlyAtTheEnd(t *testing.T) {
	r := newServer(t).rig(t, spec.Spec{})
	r.start()
	r.write(0, piece{content: "1\n2\n"}, piece{dead: true, content: deadLine})
	pieces := []piece{{content: "3\n"}, {to: "x", content: "4\n"}, {to: "y", content: "5\n"}}
	b, seq := r.cut(0, false, pieces...)
	parts := r.attempt(b, seq, "b", pieces...)
	r.announce(parts[0], parts[2])
	r.await("the missing part", func(p control.Progress) bool { return p.Waiting == `bundle 1 is missing part 1 of 3 (attempt "b")` })
	same(t, "through", r.progress().Through, 2)
	same(t, "dead letters", r.objects(commit.DeadLetterDir), map[string]string{commit.DeadLetterDir + "bundle-0000000000-000000.dead": deadLine})
	same(t, "output", r.output(), map[string]string{})

	r.announce(parts[1])
	r.end()
	r.await("the end", func(p control.Progress) bool { return p.Done })
	got := r.progress()
	same(t, "progress", got, control.Progress{
		V: got.V, Time: got.Time, Throughput: got.Throughput, Leader: "test", Through: 5, Done: true,
		Records: 5, DeadLetters: 1, Causes: map[string]int64{"bad": 1}, Bundles: 3, Commits: 1, Files: 4, Bytes: 10,
	})
	same(t, "event", r.events()[0].Header, commit.Header{
		Pipeline: r.p.Spec.Name, PipelineID: r.p.ID, Window: commit.GlobalWindow, Source: &commit.Range{First: 1, Last: 5}, Last: true,
	})
}

func TestEmptyWrite(t *testing.T) {
	s := newServer(t)
	r := s.rig(t, spec.Spec{Files: spec.Files{Shards: 2}})
	r.end()
	r.finish()
	r.wantOutput(map[string]string{"part-00000-of-00002.jsonl": "", "part-00001-of-00002.jsonl": "", "_SUCCESS": ""})

	older := map[string]string{"part-00000-of-00001.jsonl": "older\n", "_SUCCESS": "older"}
	r = s.rig(t, spec.Spec{Files: spec.Files{SkipIfEmpty: true}})
	for key, content := range older {
		r.put(key, content)
	}
	r.end()
	r.finish()
	same(t, "output of a skipped write", r.output(), older)
}

func TestExternalWriters(t *testing.T) {
	r := newServer(t).rig(t, spec.Spec{Source: spec.Source{External: true}})
	result := func(bundle int64, to string, files ...commit.File) []byte {
		return commit.FileResult{Bundle: bundle, Attempt: "a", Parts: 1, Destination: to, Files: files}.Encode()
	}
	r.put("precious", "theirs\n")
	outside := r.temp(9, "a", 0, "theirs\n")
	outside.Temp = commit.TempDir + "../../precious"
	r.publish(result(0, "", outside))
	r.publish(result(1, "none"))
	r.publish(result(0, "some", r.temp(0, "a", 0, "1\n")))
	r.publish(result(2, "beyond", r.temp(2, "a", 0, "2\n")))
	stop := r.start()
	r.await("three bundles", func(p control.Progress) bool { return p.Bundles == 3 })

	r.faults.FailOnce(faults.On(faults.Create, commit.ManifestDir), faults.FailBefore)
	must(t, r.p.End(r.ctx, 2))
	natstest.Eventually(t, "the crash", func() bool { return len(r.faults.Fired()) > 0 })
	_ = stop()
	r.publish([]byte("after the set was frozen"))
	r.finish()

	same(t, "the foreign object", r.objects("precious"), map[string]string{"precious": "theirs\n"})
	must(t, r.store.Delete(r.ctx, []string{"precious"}))
	r.wantOutput(map[string]string{"some/part-00000-of-00001.jsonl": "1\n", "none/part-00000-of-00001.jsonl": "", "_SUCCESS": ""})
	var reasons []string
	for letter, err := range target.DeadLetters(r.ctx, r.store) {
		must(t, err)
		reasons = append(reasons, letter.Reason)
	}
	if len(reasons) != 2 || !strings.Contains(reasons[0], "bad temp") || !strings.Contains(reasons[1], "bundle 2 is beyond the end") {
		t.Errorf("dead letters: %q", reasons)
	}
}

func TestResultOfANewerWriterHalts(t *testing.T) {
	r := newServer(t).rig(t, spec.Spec{})
	r.publish([]byte(`{"v":3}`))
	r.wantHalt("FileResult has version 3")
}

func TestJoins(t *testing.T) { joins(t, newServer(t)) }

func joins(t *testing.T, s *server) {
	const csvHeader = "a,_extra\n"
	for name, c := range map[string]struct {
		format               string
		inMemory, serverPart int64
		by                   faults.Kind
	}{
		"in memory":    {"jsonl", 1 << 20, 1 << 20, faults.Create},
		"streamed":     {"jsonl", 1, 1 << 20, faults.Put},
		"on the store": {"jsonl", 1, 1, faults.Copy},
		"csv":          {"csv", 1, 1, faults.Put},
	} {
		t.Run(name, func(t *testing.T) {
			settings, header, row := spec.Spec{Files: spec.Files{FileSize: 1 << 20, Format: c.format}}, "", "%d\n"
			if c.format == "csv" {
				settings.Columns, header, row = "a:int", csvHeader, "%d,\n"
			}
			r := s.rig(t, settings)
			r.service.inMemory, r.service.serverPart = c.inMemory, c.serverPart
			want := header
			for i := range 3 {
				r.write(0, piece{content: header + fmt.Sprintf(row, i)})
				want += fmt.Sprintf(row, i)
			}
			r.end()

			temp := commit.TempName(commit.TempPrefix(r.p.Spec.Name, r.p.ID), 2, "a", 0)
			r.put(temp, header+fmt.Sprintf(row, 7))
			r.wantHalt(temp + " is damaged")
			same(t, "output after a damaged part", r.output(), map[string]string{})
			r.put(temp, header+fmt.Sprintf(row, 2))

			// The checksum dies with the finalizer that made the file.
			r.faults.FailOnce(faults.On(c.by, "part-"), faults.LoseReply)
			r.finish()
			same(t, "faults", len(r.faults.Fired()), 1)
			r.wantOutput(map[string]string{"part-00000-of-00001." + c.format: want, "_SUCCESS": ""})
		})
	}
}

func TestJoinEndsAnExternalWritersLastLine(t *testing.T) {
	s := newServer(t)
	for _, sizes := range [][2]int64{{1 << 20, 1 << 20}, {1, 1 << 20}, {1, 1}} {
		r := s.rig(t, spec.Spec{Source: spec.Source{External: true}, Files: spec.Files{FileSize: 1 << 20}})
		r.service.inMemory, r.service.serverPart = sizes[0], sizes[1]
		files := []commit.File{r.temp(0, "a", 0, "1\n2"), r.temp(0, "a", 1, "3\n")}
		r.announce(commit.FileResult{Attempt: "a", Parts: 1, Files: files})
		must(t, r.p.End(r.ctx, 1))
		r.crashAt(faults.Create, commit.ManifestDir)
		r.finish()
		r.wantOutput(map[string]string{"part-00000-of-00001.jsonl": "1\n2\n3\n", "_SUCCESS": ""})
	}
}

func TestSuccessorTakesNoForeignFileForAJoin(t *testing.T) {
	const name = "part-00000-of-00001.csv"
	r := newServer(t).rig(t, spec.Spec{Files: spec.Files{Format: "csv", Columns: "a", FileSize: 1 << 20}})
	r.write(0, piece{content: "a,_extra\n1,\n"}, piece{content: "a,_extra\n2,\n"})
	r.end()
	r.crashAt(faults.Create, name)
	r.put(name, "theirs\n")
	r.wantHalt("something else has taken the name")
	must(t, r.store.Delete(r.ctx, []string{name}))
	r.finish()
	r.wantOutput(map[string]string{name: "a,_extra\n1,\n2,\n", "_SUCCESS": ""})
}

func TestLargeJoinGetsItsChecksum(t *testing.T) {
	s := newServer(t)
	for _, serverPart := range []int64{1, 1 << 20} {
		r := s.play(t, sharded())
		r.service.inMemory, r.service.serverPart = 1, serverPart
		r.finish()
		r.wantOutput(sharded().want)
	}
}

func TestBatchCommitsEachWindowOnce(t *testing.T) {
	r := newServer(t).rig(t, spec.Spec{EventTime: spec.EventTime{Window: time.Minute}, Batch: true, Files: spec.Files{Shards: 1}})
	want := map[string]string{"_SUCCESS": ""}
	for pass := range 2 {
		var pieces []piece
		for minute := range requestsAtOnce + 2 {
			pieces = append(pieces, piece{content: fmt.Sprintln(pass), at: minute * 60})
			want[fmt.Sprintf("part-20260101T12%02d00Z-pane-0-00000-of-00001.jsonl", minute)] += fmt.Sprintln(pass)
		}
		r.write(3600*(1+pass), pieces...)
	}
	r.end()
	r.crashAt(faults.Create, commit.ManifestKey(5))
	r.finish()
	r.wantOutput(want)
}

func TestSweepSparesASlowWritersUnannouncedObject(t *testing.T) {
	r := newServer(t).rig(t, spec.Spec{EventTime: spec.EventTime{Window: time.Minute}})
	r.service.sweepEvery = time.Millisecond
	loser := r.temp(0, "dead", 0, "1\n")
	slow := r.temp(1, "a", 0, "2\n")
	r.write(0, piece{content: "1\n"})
	r.start()
	natstest.Eventually(t, "the loser's removal", func() bool { return r.objects(commit.TempDir)[loser.Temp] == "" })
	temps := r.objects(commit.TempDir)
	same(t, "the slow writer's object", temps[slow.Temp], "2\n")
	same(t, "temp objects, with the winner that waits", len(temps), 2)
}

func TestIdlePipelineWritesNothingAndNothingGrows(t *testing.T) {
	r := newServer(t).rig(t, spec.Spec{EventTime: spec.EventTime{Window: time.Minute}})
	const commits = 3 * plansKept
	for minute := range commits {
		r.write(minute*60, piece{content: "1\n", at: minute * 60})
	}
	r.write((commits + 1) * 60)
	r.start()
	r.await("every commit", func(p control.Progress) bool { return p.Commits == commits })
	same(t, "plans", len(r.objects(commit.PlanDir)), plansKept)
	same(t, "temp objects", len(r.objects(commit.TempDir)), 0)

	var written atomic.Int64
	r.faults.Hook(func(op faults.Op) faults.Mode {
		if writes(op) {
			written.Add(1)
		}
		return faults.Pass
	})
	// Enough empty bundles that only a checkpoint with no commit can trim them.
	const idle = 2000
	for i := range idle {
		r.write((commits + 2 + i) * 60)
	}
	r.await("the empty bundles", func(p control.Progress) bool { return p.Bundles == r.bundles })
	same(t, "writes while idle", written.Load(), 0)
	for _, c := range []layout.Channel{r.p.Results(), r.p.Cuts(), r.p.Meta()} {
		info, err := c.Info(r.ctx)
		must(t, err)
		if info.State.Msgs >= idle*3/4 {
			t.Errorf("%s holds %d messages", c.Name(), info.State.Msgs)
		}
	}
}

func TestLargeCommitIsAnnouncedInParts(t *testing.T) {
	r := newServer(t).rig(t, spec.Spec{})
	folder := strings.Repeat(strings.Repeat("d", 200)+"/", 3) + "d"
	pieces, want := make([]piece, 250), map[string]string{"_SUCCESS": ""}
	for i := range pieces {
		pieces[i] = piece{to: folder, content: fmt.Sprintln(i)}
		want[fmt.Sprintf("%s/part-%05d-of-00250.jsonl", folder, i)] = pieces[i].content
	}
	r.write(0, pieces...)
	r.end()
	var stats atomic.Int64
	r.faults.Hook(func(op faults.Op) faults.Mode {
		if op.Kind == faults.Stat {
			stats.Add(1)
		}
		return faults.Pass
	})
	r.finish()
	r.wantOutput(want)
	same(t, "events", len(r.events()), 2)
	if stats.Load() > 10 {
		t.Errorf("%d objects were asked for by name", stats.Load())
	}
}

func TestSuccessorTakesNoForeignFileOfTheRightSize(t *testing.T) {
	const name = "part-00000-of-00001.jsonl"
	r := newServer(t).rig(t, spec.Spec{})
	r.write(0, piece{content: "1\n"})
	r.end()
	r.crashAt(faults.Copy, name)
	r.put(name, "9\n")
	r.wantHalt("something else has taken the name")
	must(t, r.store.Delete(r.ctx, []string{name}))
	r.finish()
	r.wantOutput(map[string]string{name: "1\n", "_SUCCESS": ""})
}

func TestHungJoinHoldsUpNoOtherPipeline(t *testing.T) {
	s := newServer(t)
	stuck, other := s.play(t, sharded()), s.play(t, sharded())
	stuck.service.memory, other.service = share.NewBudget(12), stuck.service // what the one join takes
	reached, release := stuck.faults.Block(faults.On(faults.Create, "part-00002"))
	defer release()
	stop := stuck.start()
	<-reached
	other.finish()
	other.wantOutput(sharded().want)
	release()
	_ = stop() // it has given way, or is stopped
	stuck.finish()
	stuck.wantOutput(sharded().want)
}
