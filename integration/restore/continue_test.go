//go:build integration

package restore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/internal/testkit/proctest"
	"github.com/millrace/millrace/internal/testkit/releasetest"
)

func TestTheAdviceAfterALostNATSKeepsEveryFile(t *testing.T) {
	r := newRig(t)
	r.run("create p" + files)
	r.serve()
	r.workOff("millrace.p.in", 1, 25)
	r.stop()
	r.newNATS()
	refusal := r.fail(2, "run --follow --name p"+files, "which this NATS does not have")
	if other := r.fail(2, "create q"+files); r.quoted(other, "create") != r.quoted(refusal, "create") {
		t.Errorf("create advises otherwise: %s", other)
	}
	r.follow(refusal, "create", "with a seam")
	r.fail(2, r.quoted(refusal, "create"), "is alive")

	// The command that made it runs it again. A late event gets a pane of its own.
	r.services = append(r.services, r.start("run --follow --name p"+files))
	r.send("millrace.p.in", 26, 40)
	r.send("millrace.p.in", 0, 0)
	r.send("millrace.p.in", 1, 1)
	r.finish(span(0, 1, 1, 40), "with a seam")
}

func TestADeletedPipelineGoesOnWithItsRevisionsGapsAndSettledLetters(t *testing.T) {
	r := newRig(t)
	r.run("create p" + onOrders + counts + "--format csv --evolve")
	r.serve()
	r.workOff("orders", 1, 15)
	r.stop()
	r.send("orders", 16, 19)
	orders, err := r.js.Stream(t.Context(), "ORDERS")
	r.must(err)
	r.must(orders.Purge(t.Context()))
	r.serve()
	r.send("orders", 20, 25)
	r.follow(r.halt("were removed"), "update")
	r.run("wait p --timeout 80s")
	r.run("update p --window 2h --prefix later")
	r.run("dead-letters p --stage files --discard")
	r.workOff("orders", 26, 45)
	r.workOff("orders", 46, 49)
	r.run("delete p")

	r.fail(2, "create p --continue --to out", "--fresh-state")
	r.fail(2, "create p --continue --to out --fresh-state --start new", "would lose or double")
	r.fail(2, "create p --continue --to out --fresh-state --window 1h", "millrace update p")
	r.fail(2, "create p --continue --to out --fresh-state --key t", "other settings")
	r.run("create p --continue --to out --fresh-state --window 2h", "begins empty, at sequence 46")
	r.run("spec p", "prefix: later", "window: 2h")
	r.run("wait p --timeout 80s")
	r.want("the pending letters", idsIn(r.run("dead-letters p --stage files --pending --raw")), span(28, 28, 35, 35, 42, 42, 49, 49))
	r.run("dead-letters p --stage files --discard")
	r.send("orders", 50, 70)
	r.finish(span(1, 15, 20, 70), "16 to 19")
	r.wantCounted(span(46, 70))
	r.want("the letters pending in the end", idsIn(r.run("dead-letters out --pending --raw")), span(56, 56, 63, 63, 70, 70))
	r.run("status p --json", `"revisions"`, `"first":16,"last":19`)
}

func TestAnUpdateThatNoCommitFollowedSurvives(t *testing.T) {
	r := newRig(t)
	r.run("create p" + onOrders)
	r.serve()
	r.workOff("orders", 1, 15)
	r.run("pause p")
	r.run("update p --prefix later")
	proctest.Eventually(t, "the note", func() bool {
		notes, _ := filepath.Glob(filepath.Join(r.Dir, "out/_millrace/states/*/*.state"))
		return len(notes) > 0
	})
	r.run("delete p")
	r.run("create --continue --to out", "Pipeline p is ready")
	r.run("spec p", "prefix: later")
	r.send("orders", 16, 20)
	r.finish(span(1, 20))
}

func TestDedupeAndOutputsGoOnWithFreshState(t *testing.T) {
	t.Run("dedupe", func(t *testing.T) {
		r := newRig(t)
		r.run("create p --dedupe id" + onOrders)
		r.serve()
		r.workOff("orders", 1, 25)
		r.run("delete p")
		r.fail(2, "create p --continue --to out", "--fresh-state")
		r.run("create p --continue --to out --fresh-state")
		r.send("orders", 26, 30)
		r.send("orders", 26, 27)
		r.finish(span(1, 30))
	})
	t.Run("outputs", func(t *testing.T) {
		r := newRig(t)
		r.run("create p --stream ORDERS --to out --window 1h --write outputs --emit changes" + counts)
		r.serve()
		r.workOff("orders", 1, 5)
		r.run("pause p")
		r.run("delete p")
		r.fail(2, "create p --continue --to out --fresh-state", "--start")
		r.run("create p --continue --to out --fresh-state --start 6", "with a seam", "from sequence 6.")
		r.send("orders", 6, 9)
		r.finish(span(1, 9))
	})
}

func TestATableGoesOnWithItsReplays(t *testing.T) {
	r := newRig(t)
	r.run("create p --table iceberg --columns id:int,t:timestamp" + onOrders)
	r.serve()
	r.workOff("orders", 1, 25)
	mend := func(id int) string {
		return fmt.Sprintf(`dead-letters p | grep 'id\\":%d,' | sed s/never/2020-01-01T00:00:00Z/g | %s replay p -`, id, r.program)
	}
	r.run(mend(7), "Replayed 1")
	r.run("pause p")
	r.run("delete p")
	r.run("create p --continue --to out")
	r.run(mend(7), "already")
	r.run(mend(14), "Replayed 1")
	r.send("orders", 26, 27)
	r.run("end p")
	r.run("wait p --timeout 80s")
	r.run("verify out", "OK: 26 records")
}

