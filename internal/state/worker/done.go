package worker

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
)

const (
	firstDoneCheck = 5 * time.Millisecond // after a hint, which may come before its write lands
	lastDoneCheck  = 2 * time.Second
)

// awaitDone returns errDone once the stage's leader has reported that. A worker
// whose own groups have finished stays until then: a new leader needs its
// report, and another worker may leave groups behind.
func awaitDone(ctx context.Context, p *control.Pipeline) error {
	for changed := p.Changed(); !p.State().Ended(); changed = p.Changed() {
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
	hints := make(chan struct{}, 1)
	stop, err := p.WatchProgress(func() { signal(hints) })
	if err != nil {
		return err
	}
	defer stop()
	for wait := lastDoneCheck; ; {
		if err := checkDone(ctx, p); err != nil {
			return err
		}
		select {
		case <-hints:
			wait = firstDoneCheck
		case <-time.After(wait):
			wait = min(2*wait, lastDoneCheck)
		case <-ctx.Done():
			return nil
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
