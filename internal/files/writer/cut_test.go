package writer

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// cutterOver cuts a source of messages of these sizes. One of size 0 is on another subject.
func cutterOver(s spec.Spec, sizes []int) *cutter {
	c := &cutter{spec: &s, grewAt: epoch, probe: func(_ context.Context, from uint64) (uint64, int, error) {
		for seq := from; seq <= uint64(len(sizes)); seq++ {
			if sizes[seq-1] > 0 {
				return seq, sizes[seq-1], nil
			}
		}
		return 0, 0, nil
	}}
	c.growth = func(context.Context, commit.Bundle) (int, error) { return 1, nil }
	c.follow(commit.Bundle{Number: -1, Source: commit.After(0)}, epoch)
	return c
}

// cutsDue makes every cut that is due.
func cutsDue(c *cutter, state control.State, last int, now time.Time) (cuts []commit.Bundle) {
	for !c.previous.Last {
		b, due, err := c.next(context.Background(), state, uint64(last), now)
		if err != nil {
			panic(err)
		}
		if !due {
			break
		}
		cuts = append(cuts, b)
		c.follow(b, now)
	}
	return cuts
}

func repeat(n int, pattern ...int) (sizes []int) {
	for range n {
		sizes = append(sizes, pattern...)
	}
	return sizes
}

func TestCutsDependOnContentAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.SampledFrom([]int{0, 0, 1, 200, 5000}), 0, 300).Draw(t, "sizes")
		s := spec.Spec{Files: spec.Files{BundleSize: spec.Size(rapid.IntRange(1, 20_000).Draw(t, "bundle size"))}}
		ended := control.State{Phase: control.Ended}
		over := func() *cutter {
			c := cutterOver(s, sizes)
			c.growth = func(_ context.Context, full commit.Bundle) (int, error) { return 1 + int(full.Source.Last%3), nil }
			return c
		}
		want := cutsDue(over(), ended, len(sizes), epoch)

		var got []commit.Bundle
		c := over()
		for last := 0; last <= len(sizes); last += rapid.IntRange(1, 40).Draw(t, "arrived") {
			got = append(got, cutsDue(c, control.State{}, last, epoch)...)
			if rapid.Bool().Draw(t, "restart") {
				c.follow(c.previous, epoch)
			}
		}
		if diff := cmp.Diff(want, append(got, cutsDue(c, ended, len(sizes), epoch)...)); diff != "" {
			t.Fatal(diff)
		}
		next := uint64(1)
		for i, b := range want {
			if b.Number != int64(i) || b.Source.First != next || b.Last != (i == len(want)-1) {
				t.Fatalf("cut %d is %+v", i, b)
			}
			next = b.Source.Last + 1
		}
		if next != uint64(len(sizes))+1 {
			t.Fatalf("the cuts end before %d", next)
		}
	})
}

func TestBundlesAreAboutTheirSize(t *testing.T) {
	const want = 1 << 20
	for name, sizes := range map[string][]int{
		"events":            repeat(50_000, 200),
		"packs and markers": repeat(40, 100_000, 100_000, 100_000, 1),
		"filtered":          repeat(20_000, 0, 0, 0, 0, 0, 0, 0, 0, 0, 500),
	} {
		cuts := cutsDue(cutterOver(spec.Spec{Files: spec.Files{BundleSize: want}}, sizes), control.State{}, len(sizes), epoch)
		if len(cuts) < 5 {
			t.Errorf("%s: %d cuts", name, len(cuts))
		}
		for _, b := range cuts {
			got := 0
			for _, size := range sizes[b.Source.First-1 : b.Source.Last] {
				got += size
			}
			if got < want/2 || got > 2*want {
				t.Errorf("%s: bundle %d has %d bytes", name, b.Number, got)
			}
		}
	}
}

func windowed() spec.Spec {
	return spec.Spec{Files: spec.Files{BundleSize: 10_000, BundleInterval: time.Second}, EventTime: spec.EventTime{Window: 4 * time.Second, Lateness: 6 * time.Second}}
}

func TestBacklogIsNotCaughtUp(t *testing.T) {
	cuts := cutsDue(cutterOver(windowed(), repeat(100, 1000)), control.State{}, 95, epoch)
	for _, b := range cuts {
		if b.CaughtUp || b.Time != commit.MillisOf(epoch) {
			t.Errorf("%+v", b)
		}
	}
	if len(cuts) != 9 {
		t.Errorf("%d cuts", len(cuts))
	}
}

func TestQuietStreamIsCutUntilItsWindowsCloseAndThenRarely(t *testing.T) {
	c := cutterOver(windowed(), []int{10, 10})
	var early, late int
	now := epoch
	for ; now.Sub(epoch) < time.Hour; now = now.Add(c.pause(now)) {
		for _, b := range cutsDue(c, control.State{}, 1, now) {
			switch {
			case !b.CaughtUp || b.Source.Empty() != (b.Number > 0):
				t.Fatalf("%+v", b)
			case now.Sub(epoch) <= 12*time.Second:
				early++
			case now.Sub(epoch) > 10*time.Minute:
				late++
			}
		}
	}
	if early != 12 || late < 49 || late > 51 {
		t.Errorf("%d cuts in the first 12 s and %d in the last 50 min", early, late)
	}
	if cuts := cutsDue(c, control.State{}, 2, now.Add(time.Second)); len(cuts) != 1 || cuts[0].Source.Last != 2 {
		t.Errorf("a new record gave %+v", cuts)
	}
}

func TestBatchIsNeverCutByTime(t *testing.T) {
	s := windowed()
	s.Batch = true
	c := cutterOver(s, repeat(5, 10))
	if cuts := cutsDue(c, control.State{}, 5, epoch.Add(time.Hour)); len(cuts) > 0 {
		t.Errorf("%+v", cuts)
	}
	if cuts := cutsDue(c, control.State{Flush: 3}, 5, epoch); len(cuts) != 1 || cuts[0].Source.Last != 3 || cuts[0].CaughtUp {
		t.Errorf("a flush gave %+v", cuts)
	}
}

func TestSourceThatShrankIsLost(t *testing.T) {
	c := cutterOver(windowed(), nil)
	c.follow(commit.Bundle{Source: commit.Range{First: 1, Last: 9}}, epoch)
	if _, due, err := c.next(t.Context(), control.State{}, 4, epoch.Add(time.Minute)); due || err != nil {
		t.Fatalf("at first sight: %v, %v", due, err)
	}
	_, _, err := c.next(t.Context(), control.State{}, 4, epoch.Add(2*time.Minute))
	if _, lost := errors.AsType[*streams.LostError](err); !lost {
		t.Errorf("got %v", err)
	}
}

func TestACutFollowsSoonAfterEachWindowCloses(t *testing.T) {
	s := spec.Spec{Files: spec.Files{BundleSize: 1 << 20, BundleInterval: 10 * time.Second}, EventTime: spec.EventTime{Window: time.Minute, Lateness: 3 * time.Second}}
	c := cutterOver(s, repeat(10_000, 10))
	var cuts []time.Duration
	for now, last := epoch, 1; now.Sub(epoch) < 70*time.Second; now, last = now.Add(c.pause(now)), last+1 {
		for range cutsDue(c, control.State{}, last, now) {
			cuts = append(cuts, now.Sub(epoch))
		}
	}
	closing := s.Window + s.Lateness + inTransit
	if len(cuts) != 7 || cuts[6] != closing {
		t.Errorf("a window closes at %s, and the cuts came at %s", closing, cuts)
	}
}
