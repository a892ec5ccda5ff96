package service

import (
	"testing"
	"time"
)

func TestTheMemoryLimitRisesWithWhatIsLive(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	for name, c := range map[string]struct{ live, scanned, want int64 }{
		"little is live":     {50 * mib, 10 * mib, softMemory},
		"a heap of bytes":    {4 * gib, mib, 4*gib + 276*mib},
		"a heap of pointers": {4 * gib, 4 * gib, 8*gib + 20*mib},
	} {
		if got := memoryLimit(c.live, c.scanned, 20*mib); got != c.want {
			t.Errorf("%s: the limit is %d, not %d", name, got, c.want)
		}
	}
}

func TestOnlyASmallHeapThatIsCollectedOftenMayGrowMore(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		live  int64
		apart time.Duration
		want  int
	}{
		"idle":     {8 * mib, time.Minute, 100},
		"busy":     {8 * mib, time.Millisecond, 300},
		"starting": {0, time.Millisecond, 700},
		"large":    {24 * mib, time.Millisecond, 100},
	} {
		if got := growthPercent(c.live, c.apart); got != c.want {
			t.Errorf("%s: it may grow by %d%%, not %d", name, got, c.want)
		}
	}
}
