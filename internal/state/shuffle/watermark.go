package shuffle

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/state/watermark"
)

const (
	// watermarkRoundEvery spaces the rounds that only carry the watermark.
	watermarkRoundEvery = 50 * time.Millisecond
	// tickEvery spaces the looks at a source whose clock is behind this one.
	tickEvery = 100 * time.Millisecond
)

// A deadline is what a group has said of the watermark that it waits for.
type deadline struct {
	at     watermark.Time
	source uint64 // the sequence up to which the group had applied
}

// A tick says that the source's last sequence was this at a time of its own clock.
type tick struct {
	at   watermark.Time
	last uint64
}

// watermark returns the watermark as far as it matters to the groups.
func (r *router) watermark() watermark.Time {
	if step := r.engine.Step(); step > 0 && r.clock.Watermark > watermark.None {
		return r.clock.Watermark.Floor(step)
	}
	return watermark.None
}

// stamp puts the watermark in a bin that lacks it.
func (r *router) stamp(l *bin) {
	if r.engine.Step() > 0 && r.clock.Watermark >= l.stamped+r.engine.Step() {
		l.stamped, l.filled = r.watermark(), true
		l.pack.AddWatermark(l.stamped)
	}
}

// owes reports whether a group with no record in the round needs the watermark all the same. A
// group that has yet to report on its last record may have a window open, and `wait` covers that.
func (r *router) owes(group int, through uint64) bool {
	l, d, now := &r.bins[group], r.deadlines[group], r.watermark()
	return l.stamped < now && l.position <= through && (d.at <= now || r.engine.Windowed() && d.source < l.lastRecord)
}

// nextDeadline gives the first deadline beyond the watermark, and whether any group is owed that.
func (r *router) nextDeadline(through uint64) (next watermark.Time, owed bool) {
	next = watermark.End
	for group, d := range r.deadlines {
		if owed = owed || r.owes(group, through); d.at > r.clock.Watermark {
			next = min(next, d.at)
		}
	}
	return next, owed
}

// followClock moves the watermark of a quiet source, when a group waits for that. It reports
// whether a round must carry the watermark, and when to call it again. No round is being written.
func (s *shuffler) followClock(ctx context.Context, nudge func()) (owed bool, again time.Time, err error) {
	if s.router.engine.Step() == 0 || s.complete {
		return false, again, nil
	}
	s.tracker.deadlines(s.router.deadlines)
	next, owed := s.router.nextDeadline(s.read)
	at, ok := s.router.clock.Reaches(next)
	if !ok {
		return owed, again, nil
	}
	if s.tick == nil {
		if again = at.Time(); again.Before(s.lookAgain) {
			again = s.lookAgain
		}
		if time.Now().Before(again) {
			return owed, again, nil
		}
		now, err := s.p.Source.Now(ctx)
		if err != nil {
			return false, again, err
		}
		last, err := s.p.Source.Last(ctx)
		if err != nil {
			return false, again, err
		}
		s.tick, s.lookAgain = &tick{watermark.Of(now), last}, time.Now().Add(tickEvery)
		nudge()
	}
	if s.read < s.tick.last {
		return owed, time.Time{}, nil
	}
	now := s.tick.at
	if s.tick = nil; now < at {
		return owed, s.lookAgain, nil
	}
	// The tick is stored before any group hears of it, and a successor goes on from it. So even a
	// source whose clock jumps back cannot have a record taken for a window that has closed.
	if s.cut < s.read {
		r, err := s.cutRound()
		if err == nil {
			err = s.write(ctx, r)
		}
		if err != nil {
			return false, again, err
		}
	}
	s.router.clock.Tick(now)
	return true, time.Now(), s.write(ctx, round{through: s.read, totals: s.router.checkpoint()})
}
