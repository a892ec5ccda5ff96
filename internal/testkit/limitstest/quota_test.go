package limitstest

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

var quotaGroups = flag.Int("quota-key-groups", 8, "for the test with a full quota; each costs room")

// padded is an event of about 4 KB, which does not compress.
func padded(id int) []byte {
	var pad strings.Builder
	for range 150 {
		pad.WriteString(rand.Text())
	}
	return fmt.Appendf(nil, `{"id":%d,"key":"k%d","pad":%q}`, id, id, &pad)
}

func underEachQuota(t *testing.T, test func(*rig)) {
	t.Parallel()
	for name, configure := range map[string]func(*server.Options){
		"account":            account(t, "max_file: 16MB, max_mem: 0"), // so that the leases need room too
		"server":             func(o *server.Options) { o.JetStreamMaxStore, o.JetStreamMaxMemory = 16<<20, 16<<20 },
		"max_bytes_required": account(t, "max_file: 96MB, max_bytes_required: true"),
	} {
		t.Run(name, func(t *testing.T) { test(newRig(t, configure)) })
	}
}

// The backlog is less than a bundle, and its publisher takes any room that comes free.
func TestAFullQuotaIsWorkedOff(t *testing.T) {
	underEachQuota(t, func(r *rig) {
		r.run(fmt.Sprint("create p", bothStages, "--key-groups ", *quotaGroups))
		sent := 0
		send := func(body []byte) (full bool) {
			_, err := r.js.Publish(context.Background(), "millrace.p.in", body)
			if err == nil {
				sent++
			} else if !streams.Full(err) {
				r.t.Error(err)
			}
			return err != nil
		}
		for !send(padded(sent + 1)) { //nolint:revive // until the quota is full
		}
		for !send(event(sent + 1)) { //nolint:revive // to the last byte
		}
		r.serve()
		goal := 2 * sent
		for start := time.Now(); sent < goal && time.Since(start) < natstest.Deadline; {
			if send(padded(sent + 1)) {
				time.Sleep(5 * time.Millisecond)
			}
		}
		if sent < goal {
			r.t.Fatalf("only %d of %d events found room:\n%s", sent, goal, r.run("status"))
		}
		r.finish(ids(1, sent))
	})
}

func TestARunTakesAnInputThatIsLargerThanTheQuota(t *testing.T) {
	underEachQuota(t, func(r *rig) {
		const events = 6000
		var text []byte
		for id := 1; id <= events; id++ {
			text = append(append(text, padded(id)...), '\n')
		}
		r.write("in.jsonl", string(text))
		r.run("run in.jsonl --to out")
		r.want("files", r.written(), ids(1, events))
	})
}
