package commit

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"
)

// ErrRevised says that a FileResult is of a later revision than the Gatherer's settings.
var ErrRevised = errors.New("the FileResult is of a later revision of the pipeline")

// parse is ParseResult, but gives nil for a straggler from before a revision, which
// the settings of today would refuse.
func (g *Gatherer) parse(data []byte) (*FileResult, error) {
	r, err := g.config.ParseResult(data)
	head := r
	if err != nil && (json.Unmarshal(data, &head) != nil || head == nil) {
		return nil, err
	}
	switch {
	case head.Cut == nil || g.config.External:
	case head.Cut.Revision > g.config.Revision:
		return nil, ErrRevised
	case head.Cut.Revision < g.config.Revision && head.Bundle < g.Totals.Bundles:
		return nil, nil
	}
	return r, err
}

// barrierRound commits every window that is open, since the next bundle may have
// other settings. Even with no commit it is a round, and so brings a checkpoint.
func (g *Gatherer) barrierRound() *Round {
	round := g.newRound()
	for _, start := range slices.Sorted(maps.Keys(g.Open)) {
		g.commitWindow(round, start)
	}
	if len(g.Dead) > 0 {
		g.commit(round, Header{Window: GlobalWindow}, 0, &pane{})
	}
	round.Folders = g.closeFolders(false)
	g.splitPanes(g.config.Window)
	return round
}

// splitPanes begins to count panes by their windows' length. Those so far had this one.
func (g *Gatherer) splitPanes(window time.Duration) {
	if g.PanesByLength == nil {
		g.PanesByLength, g.Panes = map[Millis]paneCounts{span(window): g.Panes}, nil
	}
}

// Rewindow is for a checkpoint that was taken with some window. A barrier that commits
// nothing leaves no trace in the target, so a takeover can have another.
func (g *Gatherer) Rewindow(was time.Duration) {
	if was != g.config.Window {
		g.splitPanes(was)
	}
}

// takePane returns the next pane of the window with this start. Windows of other
// lengths may have had the same start, and so the same file names.
func (g *Gatherer) takePane(start Millis) int {
	length := span(g.config.Window)
	if g.PanesByLength == nil {
		return g.Panes.take(int64(start/length), 0)
	}
	least := 0
	for other, counts := range g.PanesByLength {
		if start%other == 0 {
			least = max(least, counts.next(int64(start/other)))
		}
	}
	counts := g.PanesByLength[length]
	pane := counts.take(int64(start/length), least)
	g.PanesByLength[length] = counts
	return pane
}

// recallPane counts a pane that a manifest names as used.
func (g *Gatherer) recallPane(start, length Millis, pane int) {
	if g.PanesByLength == nil && length == span(g.config.Window) {
		g.Panes.take(int64(start/length), pane)
		return
	}
	g.splitPanes(g.config.Window)
	counts := g.PanesByLength[length]
	counts.take(int64(start/length), pane)
	g.PanesByLength[length] = counts
}
