package commit

import (
	"slices"
	"strings"
)

// closeFolders returns the folders that get their marker now, in order. That is
// when the watermark has passed a folder, and all that the source held for it at
// that moment is committed: a backlog need not be in the order of its times.
func (g *Gatherer) closeFolders(quiet bool) (closed []string) {
	// No event moves the watermark of a stream that has gone quiet, so there the
	// cut's time closes folders.
	watermark := g.Watermark
	if len(g.Open) == 0 && quiet {
		watermark = max(watermark, g.Cut.Time-span(g.config.Lateness))
	}
	var waiting map[string]uint64
	for folder, end := range g.Folders {
		held, passed := g.Passed[folder]
		if !passed && end > watermark {
			continue
		} else if !passed {
			held = g.Cut.Source.Last + g.Cut.Backlog
			g.Passed[folder] = held
		}
		if held > g.Cut.Source.Last {
			continue
		}
		if waiting == nil {
			waiting = g.waitingFolders(watermark)
		}
		if first, waits := waiting[folder]; !waits || first > held {
			closed = append(closed, folder)
			delete(g.Folders, folder)
			delete(g.Passed, folder)
		}
	}
	slices.Sort(closed)
	return closed
}

// waitingFolders gives the folders for which files of windows before the
// watermark wait, each with the first source sequence that those may hold.
func (g *Gatherer) waitingFolders(watermark Millis) map[string]uint64 {
	waiting := map[string]uint64{}
	for start, p := range g.Open {
		if start >= watermark {
			continue
		}
		for folder := range p.Destinations {
			for ; folder != ""; folder = folder[:max(strings.LastIndexByte(folder, '/'), 0)] {
				if first, ok := waiting[folder]; !ok || p.DrawnFrom.First < first {
					waiting[folder] = p.DrawnFrom.First
				}
			}
		}
	}
	return waiting
}
