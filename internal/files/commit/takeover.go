package commit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/record"
)

const (
	// takeoverStride is how many bundle numbers a takeover leaves to the pipeline
	// that it replaces, which may go on cutting until its next round is refused.
	takeoverStride = 10_000_000
	// unknownBundles stands for the bundles of a pipeline that has left no checkpoint:
	// those of a century, if it cut one every half minute.
	unknownBundles = 10 * takeoverStride
)

// Handover is what a plan tells a pipeline that takes the target over after its round.
type Handover struct {
	// State is a copy of the pipeline's state.
	State json.RawMessage `json:"state"`
	// Checkpoint is from after the round, but its sum of committed files is from before.
	Checkpoint json.RawMessage `json:"checkpoint"`
	// Folders get their marker after the round.
	Folders []string `json:"folders,omitempty"`
}

// Handover returns that of the round which g has just returned.
func (g *Gatherer) Handover(round *Round, before Committed, state json.RawMessage) *Handover {
	taken := *g
	taken.Arrived = map[int64]*attempts{} // a successor writes those bundles again
	return &Handover{State: state, Checkpoint: taken.Checkpoint(before), Folders: round.Folders}
}

// Takeover is in the commit with which a pipeline takes a target over.
type Takeover struct {
	// Pipeline and PipelineID are those of the commits before.
	Pipeline   string `json:"pipeline"`
	PipelineID string `json:"pipeline_id"`
	// The bundles from FirstVoid on are void, and count again from NextBundle.
	FirstVoid  int64 `json:"first_void"`
	NextBundle int64 `json:"next_bundle"`
	// Keeps says that the void bundles may not be read again, so that their objects go to UnclaimedDir.
	Keeps bool  `json:"keeps,omitempty"`
	Seam  *Seam `json:"seam,omitempty"`
}

// Seam is where the commits stop following one source without a break. Across
// it, records can be missing or doubled.
type Seam struct {
	// Stream and Start are where the next commit reads on.
	Stream string `json:"stream"`
	Start  uint64 `json:"start"`
	// Abandoned is the number of records that were waiting, and are in no commit.
	Abandoned int64 `json:"abandoned,omitempty"`
}

// Voids reports whether a temp object or a dead-letter file is of a void bundle.
func (t *Takeover) Voids(key string) bool {
	bundle, ok := bundleOf(key)
	return ok && t.FirstVoid <= bundle && bundle < t.NextBundle
}

// Salvages reports whether an object that no commit names goes to UnclaimedDir.
// Abandoned records are in the temp objects of bundles that had been taken.
func (t *Takeover) Salvages(key string) bool {
	bundle, _ := bundleOf(key)
	return t.Keeps && (t.Voids(key) || bundle < t.FirstVoid && t.Seam != nil && t.Seam.Abandoned > 0)
}

func bundleOf(key string) (bundle int64, ok bool) {
	if digits, dead := strings.CutPrefix(key, DeadLetterDir+"bundle-"); dead && len(digits) > 10 {
		key = digits[:10] + "-"
	}
	return TempBundle(key)
}

// Doubt is the records that were gathered, and that nothing holds for a commit.
type Doubt struct {
	Records int64
	// From is a source sequence before which there is none of them.
	From uint64
}

// Waits returns the objects that later commits need: temp objects, and dead-letter files.
func (g *Gatherer) Waits() []File {
	var files []File
	for _, p := range g.Open {
		for _, d := range p.Destinations {
			files = append(files, d.Files...)
		}
	}
	for _, d := range g.Dead {
		files = append(files, File{Temp: d.Name, Size: d.Size})
	}
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Temp, b.Temp) })
	return files
}

// Abandon gives up the waiting temp objects that are lost.
func (g *Gatherer) Abandon(lost func(File) bool) {
	for start, p := range g.Open {
		for name, d := range p.Destinations {
			d.Files = slices.DeleteFunc(d.Files, func(f File) bool {
				gone := lost(f)
				if gone {
					p.Files, p.Records = p.Files-1, p.Records-f.Records
					g.DoubtFrom = min(cmp.Or(g.DoubtFrom, p.DrawnFrom.First), p.DrawnFrom.First)
				}
				return gone
			})
			if len(d.Files) == 0 {
				delete(p.Destinations, name)
			}
		}
		if len(p.Destinations) == 0 {
			delete(g.Open, start)
		}
	}
}

// Doubt returns what a takeover would abandon.
func (g *Gatherer) Doubt() Doubt {
	doubt := Doubt{g.Counts.Waiting, g.DoubtFrom}
	for _, p := range g.Open {
		doubt.Records -= p.Records
	}
	for _, d := range g.Dead {
		doubt.Records -= d.Records
	}
	return doubt
}

