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
	"github.com/millrace/millrace/internal/pipeline/layout"
)

const (
	resumed       = "Seconds to go on"
	resumedMedian = "The same, median"

	natsLeader = "nats-leader-of-3"
	minioName  = "minio"
	// serviceKills is how often a service is killed in one run, of which the longest stall counts.
	serviceKills = 3
)

// A killing says who dies, and among whom.
type killing struct {
	victim string
	// standby starts the victim's successor before the kill. Otherwise it is started at once
	// after it, as a supervisor would. Only the node of a cluster stays dead.
	standby         bool
	cluster, dedupe bool
}

func killJob() job {
	kills := job{name: "kill", title: "From a SIGKILL, at 10,000 events a second, until both stages have passed an event that came after it"}
	add := func(name string, k killing, seconds float64) {
		kills.sides = append(kills.sides, side{name, k.run, once})
		kills.figures = append(kills.figures, absolute(name, resumed, atMost(seconds)))
	}
	add("nobody", killing{}, 2)
	for _, role := range roles() {
		add(role, killing{victim: role}, 2)
		add(role+"-standby", killing{victim: role, standby: true}, 2)
		add(role+"-cluster", killing{victim: role, cluster: true}, 2)
	}
	add("dedupe", killing{victim: control.Writer, dedupe: true}, 2)
	add(natsServer, killing{victim: natsServer}, 5)
	add(natsLeader, killing{victim: natsLeader, cluster: true}, 5)
	add(minioName, killing{victim: minioName}, 5)
	return kills
}

func (k killing) run(t *trial) {
	nodes, kills, more := 1, 1, []string(nil)
	if k.cluster {
		nodes = 3
	}
	if k.victim == "" || slices.Contains(roles(), k.victim) {
		kills = serviceKills
	}
	if k.dedupe {
		more = []string{"--dedupe", "id"}
	}
	c, to := t.startNATS(nodes, synced), t.s3Target()
	t.createBothStages(c, pipeline, to, "1s", more...)
	processes := map[string]*process{natsServer: c.nodes[0], minioName: t.job.bucket.server}
	for _, role := range roles() {
		processes[role] = t.service(c, role).awaitReady() // the writer is first, and so reads for --dedupe
	}
	p, f := c.pipeline(pipeline), t.newFeed(c, pipeline)
	f.untilPassed(p)

	var stalls []float64
	for range kills {
		var successor *process
		if k.standby {
			successor = t.service(c, k.victim).awaitReady()
		}
		f.during(time.Second)
		names := c.streamNames()
		switch k.victim {
		case natsLeader:
			processes[k.victim] = c.leader(p.In().Name())
		case control.Writer:
			f.untilBundleHeld(p)
		}
		start := time.Now()
		if victim := processes[k.victim]; victim != nil {
			if victim.kill(); !k.standby && k.victim != natsLeader {
				successor = victim.again()
			}
			processes[k.victim] = successor
		}
		t.job.bucket.server = processes[minioName]
		served := c.serving(names)
		f.untilPassed(p)
		stalls = append(stalls, time.Since(start).Seconds())
		if at := <-served; k.victim == natsLeader || k.victim == natsServer {
			t.record("Seconds until NATS serves", at.Sub(start).Seconds())
		}
	}
	slices.Sort(stalls)
	t.record(resumed, stalls[kills-1])
	t.record(resumedMedian, stalls[kills/2])
	f.finish()
	for _, role := range roles() {
		processes[role].stop()
	}
	f.checkState()
	t.checkTarget(to, f.workload)
}

// untilPassed publishes until both stages have passed its first event.
func (f *feed) untilPassed(p *control.Pipeline) {
	f.send(feedPerTick, time.Now())
	passed := passing(f.t.ctx, p, f.sent[len(f.sent)-1].seq)
	// On a machine that cannot keep up, a feed without end would bury that event.
	giveUp := time.Now().Add(10 * time.Second)
	f.until(func() bool { return passed.Load() || time.Now().After(giveUp) })
	f.t.await("both stages to pass an event", passed.Load)
}

// untilBundleHeld returns just after a writer has taken a bundle.
func (f *feed) untilBundleHeld(p *control.Pipeline) {
	queue, err := f.c.js.Consumer(f.t.ctx, p.Cuts().Name(), layout.WritersQueue)
	f.t.must(err)
	for before := queue.CachedInfo().Delivered.Consumer; ; f.send(feedPerTick, time.Now()) {
		for due := time.Now().Add(feedTick); time.Now().Before(due); time.Sleep(time.Millisecond) {
			info, err := queue.Info(f.t.ctx)
			if f.t.must(err); info.NumAckPending > 0 && info.Delivered.Consumer > before {
				return
			}
		}
	}
}

// passing returns a flag that is set once every stage has reported the sequence.
func passing(ctx context.Context, p *control.Pipeline, seq uint64) *atomic.Bool {
	var passed atomic.Bool
	go func() {
		for ; ctx.Err() == nil && !passed.Load(); time.Sleep(20 * time.Millisecond) {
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
