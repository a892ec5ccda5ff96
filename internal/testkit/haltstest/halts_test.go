package haltstest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

const (
	orders = " --stream ORDERS"
	once   = " --to out"
	files  = once + " --time time --window 1h"
	state  = " --key key --key-groups 2 --aggregate '" + oracle.Aggregate + "'"
	both   = files + state
)

// A way provokes a halt and goes on from it. It begins with no service running, and 25 events
// worked off: two windows are committed, and the last five events wait in a temp object.
// halt sends 10 more, which close that window, starts the services and waits for the halt.
type way struct {
	kind        control.HaltKind
	name, flags string
	take        func(r *rig, halt func())
}

// then is a way whose remedy is one command, after which nothing is missing.
func then(command string, provoke func(*rig)) func(*rig, func()) {
	return func(r *rig, halt func()) {
		provoke(r)
		halt()
		r.follow(command)
		r.wantAll()
	}
}

// undone is a way whose remedy is to undo the cause by hand, and to update.
func undone(provoke func(*rig) (undo func())) func(*rig, func()) {
	return func(r *rig, halt func()) {
		undo := provoke(r)
		halt()
		undo()
		r.follow("update")
		r.wantAll()
	}
}

// stateLost is a way from keyed state that is beyond repair, on a source that has all events.
func stateLost(provoke func(*rig)) func(*rig, func()) {
	return func(r *rig, halt func()) {
		provoke(r)
		if halt(); strings.Contains(r.remedy, "millrace state") {
			r.follow("state p", `"key":"k0"`)
		}
		if r.p.Spec.HasFiles() {
			r.follow("--fresh-state")
			r.wantFiles("out", ledger(0, r.finish()))
		}
		r.wantRebuilt()
	}
}

// movedAway is a way from a damaged object of the target, of which there is no copy.
func movedAway(pattern string) func(*rig, func()) {
	return func(r *rig, halt func()) {
		path := r.last(pattern)
		r.alter(path, halve)
		halt()
		r.must(os.Rename(path, r.path("aside")))
		r.follow("create")
		r.wantAll()
	}
}

func foreign(subject func(*control.Pipeline) string) func(*rig, func()) {
	return func(r *rig, halt func()) {
		r.garble(subject(r.p))
		halt()
		r.remedy = r.pipeline().State().Halt.Reason
		r.removeMessage()
		r.follow("update")
		r.wantAll()
	}
}

const manifest = commit.ManifestDir + "*"

func ways() []way {
	return slices.Concat(sourceWays(), fileWays(), targetWays(), natsWays())
}

func sourceWays() []way {
	gap := func(r *rig, halt func()) {
		r.send(4)
		r.purge(r.p.Source.Stream)
		halt()
		r.follow("--accept-gap")
		r.wantAll(25, 29)
		r.run("verify out", "26 to 29")
	}
	perSubject := func(r *rig) func() {
		r.orders(jetstream.StreamConfig{MaxMsgsPerSubject: 1000})
		return func() { r.orders(jetstream.StreamConfig{}) }
	}
	return []way{
		{control.SourceGap, "in a stream", orders + both, gap},
		{control.SourceGap, "with dedupe", both + " --dedupe id", gap},
		{control.SourceGap, "before a pause", orders + both, func(r *rig, halt func()) {
			r.send(4)
			r.purge("ORDERS")
			pause := r.start("pause p")
			halt()
			r.follow("--accept-gap")
			pause.Wait()
			r.run("pause p")
			r.run("resume p")
			r.wantAll(25, 29)
		}},
		{control.SourceGap, "a damaged pack", both, func(r *rig, halt func()) {
			m := streams.Message{Subject: r.p.Inputs().Subject("file", "0"), Header: map[string][]string{}, Data: workload.Lines(0, 200)}
			source.Compress(&m, nil)
			m.Data = halve(m.Data)
			r.put(m)
			halt()
			r.follow("--accept-gap")
			r.wantAll()
			r.run("verify out", "sequence 26")
		}},
		{control.SourceGap, "in the outputs", orders + once + state + " --window 1h --write outputs --emit changes", func(r *rig, halt func()) {
			r.send(10)
			worker := r.start("keyed-worker")
			r.awaitKeyed()
			worker.Stop()
			r.trimOutputs()
			halt()
			r.follow("--accept-gap")
			r.wantState("p", ledger(0, r.finish()))
			r.run("verify out", "gap")
		}},
		{control.SourceSetting, "taken off", orders + both, undone(perSubject)},
		{control.SourceSetting, "allowed", orders + both, then("--allow-gaps", func(r *rig) { perSubject(r) })},
		// Package restore follows the other way, with the nats tool's backup.
		{control.SourceGone, "a namesake", orders + files, then("--start all", func(r *rig) {
			r.serve()
			r.run("pause p")
			r.stop()
			r.run("resume p")
			r.must(r.js.DeleteStream(r.t.Context(), "ORDERS"))
			r.orders(jetstream.StreamConfig{})
		})},
		{control.Misaligned, "set aside", orders + " --skip-shuffle --subjects 'orders.*'" + state, func(r *rig, halt func()) {
			r.put(streams.Message{Subject: fmt.Sprint("orders.", 1-r.groupOf(1001)), Data: workload.Line(1001)})
			halt()
			r.follow("--on-misaligned")
			all := ledger(0, r.finish())
			stray := r.run("dead-letters p --reason group", `\"id\":1001`)
			r.must(all.CheckAggregates([]byte(r.run("state p")), []byte(strings.Replace(r.run("dead-letters p"), stray, "", 1))))
		}},
	}
}

