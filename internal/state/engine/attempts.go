package engine

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
	"github.com/millrace/millrace/internal/state/handler"
)

// mostUnknownFields bounds the names that are kept of stored fields which the handler's type lacks.
const mostUnknownFields = 64

// ErrLater is a [Caller]'s way to put a call off. It counts as no attempt.
var ErrLater = errors.New("the call is put off")

// A Site is the event or the timer of one call. It is the same on every worker.
type Site struct {
	Key            string
	Seq            uint64
	Index, Element int
	Replay         string // the ID of the dead letter that the event comes back from
	Timer          string
	Due            time.Time
}

func siteOf(r *record.Record, key string) Site {
	s := Site{Key: key, Seq: r.Msg.Seq, Index: r.Index, Element: r.Element}
	if r.Replay != nil {
		s.Replay = r.Replay.ID
	}
	return s
}

func (s Site) String() string {
	if s.Timer != "" {
		return fmt.Sprintf("timer %q of key %.200q", s.Timer, s.Key)
	} else if s == (Site{Key: s.Key}) {
		return fmt.Sprintf("the calls for key %.200q since the last commit", s.Key)
	}
	return fmt.Sprintf("key %.200q at stream sequence %d", s.Key, s.Seq)
}

// ID stands for the site where it is stored.
func (s Site) ID() uint64 {
	h := fnv.New64a()
	fmt.Fprintf(h, "%q %d %d %d %q %q %d", s.Key, s.Seq, s.Index, s.Element, s.Replay, s.Timer, s.Due.UnixMicro())
	return h.Sum64()
}

// A Caller makes a group's call, by way of run, or gives it the result of an earlier one at the same
// site. While run is under way the engine has changed nothing for that call, so another goroutine
// may take the engine over with [Engine.Abandon], as long as this one never returns into it.
type Caller func(group int, at Site, c *handler.Call, run func() error) error

// CallThrough has every call of the handler made by a Caller.
func (e *Engine) CallThrough(caller Caller) { e.caller = caller }

// Abandon leaves the memory of the record in hand to a call that has not returned.
func (e *Engine) Abandon() (err error) {
	e.program, err = program.Compile(e.reads)
	return err
}

// failing is the call at which a group is stuck. It is not stored: a new owner counts from 0.
type failing struct {
	site     Site
	attempts int
	last     error
	skipped  bool
}

// Failing returns the site of the group's last call and how often that has failed, or 0 if it has not.
func (g *Group) Failing() (at Site, attempts int) { return g.failing.site, g.failing.attempts }

// Skip makes a dead letter in place of the group's next call, if that is at the site.
func (g *Group) Skip(at Site) {
	if g.failing.site != at {
		g.failing = failing{site: at}
	}
	g.failing.skipped = true
}

// attempt makes a call, and turns its failure into a permanent one when the attempts are used up.
func (g *Group) attempt(at Site, c *handler.Call, run func() error) (err error) {
	e, f := g.engine, &g.failing
	if (f.attempts > 0 || f.skipped) && f.site != at {
		*f = failing{}
	}
	if f.skipped {
		err, *f = fmt.Errorf("skipped: %w", cmp.Or(f.last, errors.New("the call had not returned"))), failing{}
		return &handler.PermanentError{Err: err}
	}
	if e.caller != nil {
		err = e.caller(g.index, at, c, func() error { return protect(run) })
	} else {
		err = protect(run)
	}
	if errors.Is(err, ErrLater) {
		return err
	}
	if err = cmp.Or(c.Err, err); err == nil || handler.IsPermanent(err) {
		*f = failing{}
		return err
	}
	if f.site, f.attempts, f.last = at, f.attempts+1, err; f.attempts == e.maxAttempts {
		*f = failing{}
		return &handler.PermanentError{Err: fmt.Errorf("--max-attempts %d reached: %w", e.maxAttempts, err)}
	}
	return err
}

// UnknownFields counts the states that have lost a field, since the handler's type lacks it.
type UnknownFields struct {
	States uint64
	// Names has the first field that each state lost, once, in the order in which they were met.
	Names []string
	Keys  []string // of each name, the first key that lost it
}

// UnknownFields returns what has been lost since the engine was made.
func (e *Engine) UnknownFields() UnknownFields { return e.unknown }

func (u *UnknownFields) add(name, key string) {
	if u.States++; len(u.Names) < mostUnknownFields && !slices.Contains(u.Names, name) {
		u.Names, u.Keys = append(u.Names, name), append(u.Keys, key)
	}
}
