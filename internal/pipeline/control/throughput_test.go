package control

import (
	"math"
	"testing"
	"time"
)

func TestThroughputFollowsTheRateWhateverTheStep(t *testing.T) {
	for _, step := range []time.Duration{100 * time.Millisecond, time.Second, 10 * time.Second} {
		created := time.Unix(1e9, 0)
		now, throughput := created, Throughput{}
		for _, rate := range []float64{1000, 50} {
			for end := now.Add(time.Minute); now.Before(end); {
				now = now.Add(step)
				throughput = throughput.after(int64(rate*step.Seconds()), created, now)
				throughput = throughput.after(0, created, now.Add(step/2)) // a report of something else
			}
			if got := throughput.At(now.Add(step)); math.Abs(got-rate) > rate/100 {
				t.Errorf("steps of %v: the rate is %v, want %v", step, got, rate)
			}
		}
		if got := throughput.At(now.Add(time.Minute)); got != 0 {
			t.Errorf("steps of %v: after a quiet minute the rate is %v", step, got)
		}
	}
}

func TestThroughputStaysFiniteWhenTheClockGoesBack(t *testing.T) {
	now := time.Unix(1e9, 0)
	throughput := Throughput{}.after(10, now.Add(-time.Second), now).after(10, now, now.Add(-time.Hour))
	if !(throughput.Rate > 0 && throughput.Rate < 100) {
		t.Errorf("the rate is %v", throughput.Rate)
	}
}

func TestThroughputStandsAfterTwoStepsAtOnce(t *testing.T) {
	now := time.Unix(1e9, 0)
	throughput := Throughput{}.after(10, now.Add(-10*time.Second), now).after(10, now, now.Add(time.Millisecond))
	if throughput.At(now.Add(10*time.Second)) == 0 {
		t.Error("the rate is 0 before the next step is due")
	}
}
