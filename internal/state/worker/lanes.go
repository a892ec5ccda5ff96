package worker

import (
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// digested is the messages of one batch that wait to be applied, each group's on any core.
// Their groups' positions are past them already, so nothing else may happen to a group before applyDigests.
type digested struct {
	groups  []*group // those that have digests
	records int
}

// postpone takes a unit for applyDigests, if its digest can stand in for it.
func (w *worker) postpone(g *group, u *unit) bool {
	begun := g.position.Index > 0
	if u.digest == nil || begun || w.pending >= MaxUncommittedBytes || !g.state.Takes(u.digest, u.arrived) {
		return false
	}
	if len(g.digests) == 0 {
		w.digested.groups = append(w.digested.groups, g)
	}
	g.digests = append(g.digests, u.digest)
	g.position, g.source, g.attempts = streams.Position{Seq: u.seq}, u.source, 0
	w.digested.records += int(u.digest.Records)
	w.roundBytes += u.size
	return true
}

func (w *worker) applyDigests() error {
	groups, records := w.digested.groups, w.digested.records
	for _, g := range groups {
		w.pending -= g.state.Pending()
	}
	err := wire.InLanes(groups, records, func(g *group) error {
		for _, d := range g.digests {
			if err := g.state.ApplyDigest(d); err != nil {
				return control.Lostf("applying the input of key group %d: %w", g.index, err)
			}
		}
		return nil
	})
	for _, g := range groups {
		w.pending += g.state.Pending()
		g.digests = nil
	}
	w.applied, w.digested = w.applied+records, digested{groups: groups[:0]}
	return err
}
