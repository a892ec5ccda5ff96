package control

import (
	"math"
	"time"
)

const (
	smoothing  = 3 * time.Second  // the time constant of a stage's rate
	longestGap = 15 * time.Second // between two reports of a stage that is busy
)

// Throughput is a stage's smoothed rate. It is stored with the progress, so that one
// reading gives a rate. It is for display: nothing is decided by it.
type Throughput struct {
	Rate float64 `json:"rate"` // records a second, at Time
	// Time is when the count of records last rose, and Gap about the longest that
	// a rise has taken lately.
	Time time.Time     `json:"time"`
	Gap  time.Duration `json:"gap"`
}

// after returns the throughput once more records have been counted.
func (tp Throughput) after(records int64, created, now time.Time) Throughput {
	if records <= 0 {
		return tp
	}
	// The bound also covers a new leader whose clock is behind the old one's.
	since := func(t time.Time) time.Duration { return max(now.Sub(t), time.Millisecond) }
	if tp.Time.IsZero() {
		return Throughput{float64(records) / since(created).Seconds(), now, since(created)}
	}
	gap := since(tp.Time)
	kept := math.Exp(-gap.Seconds() / smoothing.Seconds())
	// Two writers can finish together, which says nothing of when the next will.
	usual := max(gap, min(tp.Gap, longestGap)*7/8)
	return Throughput{kept*tp.Rate + (1-kept)*float64(records)/gap.Seconds(), now, usual}
}

// At returns the records a second at a later time. A stage reports in steps, a
// bundle at a time, so the rate stands until the next step is overdue.
func (tp Throughput) At(now time.Time) float64 {
	if now.Sub(tp.Time) > 2*min(tp.Gap, longestGap)+smoothing {
		return 0
	}
	return tp.Rate
}
