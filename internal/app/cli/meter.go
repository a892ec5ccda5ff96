package cli

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/ingest"
	"github.com/millrace/millrace/internal/pipeline/control"
)

const (
	barWidth = 24
	barEvery = 200 * time.Millisecond
	logEvery = 5 * time.Second
)

// meter shows progress: as a bar on a terminal, and as log lines elsewhere.
type meter struct {
	console *console
	size    int64             // of the inputs, or 0 if that is unknown
	p       *control.Pipeline // nil if only publishing is measured
	endless bool

	bytes, records atomic.Int64
}

// reading is a meter's state at one time.
type reading struct {
	share   float64 // of the work that is done
	records int64
	recent  float64 // the slowest stage's recent records a second
}

func newMeter(c *console, size int64, p *control.Pipeline) *meter {
	return &meter{console: c, size: size, p: p, endless: size == 0 && p == nil}
}

func (m *meter) published(progress ingest.Progress) {
	m.bytes.Store(progress.Bytes)
	m.records.Store(progress.Added + progress.Present)
}

// show reports in the background until stop is called.
func (m *meter) show(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	every := logEvery
	if m.console.terminal {
		every = barEvery
	}
	var shower sync.WaitGroup
	shower.Go(func() {
		start := time.Now()
		first, _ := m.read(ctx) // what an earlier run did counts for no rate
		for logged := first; ; {
			select {
			case <-time.After(every):
			case <-ctx.Done():
				return
			}
			switch now, err := m.read(ctx); {
			case err != nil: // the loops report it
			case m.console.terminal:
				m.console.showBar(m.bar(now) + m.describe(first, now, time.Since(start)))
			case !m.endless || now.records != logged.records:
				zerolog.Ctx(ctx).Info().Msg(m.describe(first, now, time.Since(start)))
				logged = now
			}
		}
	})
	return func() { cancel(); shower.Wait(); m.console.clearBar() }
}

func (m *meter) read(ctx context.Context) (reading, error) {
	r := reading{share: 1, records: m.records.Load()}
	if m.size > 0 {
		r.share = float64(m.bytes.Load()) / float64(m.size)
	}
	if m.p == nil {
		return r, nil
	}
	last, err := m.p.Source.Last(ctx)
	if err != nil {
		return r, err
	}
	var slowest control.Progress
	for i, stage := range m.p.Stages() {
		progress, err := m.p.Progress(ctx, stage)
		if err != nil {
			return r, err
		}
		if i == 0 || progress.Through < slowest.Through || m.p.Spec.WritesOutputs() { // then the keyed stage, which is last
			slowest = progress
		}
	}
	before := float64(m.p.Source.First) - 1
	r.share *= max(0, float64(slowest.Through)-before) / max(1, float64(last)-before)
	return reading{min(r.share, 1), slowest.Records + slowest.DeadLetters, slowest.Throughput.At(time.Now())}, nil
}

func (m *meter) bar(r reading) string {
	if m.endless {
		return ""
	}
	full := int(r.share * barWidth)
	return strings.Repeat("█", full) + strings.Repeat("░", barWidth-full) + " "
}

func (m *meter) describe(first, now reading, elapsed time.Duration) string {
	rate := float64(now.records-first.records) / elapsed.Seconds()
	if m.endless && m.p != nil {
		rate = now.recent // the mean since the start says little about a stream
	}
	text := fmt.Sprintf("%s, %s/s", counted(now.records, "record"), humanize.Comma(int64(rate)))
	switch {
	case m.endless:
		return text
	case now.share >= 1:
		text += ", committing"
	case now.share > first.share:
		left := time.Duration(float64(elapsed) * (1 - now.share) / (now.share - first.share))
		text += fmt.Sprintf(", %s left", max(left.Round(time.Second), time.Second))
	}
	return fmt.Sprintf("%.0f%%, %s", 100*now.share, text)
}
