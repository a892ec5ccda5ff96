package main

import (
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
)

const (
	ready    = "ready s"
	idleSize = "idle MiB"
	idleCPU  = "idle % of a core"

	natsServer = "nats-server"
)

func roles() []string { return []string{control.Writer, control.Finalizer, control.KeyedWorker} }

func serviceJobs() []job {
	idling := job{
		name: "idle", title: "One process of each service, idle after 1,000 events to each pipeline",
		sides: []side{{"1-pipeline", idle(1, 1), once}, {"100-pipelines", idle(100, 1), once}, {"100-pipelines-twice", idle(100, 2), once}},
	}
	for _, role := range roles() {
		idling.figures = append(idling.figures,
			absolute("1-pipeline", role+" "+ready, atMost(1)),
			absolute("1-pipeline", role+" "+idleSize, atMost(50)),
			absolute("1-pipeline", role+" "+idleCPU, atMost(1)))
	}
	return []job{idling, killJob()}
}

func (t *trial) createBothStages(c *cluster, name, to, window string, more ...string) {
	t.command(c, "create", name, append(append(flags(gzipByType+countAndSum), more...), "--to", to, "--window", window, "--replicas", strconv.Itoa(len(c.nodes)))...)
}

// idle measures the first of so many processes of each service.
func idle(pipelines, copies int) func(*trial) {
	return func(t *trial) {
		c, out := t.startNATS(1, synced), t.path("out")
		var feeds []*feed
		for i := range max(min(pipelines, 2), t.scaled(pipelines)) {
			name := pipeline + strconv.Itoa(i)
			t.createBothStages(c, name, out+"/"+name, "1m")
			feeds = append(feeds, t.newFeed(c, name))
		}
		var services []*process
		for _, role := range roles() {
			start := time.Now()
			services = append(services, t.service(c, role).awaitReady())
			t.record(role+" "+ready, time.Since(start).Seconds())
		}
		var others []*process
		for _, role := range slices.Repeat(roles(), copies-1) {
			others = append(others, t.service(c, role).awaitReady())
		}
		start := time.Now()
		for _, f := range feeds {
			f.send(1000, start)
		}
		for _, f := range feeds {
			t.command(c, "wait", f.name)
		}
		t.record("seconds until all have caught up", time.Since(start).Seconds())

		t.sleep(t.scaledTime(5*time.Second, time.Second))
		watched, names := slices.Concat(services, c.nodes), append(roles(), natsServer)
		var before []float64
		for _, p := range watched {
			before = append(before, p.cpu())
		}
		period := t.scaledTime(10*time.Second, time.Second)
		t.sleep(period)
		for i, p := range watched {
			t.record(names[i]+" "+idleSize, p.resident())
			t.record(names[i]+" "+idleCPU, 100*(p.cpu()-before[i])/period.Seconds())
		}
		for _, f := range feeds {
			f.finish()
			f.checkState()
			t.checkFiles(out+"/"+f.name, f.workload)
		}
		for _, p := range slices.Concat(services, others) {
			p.stop()
		}
	}
}