func TestAnotherStreamNeedsAStart(t *testing.T) {
	r := newRig(t)
	r.run("create p" + onOrders)
	r.serve()
	r.workOff("orders", 1, 25)
	old := *r
	r.newNATS()
	r.fail(2, "create p --continue --to out", "no such stream")
	r.makeOrders()
	r.send("orders", 101, 140)
	r.fail(2, "create p --continue --to out", "is another", "--start")
	r.run("create p --continue --to out --start 11", "goes on from sequence 11")

	// The old pipeline is still alive, and commits nothing more.
	old.send("orders", 26, 40)
	old.run("end p")
	old.follow(old.halt("has taken it over"), "run")
	r.want("the rescue", r.ids("out-rescued"), span(1, 40))
	old.stop()
	r.serve()
	r.finish(span(1, 25, 111, 140), "with a seam")
}

func TestAnEndedPipelineGoesOn(t *testing.T) {
	r := newRig(t)
	r.send("orders", 1, 25)
	r.run("run --name p" + onOrders)
	r.run("run --name whole --stream ORDERS --to whole")
	r.send("orders", 26, 40)
	r.says(r.fail(1, "run --name p"+onOrders), "--start 26 and another --to and --name")
	r.run("run --name next --stream ORDERS --start 26 --to next")
	r.want("the next target", r.ids("next"), span(26, 40))

	refusal := r.fail(2, "create p --continue --to out", "has ended")
	r.follow(refusal, "wait")
	r.follow(refusal, "delete")
	r.run("create p --continue --to out")
	r.run("verify out", "has not finished")
	r.serve()
	r.finish(span(1, 40))

	r.run("delete whole")
	r.fail(2, "create whole --continue --to whole", "is complete")
	r.run("verify whole")
}

func TestAPipelineThatHasCommittedNothingGoesOn(t *testing.T) {
	r := newRig(t)
	r.run("create p --stream ORDERS --to out --time t --destination %H")
	r.serve()
	r.workOff("orders", 1, 25)
	r.stop()
	r.run("delete p")
	r.run("create p --continue --to out", "from sequence 1.")
	r.serve()
	r.finish(span(1, 25))
}

func TestADamagedTargetIsNamed(t *testing.T) {
	r := newRig(t)
	r.run("create p" + onOrders)
	r.serve()
	r.workOff("orders", 1, 15)
	r.workOff("orders", 16, 35)
	r.stop()
	r.run("delete p")
	r.fail(2, "create p --continue --to nowhere", "no _millrace/")

	var temp string
	for _, pattern := range []string{"owner", "manifests/*0.manifest", "manifests/*2.manifest", "plans/*/*1.plan", "temp/p/*/*"} {
		found, err := filepath.Glob(filepath.Join(r.Dir, "out/_millrace", pattern))
		if r.must(err); len(found) == 0 {
			t.Fatalf("there is no %s", pattern)
		}
		temp = found[0]
		data, err := os.ReadFile(temp)
		r.must(errors.Join(err, os.Remove(temp), os.WriteFile(temp, data[:len(data)/2], 0o600)))
		refused := r.start("create p --continue --to out")
		if refused.Wait() == 0 {
			t.Fatalf("%s was passed over", pattern)
		}
		r.says(refused.Stderr(), filepath.Base(temp))
		r.must(os.WriteFile(temp, data, 0o600))
	}
	r.fail(1, "status p", "no such pipeline")

	r.must(os.Remove(temp))
	r.fail(2, "create p --continue --to out", "5 records among source sequences 16 to 35", "--start 36")
	r.run("create p --continue --to out --start 36", "without the 5 records")
	r.serve()
	r.send("orders", 36, 40)
	r.finish(span(1, 29, 35, 40), "without the 5 records")
}

// The release keeps neither settings nor a checkpoint in the target.
func TestATargetOfTheRelease(t *testing.T) {
	// With no window left open its manifests say all, and else they leave 6 records in doubt.
	t.Run("exact", func(t *testing.T) {
		r := newRig(t)
		today := r.program
		r.program = releasetest.Millrace(t)
		r.send("orders", 1, 25)
		r.run("run --name p --format csv" + onOrders)
		r.run("delete p")

		r.program = today
		r.fail(2, "create p --continue --to out --yes", "give the flags")
		r.fail(2, "create p --continue --yes --format csv"+onOrders, "--columns")
		r.fail(2, "create p --continue --format csv --columns id,t"+onOrders, "must be stopped", "--yes")
		r.run("create p --continue --yes --format csv --columns id,t"+onOrders, "from sequence 26")
		r.serve()
		r.send("orders", 26, 40)
		r.send("orders", 1, 1)
		r.finish(span(1, 1, 1, 40))
	})
	t.Run("in doubt", func(t *testing.T) {
		r := newRig(t)
		today := r.program
		r.program = releasetest.Millrace(t)
		r.run("create p" + onOrders)
		r.serve()
		r.workOff("orders", 1, 26)
		r.backUp("backup")
		old := *r

		r.program = today
		r.newNATS()
		r.tool("backup", "restore", "stream", "backup/ORDERS")
		r.fail(2, "create p --continue --yes"+onOrders, "6 records among source sequences 1 to 26", "--start 27")
		r.run("create p --continue --yes --start 27"+onOrders, "without the 6 records")
		r.want("what was kept aside", r.ids("out/_millrace/unclaimed"), span(20, 20, 22, 26))

		// Had it not been stopped, the release commits nothing more.
		old.send("orders", 27, 40)
		old.run("end p")
		old.halt("no longer this pipeline's")
		old.stop()
		r.serve()
		r.send("orders", 27, 40)
		r.finish(span(1, 19, 21, 21, 27, 40), "without the 6 records")
	})
}
