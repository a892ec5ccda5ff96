package commit

import (
	"slices"
	"sort"
)

// maxPaneRuns is the number of runs of windows whose pane counts are kept exactly.
const maxPaneRuns = 512

// paneCounts remembers the next pane of every window there ever was, in bounded
// space. Neighbouring windows with the same count share a run, so a stream with
// no late records needs one. Beyond maxPaneRuns the two oldest runs become
// one with the greater count: a very late pane may then skip a number, but no
// number is used twice.
type paneCounts []paneRun

// paneRun says that windows First to Last, counted from the epoch, have had no
// pane from Next on.
type paneRun struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
	Next  int   `json:"next"`
}

// take returns the window's next pane, and counts it as used.
func (c *paneCounts) take(window int64) (pane int) {
	runs := *c
	at := sort.Search(len(runs), func(i int) bool { return runs[i].Last >= window })
	if at < len(runs) && runs[at].First <= window {
		old := runs[at]
		pane = old.Next
		pieces := []paneRun{{old.First, window - 1, pane}, {window, window, pane + 1}, {window + 1, old.Last, pane}}
		runs = slices.Replace(runs, at, at+1, slices.DeleteFunc(pieces, func(r paneRun) bool { return r.Last < r.First })...)
	} else {
		runs = slices.Insert(runs, at, paneRun{window, window, 1})
	}

	merged := runs[:1]
	for _, run := range runs[1:] {
		if last := &merged[len(merged)-1]; last.Last+1 == run.First && last.Next == run.Next {
			last.Last = run.Last
		} else {
			merged = append(merged, run)
		}
	}
	for len(merged) > maxPaneRuns {
		merged[1].First, merged[1].Next = merged[0].First, max(merged[0].Next, merged[1].Next)
		merged = merged[1:]
	}
	*c = merged
	return pane
}
