//go:build integration

package restore

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/proctest"
	"github.com/millrace/millrace/internal/testkit/releasetest"
)

func TestARestoredAccountGoesOn(t *testing.T) {
	for subject, source := range map[string]string{"orders": onOrders, "millrace.p.in": files} {
		t.Run(subject, func(t *testing.T) {
			r := newRig(t)
			r.run("create p" + source + counts)
			r.serve()
			r.workOff(subject, 1, 25)
			r.backUp("first")
			r.restore("first")
			r.serve()
			r.workOff(subject, 26, 33)
			r.backUp("second")
			r.restore("second")
			r.send(subject, 34, 50)
			r.serve()
			r.finish(span(1, 50))
			r.wantCounted(span(1, 50))
		})
	}
}

func TestWhatTheReleaseMadeIsBackedUpAfterAnUpgrade(t *testing.T) {
	r := newRig(t)
	today := r.program
	r.program = releasetest.Millrace(t)
	r.run("create p" + onOrders + counts)
	r.serve()
	r.workOff("orders", 1, 25)
	r.stop()

	r.program = today
	writer := r.start("writer")
	proctest.Eventually(t, "leases on the disk", func() bool {
		leases, err := r.js.Stream(t.Context(), "MILLRACE_LEASES")
		return err == nil && leases.CachedInfo().Config.Storage == jetstream.FileStorage
	})
	writer.Stop()
	r.backUp("backup")
	r.restore("backup")
	r.serve()
	r.send("orders", 26, 40)
	r.finish(span(1, 40))
	r.wantCounted(span(1, 40))
}

func TestARemadeSourceIsNotARestoredOne(t *testing.T) {
	for name, state := range map[string]string{"files": "", "state": counts} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.run("create p" + onOrders + state)
			r.serve()
			r.workOff("orders", 1, 25)
			r.run("pause p")
			r.backUp("backup")
			r.must(os.Rename(filepath.Join(r.Dir, "backup/ORDERS"), filepath.Join(r.Dir, "ORDERS")))
			r.restore("backup")
			r.makeOrders()
			r.send("orders", 101, 140)
			r.run("resume p")
			r.serve()
			halt := r.halt("deleted and made again")

			// The first way on is the stream's own backup.
			r.must(r.js.DeleteStream(t.Context(), "ORDERS"))
			r.tool("backup", "restore", "stream", "ORDERS")
			r.follow(halt, "update")
			r.workOff("orders", 26, 30)
			r.run("pause p")
			r.stop()

			r.must(r.js.DeleteStream(t.Context(), "ORDERS"))
			r.makeOrders()
			r.send("orders", 101, 140)
			r.run("resume p")
			r.serve()
			if halt = r.halt("deleted and made again"); state != "" {
				r.want("the saved state", idsIn(r.follow(halt, "state")), span(1, 30))
			}
			r.follow(halt, "create")
			if r.finish(span(1, 30, 101, 140), "with a seam"); state != "" {
				r.wantCounted(span(101, 140))
			}
		})
	}
}

func TestABackupThatIsOlderThanTheBucket(t *testing.T) {
	for subject, source := range map[string]string{"orders": onOrders, "millrace.p.in": files} {
		t.Run(subject, func(t *testing.T) {
			r := newRig(t)
			r.run("create p" + source + counts)
			r.serve()
			r.workOff(subject, 1, 25)
			r.backUp("backup")
			r.run("update p --prefix later")
			r.workOff(subject, 26, 45)
			r.workOff(subject, 46, 48) // after the last commit, and so only in a temp object
			r.restore("backup")
			r.send(subject, 101, 160) // these take the lost ones' sequences
			r.services = append(r.services, r.start("writer"), r.start("finalizer"))
			r.follow(r.halt("NATS has lost"), "create", "with a seam: it goes on from sequence 26", "unclaimed")
			r.services = append(r.services, r.start("keyed-worker")) // only now, as a NATS before 2.15 needs
			r.finish(span(1, 45, 101, 160), "with a seam")
			r.want("what was kept aside", r.ids("out/_millrace/unclaimed"), span(46, 48))
			r.wantCounted(span(1, 25, 101, 160))
			r.run("spec p", "prefix: later")
		})
	}
}

type keyedKind struct{ name, subject, flags string }

// keyedKinds are the ways in which a keyed stage reads a source.
var keyedKinds = []keyedKind{
	{"a stream", "orders", " --stream ORDERS"},
	{"its own", "millrace.p.in", ""},
	{"unshuffled", "millrace.p.in.0", " --skip-shuffle --key-groups 1"},
}

func TestTheKeyedStageGoesOnBeforeTheFilesHalt(t *testing.T) {
	t.Parallel()
	for _, c := range keyedKinds {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			r.run("create p" + files + counts + c.flags)
			r.serve()
			r.workOff(c.subject, 1, 25)
			r.run("pause p")
			r.backUp("backup")
			r.run("resume p")
			r.workOff(c.subject, 26, 45)
			r.run("pause p")
			r.restore("backup")
			r.run("resume p")
			r.send(c.subject, 101, 110)
			worker := r.start("keyed-worker")
			proctest.Eventually(t, "the keyed stage to report the new events", func() bool {
				return strings.Contains(r.run("status p --json"), `"through":35`)
			})
			worker.Stop()
			r.serve()
			r.follow(r.halt("NATS has lost"), "create", "with a seam: it goes on from sequence 26")
			r.send(c.subject, 111, 130)
			r.finish(span(1, 45, 101, 130), "with a seam")
			r.wantCounted(span(1, 25, 101, 130))
		})
	}
}

