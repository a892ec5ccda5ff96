package commit

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// noon is 2026-01-01T12:00:00Z.
const noon = Millis(1767268800_000)

// stream is a pipeline with one-minute windows and ten seconds of lateness.
// Its times are seconds after noon.
type stream struct {
	t      *testing.T
	g      *Gatherer
	next   Bundle
	behind bool
	held   uint64 // the source's last sequence, if that is beyond the bundle
	others uint64 // messages on other subjects in each bundle
}

func newStream(t *testing.T, destination string) *stream {
	c := complete(t, Config{Window: time.Minute, Lateness: 10 * time.Second}, destination)
	return &stream{t: t, g: NewGatherer(c), next: Bundle{Source: After(0)}}
}

// cut takes a bundle, and spells what it makes due as "1200/0*2" (window, pane,
// temp objects in each file) and folders' names.
func (s *stream) cut(at int64, events ...int64) string {
	s.t.Helper()
	b := s.next
	b.Time, b.CaughtUp = noon+Millis(at*1000), !s.behind
	b.Source.Last += s.others
	var written []FileResult
	for i, second := range events {
		b.Source.Last++
		m := noon + Millis(second*1000)
		to, err := s.g.config.Destination.Append(nil, nil, m.Time())
		must(s.t, err)
		written = append(written, FileResult{
			Destination: string(to), Window: &Window{m.WindowStart(time.Minute), m}, Files: []File{tempFile(b.Number, "a", i, 1)},
		})
	}
	b.Backlog = max(s.held, b.Source.Last) - b.Source.Last
	s.next = Bundle{Number: b.Number + 1, Source: After(b.Source.Last)}
	var due []string
	for _, round := range feed(s.t, s.g, Announce(b, 1, "a", written)...) {
		for _, c := range plans(s.t, []*Round{round})[0].Commits {
			text := fmt.Sprintf("%s/%d", c.Window[9:13], c.Pane)
			for _, f := range c.Files {
				text += fmt.Sprint("*", len(f.From))
			}
			due = append(due, text)
		}
		due = append(due, round.Folders...)
	}
	return strings.Join(due, " ")
}

func (s *stream) want(due string, at int64, events ...int64) {
	s.t.Helper()
	same(s.t, fmt.Sprint("due at ", at), s.cut(at, events...), due)
}

func TestWatermarkClosesAWindow(t *testing.T) {
	s := newStream(t, "")
	s.want("", 30, 30)
	s.want("", 69, 69, 59)
	s.want("1200/0*1*1", 70, 70)
}

func TestWatermarkIsNoLaterThanTheCut(t *testing.T) {
	s := newStream(t, "")
	s.want("", 50, 50, 100)
	s.want("1200/0*1", 70, 101)
}

func TestQuietStreamCommits(t *testing.T) {
	s := newStream(t, "")
	s.want("", 30, 30)
	s.want("", 99)
	s.want("1200/0*1", 100)
	s.want("", 1000)
}

func TestBacklogIsNotQuiet(t *testing.T) {
	s := newStream(t, "")
	s.behind = true
	s.want("", 5000, 1)
	s.want("", 6000, 2)
	s.behind = false
	s.want("", 7000, 3)
	s.want("1200/0*1*1*1", 7070)
}

func TestFarFutureClosesNothingAndIsNotHeld(t *testing.T) {
	s := newStream(t, "")
	s.behind = true
	lastSecond := (time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC).UnixMilli() - int64(noon)) / 1000
	s.want("", 5000, 1, lastSecond)
	s.want("2359/0*1", 5070, 2)
	s.want("1200/0*1*1", 5071, 70)
}

func TestFastClockDoesNotSplitTheCurrentWindow(t *testing.T) {
	s := newStream(t, "")
	s.want("", -30, 1)
	s.want("", 40, 40)
	s.want("1200/0*1*1", 70, 70)

	s = newStream(t, "")
	s.want("", -65, 1)
	s.want("", 5, 5)
	s.want("1200/0*1*1", 70)
}

func TestLateRecordsShareAPaneAndAFile(t *testing.T) {
	s := newStream(t, "")
	s.want("1200/0*1", 110, 5, 110)
	s.want("", 111, 6)
	s.want("1201/0*1", 150, 7, 150)
	s.want("1200/1*3", 181, 8)
	s.want("", 182, 9)
	s.want("1200/2*1 1202/0*1", 252)
}