func fileWays() []way {
	inTheWay := func(name string) func(*rig) func() {
		return func(r *rig) func() {
			r.must(os.WriteFile(r.path(name), []byte("another's"), 0o600))
			return func() { r.must(os.Rename(r.path(name), r.path("aside"))) }
		}
	}
	// These events are in the temp object that waits, which the dead letter among them is not.
	withoutTheTemp := func(r *rig) *oracle.Ledger { return ledger(0, 21, 25, r.finish()) }
	otherBytes := func(data []byte) []byte { return bytes.Replace(data, []byte("id"), []byte("ID"), 1) }
	return []way{
		{control.TooManyFiles, "in a bundle", both, then("--max-files", func(r *rig) { r.run("update p --max-files 1") })},
		{control.NameTaken, "a file", both + " --shards 1", undone(inTheWay("out/part-20200101T020000Z-pane-0-00000-of-00001.jsonl"))},
		{control.NameTaken, "a folder", files + " --destination h%H", undone(inTheWay("out/h02"))},
		{control.TempLost, "put back", both, undone(func(r *rig) func() { return r.alter(r.temp(), nil) })},
		{control.TempLost, "read again", orders + once + state, func(r *rig, halt func()) {
			r.alter(r.temp(), halve)
			r.send(10)
			r.end()
			halt()
			r.follow("create")
			r.wantAll()
		}},
		{control.TempLost, "gone for good", both, func(r *rig, halt func()) {
			r.alter(r.temp(), nil)
			halt()
			r.follow("create", "without the 4 records")
			r.wantFiles("out", withoutTheTemp(r))
			r.wantState("p", ledger(0, r.sent))
		}},
		{control.TempLost, "gone for good, with no commit", once, func(r *rig, halt func()) {
			r.more(2)
			r.alter(r.temp(), nil)
			r.send(10)
			r.end()
			halt()
			r.follow("create", "without the 2 records")
			r.wantAll(25, 27)
		}},
		{control.PlanStuck, "put back", both + " --shards 1", undone(func(r *rig) func() { return r.alter(r.temp(), otherBytes) })},
		{control.PlanStuck, "rescued", orders + files + " --shards 1", func(r *rig, halt func()) {
			r.alter(r.temp(), otherBytes)
			halt()
			r.wantRescued(0)
		}},
		{control.FilesUnfit, "written again", once + " --external", func(r *rig, halt func()) {
			r.writeExternally("p", "out", "", "part-00000-of-00001.jsonl")
			halt()
			r.says(r.remedy, "write again to a pipeline with another --to")
			r.run("create q --external --to again")
			r.writeExternally("q", "again", "", "folder")
			r.wait("q")
			r.wantFiles("again", ledger(0, 2))
		}},
	}
}