// The tool backs streams up in the order of their names, so a pipeline's own source comes before its state.
func TestAStateThatIsAheadOfItsRestoredSourceHalts(t *testing.T) {
	t.Parallel()
	stream, own, unshuffled := keyedKinds[0], keyedKinds[1], keyedKinds[2]
	for name, c := range map[string]struct {
		keyedKind
		early string // the streams that lack the last four events
	}{
		"the report":                 {own, "_IN"},
		"the checkpoint":             {own, "MILLRACE _IN"},
		"the checkpoint on a stream": {stream, "MILLRACE ORDERS"},
		"the shuffle's logs":         {own, "MILLRACE _IN _META _STATE"},
		"the groups":                 {own, "MILLRACE _IN _META _SHUFFLE"},
		"an unshuffled group":        {unshuffled, "MILLRACE _IN"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.run("create p" + counts + c.flags)
			r.serve()
			r.workOff(c.subject, 1, 22)
			r.backUp("early")
			r.workOff(c.subject, 23, 26)
			r.stop()
			r.backUp("late")
			r.mix("late", "early", strings.Fields(c.early)...)
			r.restore("late")
			time.Sleep(2 * time.Second) // more than clocks are allowed to differ
			r.send(c.subject, 101, 120) // the first four take sequences that the stage has passed
			r.serve()
			halt := r.halt("restored without the message at sequence 26")
			r.follow(halt, "state")
			r.follow(halt, "create")
			r.run("wait p-rebuilt --timeout 80s")
			rebuilt := idsIn(r.run("state p-rebuilt"))
			r.want("the new events in the rebuilt state", slices.DeleteFunc(rebuilt, func(id int) bool { return id <= 22 }), span(101, 120))
		})
	}
}

// A report from an idle stage would pass for one of new messages, and have them trimmed.
func TestAStateThatIsAheadOfAQuietSourceReportsNothing(t *testing.T) {
	const subject = "millrace.p.in"
	r := newRig(t)
	r.run("create p" + files + counts)
	r.serve()
	r.workOff(subject, 1, 22)
	r.backUp("early")
	r.workOff(subject, 23, 26)
	r.backUp("late")
	r.workOff(subject, 27, 45)
	r.mix("late", "early", "_IN")
	r.restore("late")
	time.Sleep(2 * time.Second)
	worker := r.start("keyed-worker")
	halt := r.halt("restored without the message at sequence 26")
	worker.Stop()
	r.send(subject, 101, 120)
	r.fail(2, strings.TrimSuffix(r.quoted(halt, "create"), " --fresh-state"), "has messages up to sequence 26, which its source has lost")
}

// A stream that is backed up before the others lacks events that they have passed, and one
// that is backed up after them has been trimmed beyond what they know.
func TestStreamsThatAreNotOfOneMoment(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ subject, into, from, stream string }{
		{"orders", "late", "early", "_CUTS"}, {"orders", "late", "early", "_RESULTS"}, {"orders", "late", "early", "_META"},
		{"orders", "late", "early", "ORDERS"}, {"orders", "early", "late", "_CUTS"}, {"orders", "early", "late", "MILLRACE"},
		{"millrace.p.in", "late", "early", "_CUTS"}, {"millrace.p.in", "late", "early", "_IN"},
	} {
		t.Run(strings.Join([]string{c.subject, c.stream, c.from}, " "), func(t *testing.T) {
			r := newRig(t)
			r.run("create p" + map[string]string{"orders": onOrders, "millrace.p.in": files}[c.subject])
			r.serve()
			r.workOff(c.subject, 1, 22)
			r.backUp("early")
			last := 26 // with no commit since, so that the bucket is not ahead
			if r.workOff(c.subject, 23, last); c.stream == "_META" {
				last = 36
				r.workOff(c.subject, 27, last)
			}
			r.stop()
			r.backUp("late")
			r.mix(c.into, c.from, c.stream)
			if c.into == "early" {
				r.mix(c.into, c.from, "ORDERS")
			}
			r.restore(c.into)
			r.send(c.subject, 101, 120)
			r.serve()
			r.follow(r.halt("NATS has lost"), "create")
			r.finish(span(1, last, 101, 120))
		})
	}
}

func TestADeletedStreamOfThePipelineIsMadeAgain(t *testing.T) {
	r := newRig(t)
	r.run("create p" + onOrders + counts)
	r.serve()
	r.workOff("orders", 1, 25)
	r.stop()
	for _, name := range natstest.StreamNames(t, r.js) {
		if strings.HasSuffix(name, "_RESULTS") {
			r.must(r.js.DeleteStream(t.Context(), name))
		}
	}
	r.send("orders", 26, 40)
	r.serve()
	r.follow(r.halt("it was deleted"), "create")
	r.finish(span(1, 40))
	r.wantCounted(span(1, 40))
}

func TestALostTarget(t *testing.T) {
	r := newRig(t)
	r.run("create p" + files)
	r.serve()
	r.workOff("millrace.p.in", 1, 25)
	r.stop()
	r.must(os.Rename(filepath.Join(r.Dir, "out"), filepath.Join(r.Dir, "away")))
	r.send("millrace.p.in", 26, 27)
	refusal := r.fail(2, "run --follow --name p"+files, "has lost its target")
	r.follow(refusal, "run")
	rescued := r.ids("out-rescued") // also those before, unless the finalizer had trimmed them when it stopped
	r.want("the rescue", rescued, span(min(26, 28-len(rescued)), 27))

	finalizer := r.start("finalizer")
	halt := r.halt("has no _millrace/owner")
	finalizer.Stop()
	r.must(errors.Join(os.RemoveAll(filepath.Join(r.Dir, "out")), os.Rename(filepath.Join(r.Dir, "away"), filepath.Join(r.Dir, "out"))))
	r.follow(halt, "update")
	r.serve()
	r.finish(span(1, 27))
}
