package commit

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// Each bundle ends at a barrier, after which a new Gatherer has another window length.
func TestPanesNeverRepeatAcrossWindowLengths(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var checkpoint []byte
		previous, next := Bundle{Number: -1, Source: After(0)}, map[string]int{}
		for revision := range rapid.IntRange(1, 12).Draw(t, "revisions") {
			length := rapid.SampledFrom([]time.Duration{time.Minute, 90 * time.Second, time.Hour}).Draw(t, "window")
			c := complete(t, Config{Window: length, Revision: revision}, "")
			g := NewGatherer(c)
			if checkpoint != nil {
				var err error
				g, _, err = Restore(c, checkpoint)
				must(t, err)
			}
			cut := previous.Next(revision, revision+1)
			cut.Source.Last, cut.Time, cut.Closes = cut.Source.First, noon+1e7, true
			var written []FileResult
			for i, minute := range rapid.SliceOfN(rapid.Int64Range(0, 4), 1, 3).Draw(t, "minutes") {
				at := noon + Millis(minute*60_000)
				written = append(written, FileResult{Window: &Window{at.WindowStart(length), at}, Files: []File{tempFile(cut.Number, "a", i, 1)}})
			}
			for _, commit := range plans(t, feed(t, g, Announce(cut, 1, "a", written)...))[0].Commits {
				same(t, fmt.Sprint("the pane of ", commit.Window), commit.Pane, next[commit.Window])
				same(t, "the revision", commit.Revision, revision)
				next[commit.Window]++
			}
			same(t, "records left waiting", g.Status().Uncommitted, 0)
			previous, checkpoint = cut, g.Checkpoint(Committed{})
		}
	})
}

func TestResultsOfOtherRevisions(t *testing.T) {
	result := func(bundle int64, revision int, length time.Duration) FileResult {
		cut := Bundle{Number: bundle, Source: Range{uint64(bundle) + 1, uint64(bundle) + 1}, Time: noon, Revision: revision, Barriers: 1, Closes: true}
		at := noon + 60_000
		return Announce(cut, 1, "a", []FileResult{{Window: &Window{at.WindowStart(length), at}, Files: []File{tempFile(bundle, "a", 0, 1)}}})[0]
	}
	old := NewGatherer(complete(t, Config{Window: time.Minute}, ""))
	feed(t, old, result(0, 0, time.Minute))
	same(t, "a later one is refused", errors.Is(old.Add(result(1, 2, time.Hour).Encode()), ErrRevised), true)

	revised, _, err := Restore(complete(t, Config{Window: time.Hour, Revision: 2}, ""), old.Checkpoint(Committed{}))
	must(t, err)
	same(t, "rounds of a straggler", len(feed(t, revised, result(0, 0, time.Minute))), 0)
	same(t, "rounds of the next bundle", len(feed(t, revised, result(1, 2, time.Hour))), 1)
}
