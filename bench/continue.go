package main

import (
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
)

func continueJobs() []job {
	return []job{{
		"continue", "create --continue on a new NATS, after 10,000 commits",
		[]side{{"minio", takeOver(10_000, (*trial).s3Target), once}, {"directory", takeOver(10_000, inDirectory), once}},
		[]figure{absolute("minio", seconds, atMost(5)), absolute("directory", seconds, atMost(5))},
	}}
}

// takeOver times the command alone, on a target whose pipeline was killed with a window open.
func takeOver(full int, target func(*trial) string) func(*trial) {
	const stride = 25
	return func(t *trial) {
		c, to := t.startNATS(1, unsynced), target(t)
		t.command(c, "create", pipeline, append(flags(gzipByType+"--time at --window 1s --bundle-interval 10ms"), "--to", to)...)
		writer, finalizer := t.service(c, control.Writer), t.service(c, control.Finalizer)
		commits, f := watchFiles(c), t.newFeed(c, pipeline)
		for f.step = time.Second; f.events <= t.scaled(full); {
			f.send(stride, time.Now())
			t.await("the commits", func() bool { return len(commits.read()) >= f.events-1 })
		}
		writer.kill()
		finalizer.kill()

		c = t.startNATS(1, synced)
		t.measure(f.events, func() *process { return t.command(c, "create", pipeline, "--continue", "--to", to) })
		t.command(c, "end", pipeline)
		writer, finalizer = t.service(c, control.Writer), t.service(c, control.Finalizer)
		t.command(c, "wait", pipeline)
		writer.stop()
		finalizer.stop()
		t.checkTarget(to, f.workload)
	}
}
