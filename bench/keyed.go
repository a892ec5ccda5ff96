package main

import (
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
)

const (
	countAndSum = "--key user --aggregate count,sum(amount) "

	recovery     = "Recovery s"
	recoveryPeak = "Recovery's peak MiB"
)

func keyedJobs() []job {
	base, large := events(million), events(5*million).inFiles(4)
	single, packs := source{base, 1}, source{events(5 * million), 100}
	return []job{{
		"shuffle", "5M events from 4 files, count and sum over 100k keys, through the shuffle, whole process",
		[]side{
			{"millrace", fileToState(large, embedded(synced), ""), often}, {"flink", flink(large, windows{}), often},
			{"one-core", onOneCore(fileToState(large, embedded(synced), "")), often},
		},
		[]figure{
			relative("millrace", "flink", rate, atLeast(3), atLeast(5)),
			relative("millrace", "one-core", rate),
			relative("millrace", "flink", peak, atMost(0.5)),
		},
	}, {
		"skip-shuffle", "1M single-event messages, count and sum over 100k keys, with --skip-shuffle",
		[]side{{"millrace", streamToState(single), often}, {"bare", bareConsumer(single), often}, {"guard", guardAlone(base), often}},
		[]figure{relative("millrace", "bare", rate, atLeast(0.6)), relative("guard", "millrace", seconds, atMost(0.05))},
	}, {
		"packs", "5M events in packs of 100, count and sum over 100k keys, with --skip-shuffle",
		[]side{{"millrace", streamToState(packs), often}, {"bare", bareConsumer(packs), often}, {"guard", guardAlone(packs.workload), often}},
		[]figure{relative("millrace", "bare", rate, atLeast(0.7), atLeast(0.85)), relative("guard", "millrace", seconds)},
	}, {
		"file-state", "1M events from a file, count and sum over 100k keys in 128 key groups, and how the cost grows",
		append([]side{
			{"base", fileToState(base, embedded(synced), ""), often},
			{"10x-events", fileToState(events(10*million), embedded(synced), ""), once},
			{"10x-keys", fileToState(base.withKeys(million), embedded(synced), ""), once},
			{"10x-key-groups", fileToState(base, embedded(synced), "--key-groups 1280"), once},
			{"hot-key", fileToState(base.withHotKey(), embedded(synced), ""), often},
		}, onOtherServers(func(on servers) func(*trial) { return fileToState(base, on, "") })...),
		growth("10x-events", "10x-keys", "10x-key-groups", "hot-key"),
	}, {
		"recovery", "A keyed-worker builds the state of 1M keys, and a new one recovers it",
		[]side{{"1M-events", recoverKeys(base.withKeys(million)), once}, {"10M-events", recoverKeys(events(10 * million).withKeys(million)), once}},
		[]figure{
			absolute("1M-events", peak, atMost(400)), absolute("10M-events", peak, atMost(400)),
			absolute("1M-events", recovery, atMost(5)), absolute("10M-events", recovery, atMost(5)),
			absolute("10M-events", recoveryPeak, atMost(400)),
			relative("10M-events", "1M-events", recovery, atMost(flat)),
		},
	}}
}

func fileToState(full workload, on servers, settings string) func(*trial) {
	return func(t *trial) {
		w := t.sized(full)
		connection, spec := on(t)
		t.runMillrace(w.events, []string{t.input(w), "--name", pipeline}, flags(countAndSum+settings), connection, spec)
		t.checkState(t.exec(t.millrace, append([]string{"state", pipeline}, connection...)...).output(), w)
	}
}

func onOneCore(run func(*trial)) func(*trial) {
	return func(t *trial) {
		t.env = append(t.env, "GOMAXPROCS=1")
		run(t)
	}
}

func streamToState(s source) func(*trial) {
	return func(t *trial) {
		w := t.sized(s.workload)
		c := t.source(source{w, s.pack})
		t.runMillrace(w.events, []string{"--name", t.name, "--stream", sourceStream, "--skip-shuffle"}, flags(countAndSum), c.flags())
		t.checkState(t.command(c, "state", t.name).output(), w)
		t.command(c, "delete", t.name)
	}
}

// guardAlone does the work that the guard adds for an aligned record: it hashes
// the key and compares two groups. The guard has no switch, so no run can do without it.
func guardAlone(full workload) func(*trial) {
	return func(t *trial) {
		w, scheme := t.sized(full), defaultScheme()
		keys, groups := make([][]byte, w.keys), make([]int, w.keys)
		for i := range keys {
			keys[i] = appendKey(nil, w.key(i))
			groups[i] = scheme.GroupOfBytes(keys[i])
		}
		aligned := 0
		t.measure(w.events, func() *process {
			for i := range w.events {
				if k := i % len(keys); scheme.GroupOfBytes(keys[k]) == groups[k] {
					aligned++
				}
			}
			return nil
		})
		t.require(aligned == w.events, "only %d of %d keys are aligned", aligned, w.events)
	}
}

func recoverKeys(full workload) func(*trial) {
	return func(t *trial) {
		w, c := t.sized(full), t.startNATS(1, synced)
		input := t.input(w)
		t.command(c, "create", pipeline, flags(countAndSum)...)
		var worker *process
		t.measure(w.events, func() *process {
			worker = t.service(c, control.KeyedWorker)
			t.command(c, "publish", pipeline, input)
			t.command(c, "wait", pipeline)
			return worker
		})
		worker.stop()

		start := time.Now()
		worker = t.service(c, control.KeyedWorker)
		t.await("the keys to be recovered", func() bool { return worker.metric("millrace_keyed_keys") == float64(w.keys) })
		t.record(recovery, time.Since(start).Seconds())
		t.record(recoveryPeak, worker.peak())
		t.record("State in NATS, MiB", c.stored(func(stream string) bool { return strings.HasSuffix(stream, "_STATE") })/mebibyte)
		worker.stop()
		t.checkState(t.command(c, "state", pipeline).output(), w)
	}
}

// metric returns the first series of a service's metric, or 0.
func (p *process) metric(name string) (value float64) {
	text, _ := p.get("/metrics")
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, name+"{") {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			p.t.must(err)
			return value
		}
	}
	return 0
}

// stored returns the bytes in the chosen streams.
func (c *cluster) stored(chosen func(stream string) bool) (size float64) {
	streams := c.js.ListStreams(c.t.ctx)
	for info := range streams.Info() {
		if chosen(info.Config.Name) {
			size += float64(info.State.Bytes)
		}
	}
	c.t.must(streams.Err())
	return size
}
