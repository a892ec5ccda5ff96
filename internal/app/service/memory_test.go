package service

import (
	"testing"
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
