package limitstest

import (
	"flag"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

func smallMessages(o *server.Options) { o.MaxPayload = 64 << 10 }

// lines returns the events first to last, as a file holds them.
func lines(first, last int) string {
	var text strings.Builder
	for id := first; id <= last; id++ {
		fmt.Fprintf(&text, "%s\n", event(id))
	}
	return text.String()
}

var manyGroups = flag.Int("key-groups", 2048, "for the test with small messages, whose max_payload is 64KB at 32768")

func TestARunFitsAServersLimits(t *testing.T) {
	t.Parallel()
	const events = 600
	for name, c := range map[string]struct {
		configure func(*server.Options)
		flags     string
	}{
		"max_payload and destinations": {smallMessages, "--destination id={id}"},
		"max_payload and shards":       {smallMessages, "--shards 600"},
		"max_payload and key groups":   {func(o *server.Options) { o.MaxPayload = int32(max(2**manyGroups, 8<<10)) }, fmt.Sprint("--key-groups ", *manyGroups)},
		"max_request_batch":            {func(o *server.Options) { o.JetStreamLimits.MaxRequestBatch, o.JetStreamLimits.MaxAckPending = 7, 2 }, ""},
		"max_bytes_required":           {account(t, "max_file: 256MB, max_mem: 8MB, max_bytes_required: true, disk_max_stream_bytes: 16MB"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.configure)
			r.run("create p" + bothStages + c.flags)
			r.send("millrace.p.in", 1, events)
			r.serve()
			r.start("keyed-worker") // with a share of the groups, it reads through filters
			r.run("wait p --timeout 80s")
			if k := r.status("p").Stages[1].Keyed; len(k.Workers) > 2 {
				t.Errorf("status shows %d workers", len(k.Workers))
			}
			r.finish(ids(1, events))
			if announced, files := r.announced(), r.verify("out").Files; announced != files {
				t.Errorf("%d of %d files were announced", announced, files)
			}
		})
	}
}

// announced counts the files in p's committed events.
func (r *rig) announced() (files int64) {
	name, err := r.js.StreamNameBySubject(r.t.Context(), "millrace.p.committed")
	r.must(err)
	committed := streams.Bind(r.js, name)
	info, err := committed.Info(r.t.Context())
	r.must(err)
	for m, err := range committed.Messages(r.t.Context(), streams.Range{To: info.State.LastSeq}) {
		r.must(err)
		e, err := commit.DecodeEvent(m.Data)
		r.must(err)
		files += int64(len(e.Files))
	}
	return files
}

func TestAStreamsLimitOnInactiveConsumers(t *testing.T) {
	r := newRig(t)
	r.stream(jetstream.StreamConfig{ConsumerLimits: jetstream.StreamConsumerLimits{InactiveThreshold: time.Second}})
	r.send("orders.0", 1, 10)
	r.run("run --name p --stream ORDERS" + bothStages)
	r.want("files", r.written(), ids(1, 10))
	r.want("state", r.counted(), ids(1, 10))
}

func TestMaxStreamsIsNamed(t *testing.T) {
	r := newRig(t, account(t, "max_streams: 7"))
	r.write("in.jsonl", lines(1, 3))
	r.fail(1, "run in.jsonl --name p"+bothStages, "max_streams")
	r.run("run in.jsonl --name p --to out") // the failed one has left no stream behind
	r.want("files", r.written(), ids(1, 3))
}

func TestAPipelineWithOneKeyGroupStopsNoWorker(t *testing.T) {
	r := newRig(t)
	r.run("create p --key key --aggregate count")
	r.run("create tiny --key key --aggregate count --key-groups 1")
	r.send("millrace.p.in", 1, 20)
	r.send("millrace.tiny.in", 1, 5)
	workers := []*proctest.Process{r.start("keyed-worker --index 0 --parallelism 2"), r.start("keyed-worker --index 1 --parallelism 2")}
	r.run("wait p --timeout 80s")
	r.want("state", r.counted(), ids(1, 20))

	const advice = "keyed-worker --pipeline tiny"
	natstest.Eventually(t, "status to name the way on", func() bool { return strings.Contains(r.run("status tiny"), "`millrace "+advice+"`") })
	r.start(advice)
	r.run("wait tiny --timeout 80s")
	for _, w := range workers {
		w.Stop()
	}
}

// twoDomains returns a rig on the domain hub, to which a leaf with the domain edge is linked.
func twoDomains(t *testing.T, deny ...string) *rig {
	port := natstest.FreePorts(t, 1)[0]
	r := newRig(t, func(o *server.Options) {
		o.JetStreamDomain, o.LeafNode.Host, o.LeafNode.Port = "hub", "127.0.0.1", port
	})
	r.leaf = natstest.Start(t, func(o *server.Options) {
		hub := &url.URL{Scheme: "nats", Host: fmt.Sprint("127.0.0.1:", port)}
		o.ServerName, o.JetStreamDomain = "leaf", "edge"
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{hub}, DenyImports: deny, DenyExports: deny}}
	})
	edge, err := jetstream.NewWithDomain(r.js.Conn(), "edge")
	r.must(err)
	natstest.Eventually(t, "the leaf link", func() bool { _, err := edge.AccountInfo(t.Context()); return err == nil })
	return r
}

func TestASecondDomainIsRefusedAndHintsKeepTheFirst(t *testing.T) {
	r := twoDomains(t)
	edge, err := jetstream.NewWithDomain(r.js.Conn(), "edge")
	r.must(err)
	stream, err := edge.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	r.must(err)
	const run = "run --js-domain edge --name p --stream ORDERS --key key --aggregate count"
	r.run("create p --js-domain edge --stream ORDERS --key key --aggregate count")
	r.fail(2, "create other --to out", "another JetStream domain", "deny_imports")
	r.fail(2, "writer", "another JetStream domain")

	r.send("orders.0", 1, 5)
	r.purge(stream, 3)
	r.follow(r.fail(1, run+" --follow", "--accept-gap --js-domain edge`"), 0)
	r.says(r.run(run), "3 records", "`millrace state p --js-domain edge`")
}

func TestDomainsThatDoNotShareSubjectsEachHaveAMillrace(t *testing.T) {
	r := twoDomains(t, "millrace.>")
	r.write("in.jsonl", lines(1, 3))
	r.run("run in.jsonl --name p --to out")
	r.run("run in.jsonl --name p --to other --server " + r.leaf.URL())
	r.want("files", r.written(), ids(1, 3))
}
