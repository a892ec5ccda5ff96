package main

import (
	"slices"
	"strconv"
	"time"
)

const (
	longestFiles = "Longest s between commits of files"
	longestState = "Longest s between commits of state"
)

func reviseJobs() []job {
	return []job{{
		"revise", "Five revisions of a pipeline with both stages and windows of 1 s, at 100,000 events a second",
		[]side{{"revised", revise(true), once}, {"unrevised", revise(false), once}},
		[]figure{absolute("revised", longestFiles, atMost(2)), absolute("revised", longestState, atMost(2))},
	}}
}

// revise finds the longest wait for a commit while revisions are made, or while none is.
func revise(revising bool) func(*trial) {
	const revisions, apart = 5, 3 * time.Second
	return func(t *trial) {
		c, to := t.startNATS(1, synced), t.s3Target()
		t.createBothStages(c, pipeline, to, "1s")
		var services []*process
		for _, role := range roles() {
			services = append(services, t.service(c, role).awaitReady())
		}
		p, f := c.pipeline(pipeline), t.newFeed(c, pipeline)
		files, state := watchFiles(c), watchState(c, p)
		due := time.Now()
		feed := func(d time.Duration) {
			for end := due.Add(d); due.Before(end); due = due.Add(feedTick) {
				t.sleep(time.Until(due))
				f.send(t.scaled(10*feedPerTick), due)
			}
		}
		feed(apart)
		start := time.Now()
		for i := range revisions {
			if !revising {
				feed(apart)
				continue
			}
			update := t.spawn(true, t.millrace, append([]string{"update", pipeline, "--prefix", "revision" + strconv.Itoa(i)}, c.flags()...))
			feed(apart)
			update.wait()
		}
		filesAt, stateAt := []time.Time{start, time.Now()}, []time.Time{start, time.Now()}
		t.record("Feed's delay s", time.Since(due).Seconds())
		for _, commit := range files.read() {
			filesAt = append(filesAt, commit.at)
		}
		for _, commit := range state.read() {
			stateAt = append(stateAt, commit.at)
		}
		t.record(longestFiles, longestGap(filesAt, start).Seconds())
		t.record(longestState, longestGap(stateAt, start).Seconds())

		f.finish()
		made := len(c.pipeline(pipeline).State().History()) - 1
		t.require(!revising || made > 0, "no revision came into force")
		t.record("Revisions", float64(made))
		for _, service := range services {
			service.stop()
		}
		f.checkState()
		t.checkTarget(to, f.workload)
	}
}

// longestGap returns the longest time between two of the times from start on.
func longestGap(times []time.Time, start time.Time) (longest time.Duration) {
	slices.SortFunc(times, time.Time.Compare)
	for i := 1; i < len(times); i++ {
		if !times[i-1].Before(start) {
			longest = max(longest, times[i].Sub(times[i-1]))
		}
	}
	return longest
}