func TestFolderIsMarkedAfterItsLastWindow(t *testing.T) {
	s := newStream(t, "%F/%H")
	s.want("1158/0*1", -1, -100, -1)
	s.want("", 9, 9)
	s.want("1159/0*1 2026-01-01/11", 10, 10)
	s.want("1200/0*1*1", 100)
	s.want("", 3609)
	s.want("2026-01-01/12", 3610)
	s.want("2026-01-01", 12*3600+10)
}

func TestFolderIsNotMarkedWhileABacklogHoldsSomeOfIt(t *testing.T) {
	const day = 24 * 3600
	s := newStream(t, "%F")
	s.behind, s.held = true, 4
	s.want("1200/0*1", 9*day, 1, day)
	s.want("", 9*day+1, 2)
	s.behind = false
	s.want("", 9*day+2, 3) // all is read, and two of its records wait in a late pane
	s.want("1200/1*2 2026-01-01", 9*day+71)
}

func TestFolderIsMarkedThoughThePipelineNeverCatchesUp(t *testing.T) {
	s := newStream(t, "%F/%H")
	s.behind, s.held = true, 3
	s.want("1159/0*1", 10, -1, 10)
	s.held = 100
	s.want("2026-01-01/11", 11, 11)
}

func TestLaterRecordsDoNotHoldAMarkerBack(t *testing.T) {
	s := newStream(t, "%F/%H")
	s.behind, s.held = true, 3
	s.want("1159/0*1", 10, -1, 10)
	s.want("", 11, -2)
	s.want("", 50, -100)
	s.want("1159/1*1 2026-01-01/11", 81)
}

func TestFolderIsMarkedWhileOtherSubjectsAreBusy(t *testing.T) {
	s := newStream(t, "%F/%H")
	s.others = 5
	s.want("", 1, 1)
	s.want("1200/0*1", 100)
	s.want("2026-01-01/12", 3610)
}

func TestDeadLettersAloneAreCommittedInTime(t *testing.T) {
	s := newStream(t, "")
	dead := []FileResult{{DeadLetters: []DeadLetterFile{{File: tempFile(0, "a", 0, 1)}}}}
	same(t, "rounds", len(feed(t, s.g, Announce(Bundle{Source: Range{1, 1}, Time: noon}, 1, "a", dead)...)), 0)
	rounds := feed(t, s.g, Announce(Bundle{Number: 1, Source: After(1), Time: noon + 70_000}, 2, "a", nil)...)
	c := plans(t, rounds)[0].Commits[0]
	same(t, "window, files and dead letters", fmt.Sprint(c.Window, len(c.Files), len(c.DeadLetters)), "global0 1")
}

func TestCheckpointDoesNotGrowWithHistory(t *testing.T) {
	s := newStream(t, "%F/%H")
	var sizes []int
	for i := range int64(6000) {
		// Every other window is empty and some get late records, so runs do not merge.
		s.cut(i*120, i*120, (i-i%7)*120)
		if i%3000 == 2999 {
			sizes = append(sizes, len(s.g.Checkpoint(Committed{})))
		}
	}
	if sizes[1] > sizes[0]*11/10 {
		t.Errorf("the checkpoint grew from %d to %d bytes", sizes[0], sizes[1])
	}
}

func TestPanesCountExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var counts paneCounts
		model := map[int64]int{}
		for _, window := range rapid.SliceOf(rapid.Int64Range(-8, 8)).Draw(t, "windows") {
			same(t, "pane", counts.take(window, 0), model[window])
			model[window]++
		}
	})
}

func TestForgottenWindowsNeverRepeatAPane(t *testing.T) {
	var counts paneCounts
	next := map[int64]int{}
	for i := range int64(20_000) {
		window := i * i % 4999
		pane := counts.take(window, 0)
		if pane < next[window] || len(counts) > maxPaneRuns {
			t.Fatalf("window %d got pane %d after %d, with %d runs", window, pane, next[window]-1, len(counts))
		}
		next[window] = pane + 1
	}
}

func TestWindowsAlignToTheEpoch(t *testing.T) {
	same(t, "before the epoch", Millis(-1).WindowStart(time.Minute), -60_000)
	same(t, "a week", noon.WindowStart(7*24*time.Hour).Time().Weekday(), time.Thursday)
}
