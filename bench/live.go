package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
)

const (
	p99   = "p99 ms"
	worst = "Worst ms"
	// flat is the most that a ratio of two short timings may be, and still count as 1.
	flat = 1.25
)

func liveJobs() []job {
	var flatness []figure
	for _, name := range []string{"ms a commit", "writer MiB", "finalizer MiB", "KiB in NATS", "restart ms"} {
		flatness = append(flatness, figure{
			name: "Last ÷ first: " + name, of: cell{"millrace", "Last: " + name}, over: cell{"millrace", "First: " + name}, must: atMost(flat),
		})
	}
	return []job{{
		"latency", "From publish to committed state, at 10,000 events a second",
		[]side{
			{"shuffle", latency(synced, ""), once},
			{"16-key-groups", latency(synced, "--key-groups 16"), once},
			{"no-sync", latency(unsynced, ""), once},
			{"skip-shuffle-no-sync", latency(unsynced, "--skip-shuffle"), once},
		},
		[]figure{absolute("shuffle", p99, atMost(250)), absolute("skip-shuffle-no-sync", p99, atMost(250))},
	}, {
		"visible", "From a window's end to its files on MinIO, at 10,000 events a second",
		[]side{{"2s-windows", visible(2*time.Second, 6), once}, {"15s-windows", visible(15*time.Second, 2), once}},
		[]figure{absolute("2s-windows", worst, atMost(2000)), absolute("15s-windows", worst, atMost(2000))},
	}, {
		"commits", "The first and the last 1,000 of 10,000 commits of a continuous pipeline",
		[]side{{"millrace", manyCommits(10_000), once}}, flatness,
	}}
}

// A journal collects what a subscription sees.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal[T]) read() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clip(j.entries)
}

