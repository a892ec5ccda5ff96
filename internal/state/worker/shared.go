package worker

import (
	"context"
	"fmt"
	"sync"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/streams"
)

// A shared is what other goroutines may use of a group that a loop owns.
type shared struct {
	*engine.Committed
	states         *streams.Stream
	subject, owner string
}

// confirm returns nil if s has every commit that its log held at the call, and streams.ErrFenced if
// the log is another's. Afresh also doubts that the server still has what it acknowledged.
func (s *shared) confirm(ctx context.Context, afresh bool) error {
	seq := s.Seq()
	if !afresh {
		if m, err := s.states.Next(ctx, s.subject, seq+1); err != nil || m == nil {
			return err
		}
	}
	log := s.states.Log(s.subject)
	if _, err := log.Peek(ctx); err != nil {
		return err
	}
	// An owner that takes the group anew has withdrawn s first, so what is stored in its name is of s.
	if log.Owner() != s.owner || log.Seq() < seq {
		return fmt.Errorf("%s is %s's: %w", s.subject, log.Owner(), streams.ErrFenced)
	}
	if log.EndsWithEntry() {
		s.Landed(log.Seq()) // ahead of its ack
	}
	return nil
}

// A shelf has the groups that a process owns.
type shelf struct{ groups sync.Map }

type shelfPlace struct {
	pipeline          string
	generation, group int
}

func (s *shelf) get(p *control.Pipeline, group int) *shared {
	found, _ := s.groups.Load(shelfPlace{p.ID, p.Generation, group})
	it, _ := found.(*shared)
	return it
}

// put shares a group that has just been recovered. A batch is spared the cost.
func (s *shelf) put(g *group) {
	l := g.changelog
	if l.p.Spec.Batch {
		return
	}
	g.shared = &shared{Committed: g.state.Share(l.log.Seq()), states: l.p.States().Stream, subject: l.p.States().Group(g.index), owner: l.owner}
	s.groups.Store(shelfPlace{l.p.ID, l.p.Generation, g.index}, g.shared)
}

func (s *shelf) withdraw(groups []*group) {
	for _, g := range groups {
		if g.shared == nil {
			continue
		}
		g.shared.Withdraw()
		s.groups.CompareAndDelete(shelfPlace{g.changelog.p.ID, g.changelog.p.Generation, g.index}, g.shared)
	}
}
