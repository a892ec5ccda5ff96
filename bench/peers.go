package main

import (
	"bytes"
	_ "embed" // for the peers' own files
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

var (
	//go:embed peers/bento.yaml
	bentoConfig string
	//go:embed peers/CountAndSum.java
	flinkJob string
)

// bareConsumer reads a source with one ordered consumer, and only counts its records.
func bareConsumer(s source) func(*trial) {
	return func(t *trial) {
		w := t.sized(s.workload)
		c := t.source(source{w, s.pack})
		t.measure(w.events, func() *process {
			consumer, err := c.js.OrderedConsumer(t.ctx, sourceStream, jetstream.OrderedConsumerConfig{})
			t.must(err)
			records, done := 0, make(chan struct{})
			// Some MiB are asked for ahead, so that the server never waits for a pull.
			reading, err := consumer.Consume(func(m jetstream.Msg) {
				if records += max(1, bytes.Count(m.Data(), []byte("\n"))); records == w.events {
					close(done)
				}
			}, jetstream.PullMaxMessages(max(500, 10_000/s.pack)))
			t.must(err)
			defer reading.Stop()
			select {
			case <-done:
			case <-t.ctx.Done():
				t.must(t.ctx.Err())
			}
			return nil
		})
	}
}

// bento is done when it has acknowledged every message, which it does after the upload.
func bento(s source) func(*trial) {
	return func(t *trial) {
		if t.bento == "" {
			t.must(errAbsent)
		}
		w := t.sized(s.workload)
		c, to := t.source(source{w, s.pack}), t.s3Target()
		config := bentoConfig
		if w.shaped {
			config += bentoShaping
		}
		config = t.writeFile(t.path("bento")+".yaml", config)
		t.env = append(t.env, "GOGC=400", "NATS_URL="+c.url, "NAME="+t.name)
		var p *process
		t.measure(w.events, func() *process {
			p = t.start(t.bento, "-c", config)
			t.await("Bento to acknowledge every message", func() bool {
				t.sleep(50 * time.Millisecond) // asking is work for the server
				consumer, err := c.js.PushConsumer(t.ctx, sourceStream, t.name)
				return err == nil && consumer.CachedInfo().AckFloor.Stream == uint64(w.events)
			})
			return p
		})
		p.kill()
		t.record(outputSize, t.checkFiles(to, w))
	}
}

func flink(full workload, by windows) func(*trial) {
	return func(t *trial) {
		if t.flink == "" {
			t.must(errAbsent)
		}
		w, classPath, out, temp := t.sized(full), t.compileFlinkJob(), t.path("out"), t.path("flink")
		input := t.input(w)
		t.must(os.Mkdir(temp, 0o755))
		var p *process
		t.measure(w.events, func() *process {
			p = t.exec("java", "-XX:+UseParallelGC", "-Xmx512m", "-XX:-UsePerfData", "-Djava.io.tmpdir="+temp,
				"--add-opens=java.base/java.util=ALL-UNNAMED", "--add-opens=java.base/java.lang=ALL-UNNAMED",
				"-cp", classPath, "CountAndSum", input, out, filepath.Join(temp, "checkpoints"), strconv.FormatInt(by.length.Milliseconds(), 10))
			return p
		})
		_, last, _ := strings.Cut(string(p.output()), "milliseconds in the job: ")
		millis, err := strconv.ParseFloat(strings.TrimSpace(last), 64)
		t.must(err)
		t.record("Seconds without start-up", millis/1000)

		var state []byte
		for _, f := range t.dataFiles(out) {
			lines, err := os.ReadFile(filepath.Join(out, f.name))
			t.must(err)
			state = append(state, lines...)
		}
		if by == (windows{}) {
			t.checkState(state, w)
		} else {
			t.checkRows(state, w, by)
		}
	}
}

func (t *trial) compileFlinkJob() (classPath string) {
	var jars []string
	for _, lib := range []string{"lib", "lib/python3*/site-packages/pyflink/lib"} {
		found, err := filepath.Glob(filepath.Join(t.flink, lib, "flink-dist*.jar"))
		t.must(err)
		jars = append(jars, found...)
	}
	t.require(len(jars) > 0, "-flink %s holds no flink-dist jar", t.flink)
	classPath = filepath.Join(filepath.Dir(jars[0]), "*")
	if t.job.classes == "" {
		t.job.classes = t.job.owner.path("classes")
		t.exec("javac", "-proc:none", "-cp", classPath, t.writeFile(filepath.Join(t.job.classes, "CountAndSum.java"), flinkJob))
	}
	return t.job.classes + string(filepath.ListSeparator) + classPath
}
