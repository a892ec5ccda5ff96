//go:build integration

package release

import (
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

func TestCountingEmptyMessagesLeavesAPipelineToTheRelease(t *testing.T) {
	t.Parallel()
	server := proctest.StartNATS(t)
	released, today := builds(t, proctest.NewShell(t, "NATS_URL="+server.URL()))
	js := server.JetStream()
	streamOf(t, js, "S", 0)
	today.run("create p --stream S --to lake --key k --aggregate count --key-groups 1 --skip-shuffle")
	for i, b := range []build{today, released} {
		for _, body := range []string{`{"k":"a"}`, ""} {
			_, err := js.Publish(t.Context(), "S.0", []byte(body))
			must(t, err)
		}
		running := serve(b)
		b.run("wait p")
		if status := today.run("status p"); i == 0 && !strings.Contains(status, "1 of the messages") {
			t.Errorf("no empty message in\n%s", status)
		}
		running.each((*proctest.Process).Stop)
	}
	if state := released.run("state p"); !strings.Contains(state, `"count":2`) {
		t.Errorf("the state is %s", state)
	}
}

func TestOnlyANewPipelineExpandsBodies(t *testing.T) {
	t.Parallel()
	server := proctest.StartNATS(t)
	released, today := builds(t, proctest.NewShell(t, "NATS_URL="+server.URL()))
	js := server.JetStream()
	streamOf(t, js, "S", 0)
	const settings = " --stream S --key k --aggregate count --key-groups 1"
	released.run("create old" + settings)
	today.run("create new" + settings)
	released.run("state new")
	_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: "S.0", Header: nats.Header{"Content-Encoding": {"s2"}}, Data: s2.Encode(nil, []byte(`{"k":"a","n":1}`))})
	must(t, err)
	today.start("keyed-worker")
	today.run("wait old")
	today.run("wait new")
	if state, letters := released.run("state old"), released.run("dead-letters old"); state != "" || letters == "" {
		t.Errorf("the release's pipeline has the state %q and the letters %q", state, letters)
	}
	if p := released.start("state new"); p.Wait() == 0 || !strings.Contains(today.run("state new"), `"count":1`) {
		t.Errorf("the new pipeline has the state %q, and the release reads %q", today.run("state new"), p.Stdout())
	}
}
