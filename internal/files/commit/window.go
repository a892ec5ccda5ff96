package commit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/record"
)

const (
	// maxPaneFiles is the number of waiting temp objects at which a window of a
	// continuous pipeline commits without waiting any longer.
	maxPaneFiles = 100_000
	// maxOpenFolders is the most folders that can wait for their _SUCCESS.
	maxOpenFolders = 100_000
	// maxClockSkew is how far an event time may lie after its bundle's cut and
	// still move the watermark.
	maxClockSkew = time.Minute
)

// pane is the files of one window that wait for a commit.
type pane struct {
	Destinations map[string]*destination `json:"destinations"`
	Files        int                     `json:"files"`
	Records      int64                   `json:"records"`
	DrawnFrom    Range                   `json:"drawn_from"`
	// Late says that the watermark had passed the window before the pane opened,
	// and Future that the window lay ahead of the clock. Neither can count on the
	// watermark, so both wait by the cuts' times, backlog or not.
	Late   bool `json:"late,omitempty"`
	Future bool `json:"future,omitempty"`
	// Now and Quiet are the state's when the pane opened.
	Now   Millis `json:"now"`
	Quiet Millis `json:"quiet"`
}

type destination struct {
	Files []File `json:"files"`
	// Time is that of one of its records, which places it in its folders' periods.
	Time Millis `json:"time,omitempty"`
}

// advance moves the source range and the clocks to the next cut.
func (g *Gatherer) advance(cut *Bundle, seq uint64) error {
	if g.Cut == nil {
		g.Source, g.Now, g.DeadSince = new(cut.Source), cut.Time, cut.Time
	} else if cut.Source.First != g.Cut.Source.Last+1 {
		return fmt.Errorf("bundle %d begins at source sequence %d, but bundle %d ends at %d",
			cut.Number, cut.Source.First, g.Cut.Number, g.Cut.Source.Last)
	} else if cut.CaughtUp && (g.Cut.CaughtUp || cut.Source.Empty()) {
		g.Quiet += max(0, cut.Time-g.Now)
	}
	g.Mark = cmp.Or(cut.Mark, g.Mark)
	g.Cut, g.CutSeq, g.Source.Last, g.Now = cut, seq, cut.Source.Last, max(g.Now, cut.Time)
	return nil
}

// addFiles puts a winner's files in their window. before is the watermark from
// before their bundle: no record is late on account of its own bundle.
func (g *Gatherer) addFiles(r *FileResult, before Millis) {
	if len(r.Files) == 0 && (r.Destination == "" || g.config.windowed()) {
		return
	}
	var w Window
	credible := g.Now + span(maxClockSkew)
	if r.Window != nil {
		// A time far ahead is left out rather than taken for the cut's, which in a
		// backlog would close every window up to the present. Nor does a replay say
		// how far the source has come.
		if w = *r.Window; w.Latest <= credible && r.Cut.Replay == 0 {
			g.Watermark = max(g.Watermark, min(w.Latest, r.Cut.Time)-span(g.config.Lateness))
		}
	}
	p := g.Open[w.Start]
	if p == nil {
		p = &pane{Destinations: map[string]*destination{}, Now: g.Now, Quiet: g.Quiet}
		if g.config.Continuous() {
			p.Late, p.Future = w.Start+span(g.config.Window) <= before, w.Start > credible
		}
		if r.Cut != nil {
			p.DrawnFrom = r.Cut.Source
		}
		g.Open[w.Start] = p
	}
	if r.Cut != nil {
		p.DrawnFrom.Last = r.Cut.Source.Last
	}
	d := p.Destinations[r.Destination]
	if d == nil {
		d = &destination{Time: w.Latest}
		p.Destinations[r.Destination] = d
	}
	d.Files = append(d.Files, r.Files...)
	p.Files += len(r.Files)
	for _, f := range r.Files {
		p.Records += f.Records
		g.Totals.Records += f.Records
		g.Counts.add(f.Records)
	}
}

// patience is the longest that anything waits for the watermark.
func (c *Config) patience() Millis { return span(cmp.Or(c.Patience, c.Window+c.Lateness)) }

