//go:build integration

package chaos

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

func TestServerQuotaFillsAndIsFreed(t *testing.T) {
	t.Parallel()
	fillAndFree(t, proctest.StartNATS(t, "max_file_store: 64MB"), "insufficient resources")
}

func TestAccountQuotaFillsAndIsFreed(t *testing.T) {
	t.Parallel()
	server := proctest.StartNATS(t)
	node := server.Nodes[0]
	config, err := os.ReadFile(node.Config)
	must(t, err)
	const account = "accounts { TEAM { jetstream { max_file: 64MB }, users: [{user: team, password: dummy}] } }\nno_auth_user: team\n"
	must(t, os.WriteFile(node.Config, append(config, account...), 0o600))
	node.Restart()
	server.AwaitHealthy()
	fillAndFree(t, server, "resource limits exceeded")
}

// fillAndFree has another stream take all the room while both stages have a backlog.
// The services must say so, and go on by themselves once there is room.
func fillAndFree(t *testing.T, server *proctest.NATS, refusal string) {
	shell, js := proctest.NewShell(t, "NATS_URL="+server.URL()), server.JetStream()
	const bundleSize = 1 << 20 // less than this may wait for the end
	out := filepath.Join(shell.Dir, "out")
	shell.Run("millrace", "create", "events", "--to", out, "--bundle-size", strconv.Itoa(bundleSize), "--key", "key", "--aggregate", oracle.Aggregate)
	load := newLoad(t, js, "millrace.events.in", workload(1000, 0))
	services := []*proctest.Process{shell.Start("writer"), shell.Start("keyed-worker"), shell.Start("finalizer")}
	load.burst(20)
	shell.Run("millrace", "wait", "events")

	refused := func() bool { return strings.Contains(services[0].Stderr()+services[1].Stderr(), refusal) }
	sourceName, err := js.StreamNameBySubject(t.Context(), "millrace.events.in")
	must(t, err)
	source, err := js.Stream(t.Context(), sourceName)
	must(t, err)
	// A trim that was due at the pause can make room for the whole backlog.
	for try := 1; !refused(); try++ {
		if try > 10 {
			t.Fatal("no service reported the full quota")
		}
		for _, p := range services {
			p.Pause()
		}
		load.burst(50)
		fill(t, js)
		for _, p := range services {
			p.Resume()
		}
		proctest.Eventually(t, "a service to report the full quota, or the backlog to go", func() bool {
			info, err := source.Info(t.Context())
			return refused() || err == nil && info.State.Bytes < 2*bundleSize
		})
		must(t, js.DeleteStream(t.Context(), "BALLAST"))
	}

	load.burst(20)
	finish(shell, "events")
	for _, p := range services {
		p.Stop()
	}
	must(t, load.CheckFiles(oracle.Dir(out), 0))
	must(t, load.CheckAggregates(keyedResults(shell, "events")))
}

// fill makes the stream BALLAST, and publishes to it until not one byte fits, even in the room of the reserve.
func fill(t *testing.T, js jetstream.JetStream) {
	registry, err := js.Stream(t.Context(), "MILLRACE")
	must(t, err)
	must(t, registry.Purge(t.Context(), jetstream.WithPurgeSubject("millrace._.progress.reserve.*")))
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "BALLAST", Subjects: []string{"ballast"}})
	must(t, err)
	for size := 512 << 10; size > 0; {
		_, err := js.Publish(t.Context(), "ballast", make([]byte, size))
		if _, refused := errors.AsType[*jetstream.APIError](err); refused {
			size /= 2
		} else {
			must(t, err)
		}
	}
}