// follow hands over each message of a stream once it is stored.
func (c *cluster) follow(stream string, take func(jetstream.Msg) error) {
	consumer, err := c.js.OrderedConsumer(c.t.ctx, stream, jetstream.OrderedConsumerConfig{})
	c.t.must(err)
	reading, err := consumer.Consume(func(m jetstream.Msg) {
		if err := take(m); err != nil {
			c.t.cancel(fmt.Errorf("reading %s: %w", stream, err))
		}
	})
	c.t.must(err)
	c.t.cleanup(reading.Stop)
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

// A stateCommit says that a group's state held the source up to a sequence, at a time.
type stateCommit struct {
	subject string
	through uint64
	at      time.Time
}

// watchState notes each commit as a consumer of the state stream sees it.
func watchState(c *cluster, p *control.Pipeline) *journal[stateCommit] {
	commits, assembler := &journal[stateCommit]{}, p.States().Assembler()
	c.follow(p.States().Name(), func(m jetstream.Msg) error {
		entry, complete, err := assembler.Add(&streams.Message{Subject: m.Subject(), Header: m.Headers(), Data: m.Data()})
		if err != nil || !complete {
			return err
		}
		// A commit begins with its version and its source sequence.
		through, n := binary.Uvarint(entry.Data[1:])
		if entry.Data[0] != 1 || n <= 0 {
			return errors.New("a commit has a layout that the bench does not know")
		}
		commits.add(stateCommit{m.Subject(), through, time.Now()})
		return nil
	})
	return commits
}

func latency(sync syncing, settings string) func(*trial) {
	return func(t *trial) {
		c := t.startNATS(1, sync)
		t.command(c, "create", pipeline, flags(countAndSum+settings)...)
		p, worker, f := c.pipeline(pipeline), t.service(c, control.KeyedWorker), t.newFeed(c, pipeline)
		f.partitioned = p.Spec.SkipShuffle
		commits := watchState(c, p)
		f.during(time.Second)
		t.command(c, "wait", pipeline) // the worker has its groups
		first := f.events
		f.during(t.scaledTime(10*time.Second, time.Second))
		last := f.events
		f.during(time.Second) // or the end would hurry the last events
		f.finish()

		var delays []float64
		t.await("the last commits to be seen", func() (all bool) {
			byGroup := map[string][]stateCommit{}
			for _, commit := range commits.read() {
				byGroup[commit.subject] = append(byGroup[commit.subject], commit)
			}
			delays = delays[:0]
			for i := first; i < last; i++ {
				group := byGroup[p.States().Group(p.Spec.Scheme().GroupOfBytes(appendKey(nil, f.key(i))))]
				n := slices.IndexFunc(group, func(c stateCommit) bool { return c.through >= f.sent[i].seq })
				if n < 0 {
					return false
				}
				delays = append(delays, millis(group[n].at.Sub(f.sent[i].due)))
			}
			return true
		})
		slices.Sort(delays)
		t.record(p99, percentile(delays, 99))
		t.record("Median ms", median(delays))
		t.record(worst, percentile(delays, 100))
		var publishing []float64
		for _, s := range f.sent[first:last] {
			publishing = append(publishing, millis(s.late))
		}
		slices.Sort(publishing)
		t.record("p99 ms to the publisher's ack", percentile(publishing, 99))
		t.record(cpu, worker.cpu())
		t.record(serversCPU, c.nodes[0].cpu())
		t.record(peak, worker.peak())
		worker.stop()
		f.checkState()
	}
}

// A fileCommit is a committed event, which comes only once its files stand.
type fileCommit struct{ windowEnd, at time.Time }

func watchFiles(c *cluster) *journal[fileCommit] {
	commits := &journal[fileCommit]{}
	c.follow(c.pipeline(pipeline).Committed().Name(), func(m jetstream.Msg) error {
		event, err := commit.DecodeEvent(m.Data())
		if err != nil || event.WindowEnd == "" {
			return err
		}
		end, err := time.Parse(time.RFC3339, event.WindowEnd)
		commits.add(fileCommit{end, time.Now()})
		return err
	})
	return commits
}

// visible takes the messages' timestamps as event times, with no lateness. The
// source then holds an event beyond a window within one tick of its end.
func visible(window time.Duration, windows int) func(*trial) {
	return func(t *trial) {
		c, to := t.startNATS(1, synced), t.s3Target()
		t.command(c, "create", pipeline, append(flags(gzipByType), "--to", to, "--window", window.String())...)
		writer, finalizer := t.service(c, control.Writer).awaitReady(), t.service(c, control.Finalizer).awaitReady()
		commits, f := watchFiles(c), t.newFeed(c, pipeline)
		f.until(func() bool { return len(commits.read()) >= t.scaled(windows) })
		t.recordDelays(commits.read())
		t.record(cpu, writer.cpu()+finalizer.cpu())
		t.record(peak, writer.peak()+finalizer.peak())
		f.finish()
		writer.stop()
		finalizer.stop()
		t.checkTarget(to, f.workload)
	}
}

// manyCommits gives each event a window, and so a commit, of its own. It sends
// ten at a time, and waits for those that the watermark has passed.
func manyCommits(full int) func(*trial) {
	const stride = 10
	return func(t *trial) {
		c, to := t.startNATS(1, synced), t.path("out")
		t.command(c, "create", pipeline, append(flags(gzipByType+"--time at --window 1s --bundle-interval 10ms"), "--to", to)...)
		writer, finalizer := t.service(c, control.Writer), t.service(c, control.Finalizer)
		commits, f := watchFiles(c), t.newFeed(c, pipeline)
		f.step = time.Second
		advance := func(strides int) {
			for range strides {
				f.send(stride, time.Now())
				t.await("the commits", func() bool { return len(commits.read()) >= f.events-1 })
			}
		}
		tenth := max(1, t.scaled(full)/10/stride)
		observe := func(when string) {
			start := time.Now()
			advance(tenth)
			t.record(when+": ms a commit", millis(commits.read()[f.events-2].at.Sub(start))/float64(tenth*stride))
			t.record(when+": writer MiB", writer.resident())
			t.record(when+": finalizer MiB", finalizer.resident())
			// Committed events are output: they stay for --output-retention. The rest is trimmed in the background.
			t.sleep(2 * time.Second)
			t.record(when+": KiB in NATS", c.stored(func(stream string) bool { return !strings.HasSuffix(stream, "_COMMITTED") })/1024)
			var restarts []float64
			for range 3 {
				finalizer.stop()
				start, finalizer = time.Now(), finalizer.again()
				advance(1)
				restarts = append(restarts, millis(time.Since(start)))
			}
			slices.Sort(restarts)
			t.record(when+": restart ms", median(restarts))
		}
		advance(1)
		observe("First")
		advance(8 * tenth)
		observe("Last")
		f.finish()
		writer.stop()
		finalizer.stop()
		t.checkTarget(to, f.workload)
	}
}

// recordDelays records the time from each window's end to its commit.
func (t *trial) recordDelays(commits []fileCommit) {
	var delays []float64
	for _, commit := range commits {
		delays = append(delays, millis(commit.at.Sub(commit.windowEnd)))
	}
	slices.Sort(delays)
	t.record(worst, percentile(delays, 100))
	t.record("Median ms", median(delays))
}
