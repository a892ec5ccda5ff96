package shuffle

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/room"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// emptyRoundEvery spaces the rounds that only pass other subjects' messages.
const emptyRoundEvery = time.Second

// A shuffler fills one round while it writes the one before.
type shuffler struct {
	*Service
	p       *control.Pipeline
	logs    *logs
	router  router
	tracker *tracker
	trigger wire.Trigger

	read     uint64 // the source sequence up to which all is routed
	cut      uint64 // and up to which all is in a round
	cutAt    time.Time
	complete bool       // nothing more will be read
	writing  chan error // nil unless a round is being written
	written  checkpoint

	tick      *tick // that waits for the source to be read up to it
	lookAgain time.Time
}

// shuffle copies the source into the groups' logs, up to its end or until ctx ends.
func (s *Service) shuffle(ctx context.Context, p *control.Pipeline, t *tracker) error {
	e, err := engine.NewReader(engine.ConfigOf(&p.Spec))
	if err != nil {
		return err
	}
	logs, totals, err := claim(ctx, p, s.name)
	if err != nil {
		return err
	}
	if err := p.Confirm(ctx); err != nil {
		return err
	}
	stored, err := p.Shuffle().Info(ctx)
	if err != nil {
		return err
	}
	from := logs.checkpoint.Position().Seq
	positions := make([]uint64, len(logs.groups))
	for group, log := range logs.groups {
		positions[group] = log.Position().Seq
	}
	sh := &shuffler{
		Service: s, p: p, logs: logs, tracker: t, read: from, cut: from, written: totals,
		trigger: wire.TriggerOf(&p.Spec), router: newRouter(e, positions, totals),
	}
	sh.router.unkeyedAt, sh.router.sinceSweep = logs.unkeyed.Position().Seq, int(stored.State.Bytes)
	sh.router.through = from
	if e.Combines() && len(p.State().Spec.Requires) > 0 { // the first release, which reads no combined pack, has none
		sh.router.combining.least = leastCombined
	}
	t.resumed(from, positions, totals)

	return sh.run(ctx)
}

func (s *shuffler) run(ctx context.Context) (err error) {
	writeCtx, stopWrites := wire.Linger(ctx)
	defer stopWrites()
	defer func() {
		if s.writing != nil {
			err = cmp.Or(<-s.writing, err)
		}
	}()

	var feeding sync.WaitGroup
	defer feeding.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reader, batches := s.p.Source.ReadPastGaps(ctx, s.read+1, 0), make(chan wire.Input)
	routed := make(chan streams.Batch, 2) // for the reader to use their memory again
	feeding.Go(func() {
		defer reader.Close()
		wire.FeedSource(ctx, s.router.engine, func(ctx context.Context) (streams.Batch, error) {
			for len(routed) > 0 {
				reader.Recycle(<-routed)
			}
			return reader.Next(ctx)
		}, batches)
	})

	timer := time.NewTimer(0)
	defer timer.Stop()
	for !s.complete || s.cut < s.read || s.writing != nil {
		changed := s.p.Changed() // by `wait`, which brings the round forward
		if s.writing == nil {
			owed, wake, err := s.followClock(writeCtx, reader.Nudge)
			if err != nil {
				return err
			}
			if due := s.due(owed); (owed || s.cut < s.read) && !time.Now().Before(due) {
				if err := s.startRound(writeCtx); err != nil {
					return err
				}
			} else if (owed || s.cut < s.read) && (wake.IsZero() || due.Before(wake)) {
				timer.Reset(time.Until(due))
			} else if !wake.IsZero() {
				timer.Reset(time.Until(wake))
			}
		}
		input := batches
		if s.router.tight = s.p.Source.Tight(); s.router.full() {
			input = nil
		}
		select {
		case in := <-input:
			if err = cmp.Or(s.pass(ctx, in.Batch), s.p.AdmitEncoded(ctx, in.Messages)); err == nil {
				err = s.take(in)
			}
			if s.p.Spec.OwnsSource() && len(routed) < cap(routed) {
				routed <- in.Batch
			}
		case err = <-s.writing:
			s.writing = nil
		case <-changed:
		case <-s.tracker.newDeadline:
		case <-timer.C:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *shuffler) due(owed bool) time.Time {
	switch {
	case s.complete || s.router.full():
		return time.Time{}
	case s.trigger.Pending():
		return s.trigger.Due(s.cut < s.p.State().Flush)
	case s.cut < s.p.State().Flush && s.p.State().Flush <= s.read:
		return time.Time{} // a barrier, or `wait`, needs only this round
	case owed:
		return s.cutAt.Add(watermarkRoundEvery)
	}
	return s.cutAt.Add(emptyRoundEvery)
}

func (s *shuffler) take(in wire.Input) error {
	if errors.Is(in.Err, io.EOF) {
		s.complete, s.read = true, max(s.read, s.p.State().Last)
		return nil
	} else if in.Err != nil {
		return in.Err
	}
	before := s.router.totals.Records
	for i := range in.Messages {
		if err := s.router.route((*record.Message)(&in.Messages[i]), in.Digest(i)); err != nil {
			return err
		}
	}
	if s.read = in.Through; len(in.Messages) > 0 {
		s.trigger.Add(int(s.router.totals.Records-before), time.Now())
	}
	return s.router.fold()
}

func (s *shuffler) cutRound() (round, error) {
	s.cut, s.cutAt = s.read, time.Now()
	s.trigger.Round(s.cutAt)
	return s.router.cut(s.read)
}

func (s *shuffler) startRound(ctx context.Context) error {
	r, err := s.cutRound()
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	s.writing = done
	if r.size > 4*source.TightBytes && !s.router.tight {
		ctx = room.Bulk(ctx)
	}
	go func() { done <- s.write(ctx, r) }()
	return nil
}

func (s *shuffler) write(ctx context.Context, r round) error {
	if err := s.logs.write(ctx, r); err != nil {
		return err
	}
	s.tracker.wrote(r)
	name := s.p.Spec.Name
	s.records.WithLabelValues(name).Add(float64(r.totals.Records - s.written.Records))
	s.deadLetters.WithLabelValues(name).Add(float64(r.totals.DeadLetters - s.written.DeadLetters))
	s.bytes.WithLabelValues(name).Add(float64(r.size))
	s.written = r.totals
	return nil
}