// Recall makes g what it would be after a commit, as far as the manifest tells:
// which records waited, it does not. Give a new Gatherer each manifest in order.
func (g *Gatherer) Recall(m *Manifest) error {
	if m.Source == nil {
		return errors.New("it has no source range")
	}
	if g.Counts.Waiting == 0 {
		g.DoubtFrom = m.Source.First
	}
	g.Totals.Commits, g.Counts.Waiting, g.Ended = m.Commit+1, m.Waiting, m.Last
	g.Totals.Records += records(m.Files)
	g.Totals.Add(m.Tally)
	g.Totals.Passed = g.Totals.Passed.With(gap.Record(m.Passed))
	cut := cmp.Or(g.Cut, &Bundle{})
	cut.Source = After(m.Source.Last)
	for _, d := range m.DeadLetters {
		g.Totals.DeadLetters, cut.Settled = g.Totals.DeadLetters+d.Records, cut.Settled+uint64(d.Settled)
		if bundle, ok := bundleOf(d.Name); ok {
			g.Totals.Bundles = max(g.Totals.Bundles, bundle+1)
		}
	}
	if t := m.Takeover; t != nil {
		if g.Totals.Bundles = t.NextBundle; t.Seam != nil {
			cut.Source = After(t.Seam.Start - 1)
		}
	}
	g.Cut, g.Source, g.recalled = cut, new(cut.Source), true
	if m.Window == GlobalWindow {
		return nil
	}
	start, startErr := time.Parse(time.RFC3339, m.WindowStart)
	end, endErr := time.Parse(time.RFC3339, m.WindowEnd)
	if err := cmp.Or(startErr, endErr); err != nil || !end.After(start) {
		return fmt.Errorf("its window is not one: %w", cmp.Or(err, errors.New("it has no length")))
	}
	g.recallPane(MillisOf(start), span(end.Sub(start)), m.Pane)
	for _, f := range m.Files {
		g.awaitFolders(f.Destination, start)
	}
	// The watermark had passed an earlier folder, and so marked it, as a rule.
	maps.DeleteFunc(g.Folders, func(_ string, end Millis) bool { return end <= MillisOf(start) })
	return nil
}

// Begin places a Gatherer that has taken no bundle before the source's first sequence.
func (g *Gatherer) Begin(first uint64) {
	if g.Cut == nil {
		g.Cut, g.Source = &Bundle{Source: After(first - 1)}, new(After(first-1))
	}
}

// TakeOver returns the round with which g's pipeline takes the target from the one
// that t names. It commits the open windows of a continuous pipeline, since they
// are in the other's temp folder, and then a commit with no file that holds t.
func (g *Gatherer) TakeOver(t Takeover) (*Round, error) {
	t.FirstVoid, t.NextBundle = g.Totals.Bundles, g.Totals.Bundles+takeoverStride
	if g.recalled {
		t.NextBundle += unknownBundles
	}
	if t.NextBundle > MaxBundleNumber-takeoverStride {
		return nil, errors.New("the target has been taken over so often that no bundle numbers are left; choose another --to")
	}
	round, abandoned := g.newRound(), g.Doubt().Records
	if g.Ended = false; g.config.Continuous() {
		for _, start := range slices.Sorted(maps.Keys(g.Open)) {
			g.commitWindow(round, start)
			h := &round.commits[len(round.commits)-1].Header
			h.Pipeline, h.PipelineID = t.Pipeline, t.PipelineID
		}
	}
	g.Counts.Waiting -= abandoned
	g.commit(round, Header{Window: GlobalWindow, Takeover: &t}, 0, &pane{})

	through := g.Source.Last
	if t.Seam != nil {
		t.Seam.Abandoned, through, g.Mark = abandoned, t.Seam.Start-1, record.Mark{}
		clear(g.Passed) // its sequences are those of the source before
	}
	g.Cut = new(g.Cut.Next(g.config.Revision, g.Cut.Barriers))
	g.Cut.Number, g.Cut.Source, g.Cut.Mark, g.Cut.Time = t.NextBundle-1, After(through), g.Mark, g.Now
	g.Source, g.Totals.Bundles, g.DoubtFrom, g.recalled = new(g.Cut.Source), t.NextBundle, 0, false
	g.Takeover = &t
	clear(g.Arrived)
	return round, nil
}

// Seed returns the cut after which the writers go on from a takeover.
func (g *Gatherer) Seed() Bundle { return *g.Cut }

// Seeded notes where in the writers' log the seed stands.
func (g *Gatherer) Seeded(seq uint64) { g.CutSeq = seq }
