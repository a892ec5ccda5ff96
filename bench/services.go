package main

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
)

const (
	ready    = "ready s"
	idleSize = "idle MiB"
	idleCPU  = "idle % of a core"
	resumed  = "Seconds to go on"

	natsServer = "nats-server"
	natsLeader = "nats-leader-of-3"
	minioName  = "minio"
)

func roles() []string { return []string{control.Writer, control.Finalizer, control.KeyedWorker} }

func serviceJobs() []job {
	idling := job{
		name: "idle", title: "One process of each service, idle after 1,000 events to each pipeline",
		sides: []side{{"1-pipeline", idle(1), once}, {"100-pipelines", idle(100), once}},
	}
	for _, role := range roles() {
		idling.figures = append(idling.figures,
			absolute("1-pipeline", role+" "+ready, atMost(1)),
			absolute("1-pipeline", role+" "+idleSize, atMost(50)),
			absolute("1-pipeline", role+" "+idleCPU, atMost(1)))
	}
	kills := job{name: "kill", title: "From a SIGKILL, at 10,000 events a second, until both stages have passed an event that came after it"}
	for _, victim := range append(roles(), natsServer, natsLeader, minioName) {
		kills.sides = append(kills.sides, side{victim, kill(victim), once})
		kills.figures = append(kills.figures, absolute(victim, resumed, atMost(5)))
	}
	return []job{idling, kills}
}

func (t *trial) createBothStages(c *cluster, name, to, window string) {
	t.command(c, "create", name, append(flags(gzipByType+countAndSum), "--to", to, "--window", window, "--replicas", strconv.Itoa(len(c.nodes)))...)
}

func idle(pipelines int) func(*trial) {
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
		for _, p := range services {
			p.stop()
		}
	}
}

// kill starts the victim again at once, as a supervisor would. Only the node of
// a cluster stays dead, since the others must do without it.
func kill(victim string) func(*trial) {
	return func(t *trial) {
		nodes := 1
		if victim == natsLeader {
			nodes = 3
		}
		c, to := t.startNATS(nodes, synced), t.s3Target()
		t.createBothStages(c, pipeline, to, "1s")
		processes := map[string]*process{natsServer: c.nodes[0], minioName: t.job.bucket.server}
		for _, role := range roles() {
			processes[role] = t.service(c, role)
		}
		p, f := c.pipeline(pipeline), t.newFeed(c, pipeline)
		feedUntilPassed := func() {
			f.send(feedPerTick, time.Now())
			passed := passing(t.ctx, p, f.sent[len(f.sent)-1].seq)
			// On a machine that cannot keep up, a feed without end would bury that event.
			giveUp := time.Now().Add(10 * time.Second)
			f.until(func() bool { return passed.Load() || time.Now().After(giveUp) })
			t.await("both stages to pass an event", passed.Load)
		}
		feedUntilPassed()
		f.during(time.Second)
		if victim == natsLeader {
			processes[victim] = c.leader(p.In().Name())
		}

		names := c.streamNames()
		start := time.Now()
		processes[victim].kill()
		if victim != natsLeader {
			processes[victim] = processes[victim].again()
		}
		t.job.bucket.server = processes[minioName]
		served := c.serving(names)
		feedUntilPassed()
		t.record(resumed, time.Since(start).Seconds())
		if victim == natsLeader || victim == natsServer {
			t.record("Seconds until NATS serves", (<-served).Sub(start).Seconds())
		}
		f.finish()
		for _, role := range roles() {
			processes[role].stop()
		}
		f.checkState()
		t.checkTarget(to, f.workload)
	}
}

// passing returns a flag that is set once every stage has reported the sequence.
func passing(ctx context.Context, p *control.Pipeline, seq uint64) *atomic.Bool {
	var passed atomic.Bool
	go func() {
		for ; ctx.Err() == nil && !passed.Load(); time.Sleep(50 * time.Millisecond) {
			through, _, err := p.Reached(ctx)
			passed.Store(err == nil && through >= seq)
		}
	}()
	return &passed
}

func (c *cluster) streamNames() (names []string) {
	list := c.js.StreamNames(c.t.ctx)
	for name := range list.Name() {
		names = append(names, name)
	}
	c.t.must(list.Err())
	return names
}

// serving tells when each of the streams has had a leader that answers. Nothing
// can go on before that.
func (c *cluster) serving(names []string) <-chan time.Time {
	answers := func(name string) bool {
		ctx, cancel := context.WithTimeout(c.t.ctx, 100*time.Millisecond)
		defer cancel()
		reply, err := c.js.Conn().RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+name, []byte(`{"last_by_subj":"none"}`))
		return err == nil && bytes.Contains(reply.Data, []byte("no message found"))
	}
	served := make(chan time.Time, 1)
	go func() {
		for _, name := range names {
			for !answers(name) && c.t.ctx.Err() == nil {
				time.Sleep(20 * time.Millisecond)
			}
		}
		served <- time.Now()
	}()
	return served
}

func (c *cluster) leader(name string) *process {
	stream, err := c.js.Stream(c.t.ctx, name)
	c.t.must(err)
	node, err := strconv.Atoi(strings.TrimPrefix(stream.CachedInfo().Cluster.Leader, "n"))
	c.t.must(err)
	return c.nodes[node]
}
