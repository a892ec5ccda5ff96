package main

import (
	"bytes"
	"os"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/pipeline/control"
)

const servicesPeak = "Largest service's peak MiB"

func replayJobs() []job {
	j := job{name: "replay", title: "100,000 mended dead letters, from the start of replay until wait returns"}
	for _, s := range []side{
		{"files", replay(control.Files), often},
		{"keyed", replay(control.Keyed), often},
		{"skip-shuffle", replay(control.Keyed, "--skip-shuffle"), often},
	} {
		j.sides = append(j.sides, s)
		j.figures = append(j.figures, absolute(s.name, seconds, atMost(10)), absolute(s.name, peak, atMost(200)), absolute(s.name, servicesPeak, atMost(200)))
	}
	return []job{j}
}

// replay breaks every event, and has one stage take them all again, mended.
func replay(stage control.Stage, more ...string) func(*trial) {
	const pack, broken = 100, "#broken#"
	return func(t *trial) {
		c, w, to := t.startNATS(1, synced), t.sized(events(100_000)), ""
		settings, serving := flags(countAndSum), []string{control.KeyedWorker}
		if stage == control.Files {
			to = t.s3Target()
			settings, serving = append(flags(gzipByType), "--to", to), []string{control.Writer, control.Finalizer}
		}
		t.command(c, "create", pipeline, append(settings, more...)...)
		subject := c.pipeline(pipeline).In().Group(0)
		c.load(func(send func(*nats.Msg)) {
			for first := 0; first < w.events; first += pack {
				var lines []byte
				for i := first; i < min(first+pack, w.events); i++ {
					lines = append(w.appendJSON(append(lines, broken...), i), '\n')
				}
				send(message(subject, lines, true))
			}
		})
		start := func() (services []*process) {
			for _, role := range serving {
				services = append(services, t.service(c, role).awaitReady())
			}
			t.command(c, "wait", pipeline)
			return services
		}
		for _, service := range start() {
			service.stop() // so that the peaks are the replay's
		}
		services, mended := start(), t.path("mended")
		t.must(os.WriteFile(mended, bytes.ReplaceAll(t.command(c, "dead-letters", pipeline).output(), []byte(broken), nil), 0o600))

		t.measure(w.events, func() *process {
			command := t.exec("sh", slices.Concat([]string{"-c", `exec "$@" < "$0"`, mended, t.millrace}, t.profiled("replay", pipeline, "-"), c.flags())...)
			t.command(c, "wait", pipeline)
			return command
		})
		var most float64
		for _, service := range services {
			most = max(most, service.peak())
		}
		t.record(servicesPeak, most)

		t.require(len(t.command(c, "dead-letters", pipeline, "--pending").output()) == 0, "letters are still pending")
		t.command(c, "end", pipeline)
		t.command(c, "wait", pipeline)
		if stage == control.Files {
			t.checkTarget(to, w)
		} else {
			t.checkState(t.command(c, "state", pipeline).output(), w)
		}
	}
}
