package shuffle

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/room"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

const (
	// reportEvery spaces reports, each of which is a synced write and a trim of the source.
	reportEvery = 250 * time.Millisecond
	// urgentReportEvery applies while someone is waiting for the stage.
	urgentReportEvery = 20 * time.Millisecond
	trimEvery         = time.Second
	// causesBudget is how long a report waits for dead letters to be counted.
	causesBudget = 100 * time.Millisecond
	// mostCauses bounds a report; further causes are counted together.
	mostCauses = 32
)

// A leader reports the stage's progress and trims the shuffle stream.
type leader struct {
	p       *control.Pipeline
	name    string
	tracker *tracker

	reported              control.Progress
	reportedAt, trimmedAt time.Time
	kept                  uint64

	deadLetters *wire.DeadLetterReader
	causes      map[string]int64
	counted     int64
}

// lead returns nil once it has reported that the stage is done.
func (s *Service) lead(ctx context.Context, p *control.Pipeline, t *tracker) error {
	stop, err := listen(ctx, p, t)
	if err != nil {
		return err
	}
	defer stop()
	l := &leader{p: p, name: s.name, tracker: t, deadLetters: wire.NewDeadLetterReader(p), causes: map[string]int64{}}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		changed := p.Changed()
		wait, err := l.report(ctx)
		if err != nil || l.reported.Done {
			return err
		}
		timer.Reset(wait)
		select {
		case <-t.changed:
		case <-changed:
		case <-timer.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// listen passes the workers' reports to the tracker until stop is called.
func listen(ctx context.Context, p *control.Pipeline, t *tracker) (stop func(), err error) {
	hear := func(lease string, value []byte) {
		if len(value) == 0 {
			t.left(lease)
			return
		}
		if t.renewed(lease, value, time.Now()) {
			return
		}
		if report, err := wire.DecodeReport(value); err != nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("a worker's groups are left out of the progress")
		} else if len(report.Groups) == 0 || report.Groups[0].Generation == p.Generation {
			t.heard(lease, value, report, time.Now())
		}
	}
	if stop, err = p.Leases().Watch(wire.WorkerLease(p, "*"), hear); err != nil {
		return nil, err
	}
	holders, err := p.Leases().Holders(ctx, wire.WorkerLease(p, "*"))
	if err != nil {
		stop()
		return nil, err
	}
	for lease, value := range holders {
		hear(lease, value)
	}
	return stop, nil
}

// report stores the progress if it has changed and is due, and says when to look again.
func (l *leader) report(ctx context.Context) (wait time.Duration, err error) {
	state, now := l.p.State(), time.Now()
	progress, keep := l.tracker.progress(state, now)
	if group := l.tracker.skipped(state); group >= 0 {
		return 0, &streams.LostError{Stream: l.p.Shuffle().Name(), Detail: fmt.Sprintf("key group %d has finished without its last entry", group)}
	}
	every := reportEvery
	if progress.Done || l.reported.Through < state.Flush && progress.Through >= state.Flush {
		every = urgentReportEvery
	}
	if wait := l.reportedAt.Add(every).Sub(now); wait > 0 {
		return wait, nil
	}
	if err := l.countCauses(ctx, progress); err != nil {
		return 0, err
	}
	if progress.Leader = l.name; len(l.causes) > 0 {
		progress.Causes = maps.Clone(l.causes)
	}
	if progress.Done {
		if err := l.p.EndOutputs(ctx); err != nil {
			return 0, err
		}
	}
	if !reflect.DeepEqual(progress, l.reported) {
		if err := l.p.Report(ctx, control.Keyed, progress); err != nil {
			return 0, err
		}
		l.reported, l.reportedAt = progress, time.Now()
	}
	// A worker that dies says nothing, so look again when its lease would be over.
	return streams.LeaseTTL, l.trim(ctx, keep, now)
}

func (l *leader) countCauses(ctx context.Context, progress control.Progress) error {
	if l.counted >= progress.DeadLetters {
		return nil
	}
	deadline := time.Now().Add(causesBudget)
	return l.deadLetters.Read(ctx, func(letters []deadletter.Letter) bool {
		for _, letter := range letters {
			cause := letter.Cause()
			if l.causes[cause] == 0 && len(l.causes) >= mostCauses {
				cause = "other causes"
			}
			l.causes[cause]++
		}
		l.counted += int64(len(letters))
		return progress.Done || time.Now().Before(deadline)
	})
}

// trim purges the shuffle stream below keep. As that is the least of the groups'
// last committed entries, no log loses its last message.
func (l *leader) trim(ctx context.Context, keep uint64, now time.Time) error {
	if l.p.Spec.SkipShuffle || keep <= l.kept || now.Sub(l.trimmedAt) < trimEvery {
		return nil
	}
	l.kept, l.trimmedAt = keep, now
	defer room.Of(l.p.Registry().JetStream()).Reclaim(ctx)()
	return l.p.Shuffle().Purge(ctx, "", keep)
}
