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

// find returns the place of the run that has the window, or would have it.
func (c paneCounts) find(window int64) (at int, found bool) {
	at = sort.Search(len(c), func(i int) bool { return c[i].Last >= window })
	return at, at < len(c) && c[at].First <= window
}

// next returns the window's next pane.
func (c paneCounts) next(window int64) int {
	if at, found := c.find(window); found {
		return c[at].Next
	}
	return 0
}

// take returns the window's next pane, or least if that is more, and counts it as used.
func (c *paneCounts) take(window int64, least int) (pane int) {
	runs, pane := *c, max(c.next(window), least)
	if at, found := runs.find(window); found {
		old := runs[at]
		pieces := []paneRun{{old.First, window - 1, old.Next}, {window, window, pane + 1}, {window + 1, old.Last, old.Next}}
		runs = slices.Replace(runs, at, at+1, slices.DeleteFunc(pieces, func(r paneRun) bool { return r.Last < r.First })...)
	} else {
		runs = slices.Insert(runs, at, paneRun{window, window, pane + 1})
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
