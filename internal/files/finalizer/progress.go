package finalizer

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
)

func (t *term) progress() control.Progress {
	s := t.gatherer.Status()
	p := control.Progress{
		Leader: t.process, Through: s.Through, Barrier: s.Barrier, Waiting: t.waiting(s),
		Records: s.Records, DeadLetters: s.DeadLetters, Causes: s.Causes, Settled: s.Settled, Tally: s.Tally,
		Bundles: s.Bundles, Commits: t.commits, Files: t.committed.Files, Bytes: t.committed.Bytes, Passed: s.Passed,
		Uncommitted: s.Uncommitted,
	}
	p.Table, p.Upkeep = t.tableProgress(), t.upkeep.trouble
	// An event time can be so early that JSON cannot hold it less the lateness.
	if s.Watermark != nil && s.Watermark.Time().Year() > 0 {
		p.Watermark = s.Watermark.Time()
	}
	return p
}

func (t *term) waiting(s commit.Status) string {
	switch missing := t.gatherer.Waiting(); {
	case missing != "" || s.Uncommitted == 0:
		return missing
	case t.config.Continuous():
		return fmt.Sprintf("%d records wait for their windows to close", s.Uncommitted)
	case t.p.State().Ended():
		return fmt.Sprintf("bundle %d has no result yet", s.Bundles)
	default:
		return fmt.Sprintf("%d records wait for the end of the pipeline", s.Uncommitted)
	}
}

// report stores the progress if it is new. Only the log's owner reports.
func (t *term) report(ctx context.Context, p control.Progress) error {
	if t.silent {
		return nil
	}
	if err := t.checkHistory(ctx); err != nil || reflect.DeepEqual(p, t.reported) || t.history.isAhead(p) {
		return err
	}
	if err := t.checkFence(ctx); err != nil {
		return err
	}
	if err := t.p.Report(ctx, control.Files, p); err != nil {
		return fmt.Errorf("reporting progress: %w", err)
	}
	t.reported, t.reportedAt, t.mostBundles = p, time.Now(), max(t.mostBundles, p.Bundles)
	return nil
}