func targetWays() []way {
	return []way{
		{control.TargetGone, "mounted", both, undone(func(r *rig) func() {
			r.must(os.Rename(r.path("out"), r.path("away")))
			return func() { r.must(os.CopyFS(r.path("out"), os.DirFS(r.path("away")))) }
		})},
		{control.TargetGone, "only its owner file", both, then("create", func(r *rig) { r.alter(r.last(commit.OwnerKey), nil) })},
		{control.TargetGone, "rescued, with a published file and after the end", files, func(r *rig, halt func()) {
			r.must(os.RemoveAll(r.path("out")))
			r.send(10)
			r.publish(200)
			r.end()
			halt()
			r.wantRescued(25)
		}},
		{control.TargetTaken, "overwritten", both, func(r *rig, halt func()) {
			r.must(os.WriteFile(r.path("other.jsonl"), workload.Lines(0, 1), 0o600))
			r.run("run other.jsonl --to out --overwrite --yes --server '' --data-dir elsewhere")
			halt()
			r.wantRescued(25)
		}},
		{control.TargetDamaged, "a manifest restored", both, undone(func(r *rig) func() { return r.alter(r.last(manifest), nil) })},
		{control.TargetDamaged, "a manifest made again", both, movedAway(manifest)},
		{control.TargetDamaged, "the owner file made again", orders + both, movedAway(commit.OwnerKey)},
		{control.TableBroken, "restored", files + " --table iceberg", func(r *rig, halt func()) {
			r.must(os.Rename(r.path("out/metadata"), r.path("aside")))
			halt()
			r.must(os.CopyFS(r.path("out/metadata"), os.DirFS(r.path("aside"))))
			r.follow("update")
			sent := r.finish()
			r.run("verify out", fmt.Sprint(sent-sent/workload.BadEvery, " records")) // the oracle reads no Parquet
		}},
		{control.TableBroken, "rebuilt", files + " --table iceberg", func(r *rig, halt func()) {
			r.must(os.RemoveAll(r.path("out/metadata")))
			halt()
			r.follow("rebuild")
			r.follow("update")
			sent := r.finish()
			r.run("verify out", fmt.Sprint("The table has ", sent-sent/workload.BadEvery, " records"))
		}},
		// The object that this build can read stands for the upgrade.
		{control.NewerBuild, "a manifest", both, undone(func(r *rig) func() {
			return r.alter(r.last(manifest), func(data []byte) []byte { return regexp.MustCompile(`"v":\d+`).ReplaceAll(data, []byte(`"v":99`)) })
		})},
	}
}

// Package restore has the backups that are too old, or not of one moment.
func natsWays() []way {
	garbled := func(subject func(*control.Pipeline) string) func(*rig) {
		return func(r *rig) { r.garble(subject(r.p)) }
	}
	replays := func(stage string) func(*rig) {
		return func(r *rig) {
			r.run("dead-letters p --discard --stage " + stage)
			r.purge(r.p.Meta().Name(), jetstream.WithPurgeSubject(r.p.ReplayEntries(stage)))
		}
	}
	// The keyed stage goes ahead, and its process stays the judge, which has no reason to look at its logs.
	verdicts := func(keep uint64) func(*rig) {
		return func(r *rig) {
			worker := r.start("keyed-worker")
			defer worker.Stop()
			for range 2 {
				r.send(2)
				r.awaitKeyed()
			}
			r.purge(r.p.Dedupe().Name(), jetstream.WithPurgeSubject(r.p.Verdicts()), jetstream.WithPurgeKeep(keep))
			writer := r.start("writer")
			defer writer.Stop()
			r.must(r.p.Flush(r.t.Context(), uint64(r.sent)))
			r.halts(control.WritesLost)
		}
	}
	shuffle := garbled(func(p *control.Pipeline) string { return p.Shuffle().Group(0) })
	return []way{
		{control.WritesLost, "the checkpoint", orders + both, then("create", garbled(func(p *control.Pipeline) string { return p.Meta().Subject("checkpoint") }))},
		{control.WritesLost, "the checkpoint, and then a message by hand", orders + files, func(r *rig, halt func()) {
			r.garble(r.p.Meta().Subject("checkpoint"))
			halt()
			r.must(r.stream("ORDERS").DeleteMsg(r.t.Context(), 30))
			r.follow("create")
			r.wantAll(29, 30)
			r.run("verify out", "sequence 30")
		}},
		{control.WritesLost, "a cut", both, then("create", garbled(func(p *control.Pipeline) string { return p.Cuts().Subject() }))},
		{control.WritesLost, "the progress", both, then("create", garbled(func(p *control.Pipeline) string { return p.ProgressLog().Subject("files") }))},
		{control.WritesLost, "the results", orders + both, then("create", func(r *rig) { r.more(2); r.purge(r.p.Results().Name()) })},
		{control.WritesLost, "a stream", both, then("create", func(r *rig) { r.must(r.js.DeleteStream(r.t.Context(), r.p.Cuts().Name())) })},
		{control.WritesLost, "the files' replays", both, then("create", replays("files"))},
		{control.WritesLost, "the keyed replays", orders + both, stateLost(replays("keyed"))},
		{control.WritesLost, "a shuffle entry", orders + both, stateLost(shuffle)},
		{control.WritesLost, "the state", orders + state, stateLost(garbled(func(p *control.Pipeline) string { return p.States().Group(0) }))},
		{control.WritesLost, "the values of dedupe", orders + files + " --dedupe id", then("--fresh-state", garbled((*control.Pipeline).Seen))},
		{control.WritesLost, "the values of dedupe purged", orders + files + " --dedupe id", then("--fresh-state", func(r *rig) { r.purge(r.p.Dedupe().Name(), jetstream.WithPurgeSubject(r.p.Seen())) })},
		{control.WritesLost, "all of dedupe purged, and the source's start", orders + files + " --dedupe id", then("--fresh-state", func(r *rig) {
			r.purge(r.p.Dedupe().Name())
			r.purge("ORDERS", jetstream.WithPurgeSequence(3))
		})},
		{control.WritesLost, "the verdicts of dedupe purged", orders + both + " --dedupe id", stateLost(verdicts(0))},
		{control.WritesLost, "the verdicts of dedupe purged but for the last", orders + both + " --dedupe id", stateLost(verdicts(1))},
		{control.WritesLost, "state, with the only copy of a published file", both, func(r *rig, halt func()) {
			shuffle(r)
			r.publish(200)
			r.end()
			worker := r.start("keyed-worker") // alone, so that the files stay where they are
			r.halts(control.WritesLost)
			worker.Stop()
			halt()
			again := r.quoted("--fresh-state")
			r.remedy = r.start(again).Want(2).Stderr()
			r.wantRescued(25)
			r.follow("delete")
			r.run(again)
			r.finish()
			r.run("verify out")
		}},
		{control.ForeignMessage, "among the committed events", both, foreign(func(p *control.Pipeline) string { return p.Committed().Subject() })},
		{control.ForeignMessage, "among the outputs", state + " --emit changes", foreign(func(p *control.Pipeline) string { return p.Out().Group(0) })},
		{control.SpecDamaged, "restored", both, func(r *rig, halt func()) {
			restore := r.replace(r.p.ProgressLog().Stream, "millrace.p.spec", "garbled")
			halt()
			r.says(r.remedy, "restore stream MILLRACE")
			restore()
			r.wantAll()
		}},
	}
}

