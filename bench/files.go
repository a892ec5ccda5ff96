package main

import (
	"slices"
	"strconv"
)

const (
	million      = 1_000_000
	gzipByType   = "--destination type={type} --compression gzip "
	noMoreMemory = 1.15 // "no more", given the garbage collector's noise
)

func filesJobs() []job {
	base := events(million)
	single := source{base, 1}
	return []job{{
		"stream-files", "1M single-event messages, from JetStream to gzip on MinIO in 8 destinations",
		[]side{{"millrace", streamToFiles(single), often}, {"bare", bareConsumer(single), often}, {"bento", bento(single), often}},
		[]figure{
			relative("millrace", "bento", rate, atLeast(7), atLeast(10)),
			absolute("millrace", peak, atMost(300)),
			relative("millrace", "bento", outputSize),
			relative("millrace", "bare", rate, atLeast(0.85), atLeast(0.95)),
		},
	}, {
		"file-files", "1M events from a file to gzip files in 8 destinations of a directory, and how the cost grows",
		append([]side{
			{"base", fileToFiles(base, embedded(synced), ""), often},
			{"10x-events", fileToFiles(events(10*million), embedded(synced), ""), once},
			{"10x-destinations", fileToFiles(base.withDestinations(80), embedded(synced), ""), once},
			{"10k-destinations", fileToFiles(base.withDestinations(10_000), embedded(synced), ""), often},
		}, onOtherServers(func(on servers) func(*trial) { return fileToFiles(base, on, "") })...),
		append([]figure{
			absolute("base", rate, atLeast(400_000)),
			absolute("base", peak, atMost(400)),
			relative("10x-events", "base", peak, atMost(noMoreMemory)),
			relative("10k-destinations", "base", peak, atMost(noMoreMemory)),
			relative("10k-destinations", "base", seconds, atMost(10), atMost(5)),
		}, growth("10x-events", "10x-destinations")...),
	}, {
		"formats", "1M events from a file to a directory, in other formats and in windows",
		[]side{
			{"jsonl", fileToFiles(base, embedded(synced), ""), often},
			{"windowed", fileToFiles(base, embedded(synced), "--time at --window 1m"), often},
			{"parquet", fileToFiles(base, embedded(synced), "--format parquet"), often},
			{"csv-out", fileToFiles(base, embedded(synced), "--format csv"), often},
			{"csv-in", fileToFiles(base.asCSV(), embedded(synced), ""), often},
		},
		[]figure{
			relative("windowed", "jsonl", rate, atLeast(0.85)),
			relative("parquet", "jsonl", rate, atLeast(0.5)),
			relative("csv-out", "jsonl", rate, atLeast(0.5)),
			relative("csv-in", "jsonl", rate, atLeast(0.5)),
		},
	}, {
		"file-size", "5M events joined into one file on MinIO, with --file-size 4GiB",
		[]side{{"jsonl", oneLargeFile("jsonl"), once}, {"parquet", oneLargeFile("parquet"), once}},
		[]figure{absolute("jsonl", peak, atMost(400)), absolute("parquet", peak, atMost(400))},
	}}
}

// servers starts the NATS of a `millrace run`. It returns the flags that find
// it, and those of the spec.
type servers func(*trial) (connection, spec []string)

func embedded(sync syncing) servers {
	return func(t *trial) (connection, spec []string) {
		return []string{"--data-dir", t.path("data"), "--no-sync=" + strconv.FormatBool(!bool(sync))}, nil
	}
}

func outside(replicas int, sync syncing) servers {
	return func(t *trial) (connection, spec []string) {
		return t.startNATS(replicas, sync).flags(), []string{"--replicas", strconv.Itoa(replicas)}
	}
}

// onOtherServers returns the sides that show what syncing and replicas cost.
func onOtherServers(run func(servers) func(*trial)) []side {
	return []side{
		{"no-sync", run(embedded(unsynced)), often},
		{"1-replica", run(outside(1, synced)), once},
		{"3-replicas", run(outside(3, synced)), once},
		{"3-replicas-no-sync", run(outside(3, unsynced)), once},
	}
}

// growth returns the times of these sides, and of onOtherServers', as ratios.
func growth(sides ...string) (figures []figure) {
	for _, name := range slices.Concat(sides, []string{"no-sync", "1-replica"}) {
		figures = append(figures, relative(name, "base", seconds))
	}
	return append(figures, relative("3-replicas", "1-replica", seconds), relative("3-replicas-no-sync", "3-replicas", seconds))
}

func fileToFiles(full workload, on servers, settings string) func(*trial) {
	return func(t *trial) {
		w, to := t.sized(full), t.path("out")
		connection, spec := on(t)
		t.runMillrace(w.events, []string{t.input(w), "--to", to}, flags(gzipByType+settings), shapingFlags(w), connection, spec)
		t.record(outputSize, t.checkTarget(to, w))
	}
}

func oneLargeFile(format string) func(*trial) {
	return func(t *trial) {
		w, to := t.sized(events(5*million).withDestinations(1)), t.s3Target()
		connection, _ := embedded(synced)(t)
		t.runMillrace(w.events, []string{t.input(w), "--to", to}, flags(gzipByType+"--file-size 4GiB --format "+format), connection)
		t.record(outputSize, t.checkTarget(to, w))
		t.record("Files", float64(len(t.dataFiles(to))))
	}
}

func streamToFiles(s source) func(*trial) {
	return func(t *trial) {
		w := t.sized(s.workload)
		c, to := t.source(source{w, s.pack}), t.s3Target()
		t.runMillrace(w.events, []string{"--name", t.name, "--stream", sourceStream, "--to", to}, flags(gzipByType), shapingFlags(w), c.flags())
		t.record(outputSize, t.checkTarget(to, w))
		t.command(c, "delete", t.name)
	}
}

// checkTarget is checkFiles, and holds the files against their manifests too.
func (t *trial) checkTarget(to string, w workload) (size float64) {
	t.exec(t.millrace, "verify", to)
	return t.checkFiles(to, w)
}
