//go:build integration

package release

import (
	"bytes"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

func TestTheReleaseRefusesWholeWhatUsesSomethingNew(t *testing.T) {
	t.Parallel()
	server := proctest.StartNATS(t)
	released, today := builds(t, proctest.NewShell(t, "NATS_URL="+server.URL()))
	ledger := oracle.NewLedger(workload())
	today.write("in.jsonl", ledger.Lines(0, batch))
	ledger.Ack(0, batch)
	streamOf(t, server.JetStream(), "S", 0)
	today.run("create both --emit changes --stream S" + windowed + aggregated)
	today.run("create plain --to plain" + aggregated)
	for id := range batch {
		_, err := server.JetStream().Publish(t.Context(), "S.0", ledger.Line(id))
		must(t, err)
	}
	specs, err := server.JetStream().Stream(t.Context(), "MILLRACE")
	must(t, err)
	before, err := specs.GetLastMsgForSubject(t.Context(), "millrace.both.spec")
	must(t, err)

	old := serve(released)
	for _, command := range []string{"publish plain in.jsonl", "end plain", "wait plain"} {
		released.run(command)
	}
	for _, command := range []string{"update both --file-size 1MiB", "update both", "end both", "wait both", "state both", "delete both"} {
		if p := released.start(command); p.Wait() == 0 || !strings.Contains(p.Stderr(), "version 2") {
			t.Errorf("the release's %s ends with %v: %s", command, p.State(), p.Stderr())
		}
	}
	after, err := specs.GetLastMsgForSubject(t.Context(), "millrace.both.spec")
	must(t, err)
	if !bytes.Equal(before.Data, after.Data) || has(today, "lake/_millrace/temp/*") || today.run("state both") != "" {
		t.Errorf("the release has touched the pipeline, whose state is %s", after.Data)
	}
	if text := today.run("status both"); strings.Count(text, "which this pipeline requires") != 3 {
		t.Errorf("with only the release's services, status says\n%s", text)
	}

	serve(today) // as its remedy says
	today.run("end both")
	today.run("wait both")
	checkBoth(today, ledger)
	old.each((*proctest.Process).Stop)
}

// streamOf makes a stream of the subjects NAME.*, which keeps so many messages.
func streamOf(t *testing.T, js jetstream.JetStream, name string, limit int64) {
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: []string{name + ".*"}, MaxMsgs: limit})
	must(t, err)
}

// A halt is stored as text, so today's status must find the way on in the release's words too.
func TestTheRemedyOfAHaltWorksWhicheverBuildHalted(t *testing.T) {
	t.Parallel()
	for _, halter := range []string{"release", "today"} {
		t.Run(halter, func(t *testing.T) {
			t.Parallel()
			server := proctest.StartNATS(t)
			js := server.JetStream()
			b, today := builds(t, proctest.NewShell(t, "NATS_URL="+server.URL()))
			if halter == "today" {
				b = today
			}
			streamOf(t, js, "S", 2)
			b.run("create gap --stream S --key key --aggregate count --key-groups 2")
			b.run("create strays --key key --aggregate count --skip-shuffle")
			b.run("create taken --to taken --shards 1")
			b.write("taken/part-00000-of-00001.jsonl", []byte("another's\n"))
			aligned := "millrace.strays.in." + strings.TrimSpace(b.run("key-group a"))
			for _, subject := range []string{"S.0", "S.0", "S.0", "millrace.strays.in.0", aligned, "millrace.taken.in"} {
				_, err := js.Publish(t.Context(), subject, []byte(`{"key":"a"}`))
				must(t, err)
			}
			b.run("end taken")
			halting := serve(b)
			for _, name := range []string{"gap", "strays", "taken"} {
				b.start("wait " + name).Want(1)
			}
			halting.each((*proctest.Process).Stop)

			serve(today)
			b.shell.Exec("mv", filepath.Join("taken", "part-00000-of-00001.jsonl"), "away").Want(0)
			remedies := regexp.MustCompile("(?m)^  remedy: .*`millrace ([^`]+)`").FindAllStringSubmatch(today.run("status"), -1)
			if len(remedies) != 3 {
				t.Fatalf("the remedies are %q", remedies)
			}
			for _, remedy := range remedies {
				today.run(remedy[1])
			}
			for _, want := range [][3]string{{"gap", "state gap", `"count":2`}, {"strays", "state strays", `"count":1`}, {"taken", "verify taken", "1 record"}} {
				today.run("wait " + want[0])
				if got := today.run(want[1]); !strings.Contains(got, want[2]) {
					t.Errorf("after the remedy, %s prints %s", want[1], got)
				}
			}
		})
	}
}