func TestTheRemedyOfEveryHaltWorks(t *testing.T) {
	for _, w := range ways() {
		t.Run(string(w.kind)+" "+w.name, func(t *testing.T) {
			t.Parallel()
			r, halted := newRig(t, w.flags), false
			if !r.p.Spec.External {
				r.more(25)
			}
			open := func() bool {
				p, err := r.registry.Get(t.Context(), "p")
				return err != nil || !p.State().Ended()
			}
			w.take(r, func() {
				if open() {
					r.send(10)
				}
				r.serve()
				r.halts(w.kind)
				halted = true
			})
			if !halted {
				t.Fatal("nothing has halted")
			}
		})
	}
}

func TestEveryKindOfHaltHasAWayAndARowInTheDocs(t *testing.T) {
	code, err := os.ReadFile("../../pipeline/control/halt.go")
	if err != nil {
		t.Fatal(err)
	}
	docs, err := os.ReadFile("../../../docs/halts.md")
	kinds := regexp.MustCompile(`HaltKind += "(.+?)"`).FindAllSubmatch(code, -1)
	if err != nil || len(kinds) == 0 {
		t.Fatalf("found %d kinds: %v", len(kinds), err)
	}
	for _, match := range kinds {
		kind := control.HaltKind(match[1])
		if !slices.ContainsFunc(ways(), func(w way) bool { return w.kind == kind }) {
			t.Errorf("no test follows the remedy of %s", kind)
		}
		if !bytes.Contains(docs, []byte("\n| `"+kind+"` |")) {
			t.Errorf("the docs have no row for %s", kind)
		}
	}
}

// writeExternally announces one event for each destination, and ends the pipeline.
func (r *rig) writeExternally(name, folder string, destinations ...string) {
	r.must(os.MkdirAll(r.path(folder+"/"+commit.TempDir+name), 0o750))
	for i, destination := range destinations {
		key, data := fmt.Sprintf("%s%s/%010d-a-0", commit.TempDir, name, i), workload.Lines(i, i+1)
		r.must(os.WriteFile(r.path(folder+"/"+key), data, 0o600))
		result, err := json.Marshal(commit.FileResult{V: 1, Bundle: int64(i), Attempt: "a", Parts: 1, Destination: destination,
			Files: []commit.File{{Temp: key, Size: int64(len(data)), Records: 1, SHA256: commit.Checksum(data)}}})
		r.must(err)
		r.put(streams.Message{Subject: "millrace." + name + ".results." + commit.Token(destination), Data: result})
	}
	r.run(fmt.Sprint("end ", name, " --bundles ", len(destinations)))
}
