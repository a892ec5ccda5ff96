package share

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/objstore"
)

// slow is a store whose puts take as long as it says.
type slow struct {
	objstore.Store
	takes atomic.Int64
}

func taking(d time.Duration) *slow {
	s := &slow{}
	s.takes.Store(int64(d))
	return s
}

func (s *slow) Put(ctx context.Context, _ string, _ io.Reader, _ int64) error {
	for start := time.Now(); time.Since(start) < time.Duration(s.takes.Load()) && ctx.Err() == nil; {
		time.Sleep(10 * time.Millisecond)
	}
	return ctx.Err()
}

func (*slow) Delete(context.Context, []string) error { return nil }

func put(ctx context.Context, s *Share) error {
	return s.Hold(ctx, 1, func(ctx context.Context, _ func(int64)) error { return s.Put(ctx, "a", strings.NewReader("x"), 1) })
}

// keepPutting counts the puts that are done, until the test ends.
func keepPutting(t *testing.T, s *Share) *atomic.Int64 {
	var done atomic.Int64
	ended := make(chan struct{})
	t.Cleanup(func() { <-ended })
	go func() {
		defer close(ended)
		for t.Context().Err() == nil {
			if put(t.Context(), s) == nil {
				done.Add(1)
			}
		}
	}()
	return &done
}

func TestHungStoresGiveWayAndComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, hung := NewBudget(1), taking(time.Hour)
		first, second := keepPutting(t, b.Share("a/", Watched(hung))), keepPutting(t, b.Share("b/", Watched(hung)))
		synctest.Wait()
		well := keepPutting(t, b.Share("c/", Watched(taking(100*time.Millisecond))))
		time.Sleep(time.Minute)
		if well.Load() < 570 || first.Load()+second.Load() > 0 {
			t.Fatalf("beside two hung stores, the third made %d of 600 puts", well.Load())
		}
		hung.takes.Store(int64(100 * time.Millisecond))
		if time.Sleep(2 * time.Second); first.Load() == 0 || second.Load() == 0 {
			t.Error("the stores are back, but their pipelines are not")
		}
	})
}

func TestASlowStoreGetsItsWorkDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(1)
		lame, well := keepPutting(t, b.Share("a/", Watched(taking(5*time.Second)))), keepPutting(t, b.Share("b/", Watched(taking(100*time.Millisecond))))
		if time.Sleep(2 * time.Minute); lame.Load() < 10 || well.Load() < 10 {
			t.Errorf("the slow store took %d puts, and the other %d", lame.Load(), well.Load())
		}
	})
}

func TestNobodyGivesWayToNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewBudget(1).Share("a/", Watched(taking(time.Minute)))
		second := make(chan error)
		go func() { second <- put(t.Context(), s) }()
		if err := errors.Join(put(t.Context(), s), <-second); err != nil {
			t.Error(err)
		}
	})
}

func TestOnlyIdleWaitingCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := Watched(taking(10 * time.Second))
		go func() { _ = w.Put(t.Context(), "a", strings.NewReader("x"), 1) }()
		w.Working(1)
		time.Sleep(4 * time.Second)
		w.Working(-1)
		if got := w.Silence(); got != 4*time.Second {
			t.Errorf("silent for %v, want 4s", got)
		}
		if time.Sleep(time.Minute); w.Waited() != 6*time.Second || w.Silence() != 0 {
			t.Errorf("waited %v and silent for %v, want 6s and 0s", w.Waited(), w.Silence())
		}
	})
}
