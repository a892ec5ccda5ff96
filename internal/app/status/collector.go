package status

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/record"
)

// ScrapeTimeout bounds a scrape, within Prometheus's default of 10 s.
const ScrapeTimeout = 8 * time.Second

type collector struct {
	registry *control.Registry
	names    []string
	reading  singleflight.Group // scrapes that overlap share one reading

	up, halted, readable, lag, lagSeconds, behind, blocked, records, deadLetters, watermark, unowned, skew *prometheus.Desc
}

// NewCollector returns the metrics of the named pipelines, or of all. It reads
// them at each scrape, so they cost nothing otherwise and every process gives
// the same values. A value that cannot be read is absent, never zero.
func NewCollector(registry *control.Registry, names ...string) prometheus.Collector {
	pipeline := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, []string{"pipeline"}, nil)
	}
	stage := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, []string{"pipeline", "stage"}, nil)
	}
	return &collector{
		registry: registry, names: names,
		up:          prometheus.NewDesc("millrace_status_up", "1 if this scrape could list the pipelines in NATS.", nil, nil),
		halted:      pipeline("millrace_pipeline_halted", "1 if the pipeline is halted."),
		readable:    pipeline("millrace_pipeline_readable", "1 if the pipeline's progress and source could be read."),
		lag:         stage("millrace_stage_lag_messages", "Source messages that wait for the stage. A pack is one."),
		lagSeconds:  stage("millrace_stage_lag_seconds", "Age of the oldest source message that waits for the stage."),
		behind:      stage("millrace_stage_behind", "1 if the stage works, but messages wait longer than its settings explain."),
		blocked:     stage("millrace_stage_blocked", "1 if the stage lacks a process or an owner, or retries an error."),
		records:     stage("millrace_stage_records_total", "Records written or applied, each counted once."),
		deadLetters: stage("millrace_stage_dead_letters_total", "Dead letters, each counted once."),
		watermark:   stage("millrace_stage_watermark_seconds", "The watermark of a windowed files stage, as a Unix time."),
		unowned:     stage("millrace_stage_unowned_key_groups", "Key groups that no live worker owns."),
		skew:        stage("millrace_stage_worker_skew", "Load of the busiest keyed worker over the mean."),
	}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		c.up, c.halted, c.readable, c.lag, c.lagSeconds, c.behind, c.blocked, c.records, c.deadLetters, c.watermark, c.unowned, c.skew,
	} {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	read, err, _ := c.reading.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), ScrapeTimeout)
		defer cancel()
		return readSome(ctx, c.registry, c.names)
	})
	if gauge(c.up, oneIf(err == nil)); err != nil {
		return
	}
	for _, p := range read.(*Report).Pipelines {
		name := record.Printable(p.Name) // a label must be UTF-8, and an unreadable spec's name is unchecked
		gauge(c.halted, oneIf(p.Halt != nil), name)
		if gauge(c.readable, oneIf(p.Error == "" && p.ID != ""), name); p.Error != "" {
			continue
		}
		for _, s := range p.Stages {
			labels := []string{name, string(s.Name)}
			gauge(c.lag, float64(s.Lag), labels...)
			gauge(c.lagSeconds, s.LagSeconds, labels...)
			gauge(c.behind, oneIf(s.Health == Behind), labels...)
			gauge(c.blocked, oneIf(s.Health == Blocked), labels...)
			out <- prometheus.MustNewConstMetric(c.records, prometheus.CounterValue, float64(s.Records), labels...)
			out <- prometheus.MustNewConstMetric(c.deadLetters, prometheus.CounterValue, float64(s.DeadLetters), labels...)
			if s.Files != nil && !s.Files.Watermark.IsZero() {
				gauge(c.watermark, float64(s.Files.Watermark.UnixMilli())/1000, labels...)
			}
			if s.Keyed != nil {
				gauge(c.unowned, float64(len(s.Keyed.Unowned)), labels...)
				gauge(c.skew, s.Keyed.WorkerSkew, labels...)
			}
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
