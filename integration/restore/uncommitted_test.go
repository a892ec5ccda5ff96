//go:build integration

package restore

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

// These tests have the target ahead by something that is no commit.

// revise returns once the target has noted the revision.
func (r *rig) revise(flags string) {
	r.t.Helper()
	r.run("update p " + flags)
	r.run("wait p --timeout 80s")
	proctest.Eventually(r.t, "the note", func() bool {
		notes, _ := filepath.Glob(filepath.Join(r.Dir, "out/_millrace/states/*/*.state"))
		return len(notes) > 0
	})
}

func TestPanesDoNotRepeatAfterARevisionThatCommittedNothing(t *testing.T) {
	r := newRig(t)
	r.run("create p --stream ORDERS --to out --time t --window 1s --lateness 1s")
	r.serve()
	r.workOff("orders", 10, 10)
	proctest.Eventually(t, "a commit", func() bool { return strings.Contains(r.run("status p --json"), `"commits":1`) })
	r.revise("--window 1h")
	r.run("delete p")
	r.run("create p --continue --to out")
	r.send("orders", 11, 12) // whose hour starts with the second that has a file
	r.finish(span(10, 12))
}

func TestABackupThatLacksOnlyARevision(t *testing.T) {
	r := newRig(t)
	r.run("create p" + onOrders)
	r.backUp("backup")
	r.serve()
	r.revise("--format csv --columns id,t")
	r.restore("backup")
	r.serve()
	r.follow(r.halt("has revision 2 in force"), "create")
	r.run("spec p", "format: csv")
	r.send("orders", 1, 15)
	r.finish(span(1, 15))
}

func TestABackupThatLacksOnlyWhatWaitsInTheTarget(t *testing.T) {
	r := newRig(t)
	r.run("create p" + files + counts)
	r.serve()
	r.workOff("millrace.p.in", 4, 7)
	r.backUp("backup")
	r.workOff("millrace.p.in", 8, 9)
	mend := func() {
		line := strings.ReplaceAll(r.run("dead-letters p --pending"), "never", "2020-01-01T00:00:07Z")
		r.Stdin = strings.NewReader(line)
		r.run("replay p -", "Replayed 1 dead letter")
		r.Stdin = nil
		r.run("wait p --timeout 80s")
	}
	mend()
	r.restore("backup")
	r.want("the pending letters", idsIn(r.run("dead-letters out --pending --raw")), span(7, 7))

	r.serve()
	r.follow(r.halt("NATS has lost writes", "temp objects"), "create", "unclaimed")
	r.want("what was kept aside", r.ids("out/_millrace/unclaimed"), span(7, 9))
	mend()
	r.send("millrace.p.in", 15, 16)
	r.finish(span(4, 7, 7, 7, 15, 16)) // 7 is a row, and a settled letter
	r.wantCounted(span(4, 7, 15, 16))
}