func (g *Gatherer) due(start Millis, p *pane) bool {
	waited := g.Quiet - p.Quiet
	if p.Late || p.Future {
		waited = g.Now - p.Now
	}
	passed := !p.Late && start+span(g.config.Window) <= g.Watermark
	// A fast clock opens a pane early. That must not cut short the window which
	// everyone else is filling.
	filling := start <= g.Now && g.Now < start+g.config.patience()
	return passed || waited >= g.config.patience() && !filling || p.Files >= maxPaneFiles
}

// dueRound returns what the latest cut has made due, or nil. The stream is quiet
// if that cut caught up with it and brought no file: its range proves nothing,
// since it may be full of other subjects.
func (g *Gatherer) dueRound(quiet bool) *Round {
	var starts []Millis
	for start, p := range g.Open {
		if g.due(start, p) {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	round := g.newRound()
	for _, start := range starts {
		g.commitWindow(round, start)
	}
	if len(g.Dead) > 0 && g.Now-g.DeadSince >= g.config.patience() {
		g.commit(round, Header{Window: GlobalWindow}, 0, &pane{})
	}
	round.Folders = g.closeFolders(quiet)
	if len(round.commits) == 0 && len(round.Folders) == 0 {
		return nil
	}
	return round
}

// lastRound commits all that waits, and closes every folder.
func (g *Gatherer) lastRound() *Round {
	round := g.newRound()
	round.Last, g.Ended = true, true
	switch {
	case len(g.Open) == 0 && g.config.windowed():
		g.commit(round, Header{Window: GlobalWindow}, 0, &pane{})
	case len(g.Open) == 0:
		g.commit(round, Header{Window: GlobalWindow}, 0, &pane{Destinations: map[string]*destination{"": {}}})
	case !g.config.windowed():
		g.commit(round, Header{Window: GlobalWindow}, 0, g.Open[0])
	default:
		for _, start := range slices.Sorted(maps.Keys(g.Open)) {
			g.commitWindow(round, start)
		}
	}
	round.commits[len(round.commits)-1].Last = true
	round.Folders = slices.Sorted(maps.Keys(g.Folders))
	clear(g.Folders)
	clear(g.Passed)
	clear(g.Open)
	clear(g.Arrived)
	g.claimed = nil
	return round
}

func (g *Gatherer) commitWindow(round *Round, start Millis) {
	const rfc3339 = "2006-01-02T15:04:05.999Z"
	p, length := g.Open[start], span(g.config.Window)
	delete(g.Open, start)
	g.commit(round, Header{
		Window:      start.Time().Format("20060102T150405Z"),
		WindowStart: start.Time().Format(rfc3339),
		WindowEnd:   (start + length).Time().Format(rfc3339),
		Pane:        g.takePane(start),
		DrawnFrom:   &p.DrawnFrom,
	}, start, p)

	for _, name := range slices.Sorted(maps.Keys(p.Destinations)) {
		g.awaitFolders(name, p.Destinations[name].Time.Time())
	}
}

// awaitFolders has the folders of a destination, in which a record has this time, wait for their markers.
func (g *Gatherer) awaitFolders(destination string, t time.Time) {
	for _, period := range g.config.Destination.Periods(destination, t) {
		if g.Ended || len(g.Folders) < maxOpenFolders {
			g.Folders[period.Folder] = (MillisOf(period.End) - 1).WindowStart(g.config.Window) + span(g.config.Window)
		}
	}
}

// commit adds the pane to the round, along with the dead letters that wait.
func (g *Gatherer) commit(round *Round, h Header, start Millis, p *pane) {
	h.Pipeline, h.PipelineID, h.Commit = g.config.Pipeline, g.config.PipelineID, g.Totals.Commits
	if h.Source = g.Source; h.Source != nil {
		h.Revision = g.Cut.Revision
		g.Source = new(After(h.Source.Last))
	}
	g.Counts.Waiting -= p.Records
	for _, d := range g.Dead {
		g.Counts.Waiting -= d.Records
	}
	round.commits = append(round.commits, frozen{Header: h, counts: g.Counts, passed: g.Lacks, tally: g.Unwritten, start: start, pane: p, dead: g.Dead})
	g.Totals.Commits++
	g.Lacks, g.Unwritten = gap.Record{}, record.Tally{}
	g.Counts.Gathered, g.Dead = 0, nil
}
