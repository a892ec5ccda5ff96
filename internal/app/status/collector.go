package status

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/record"
)

// ScrapeTimeout bounds a scrape, within Prometheus's default of 10 s.
const ScrapeTimeout = 8 * time.Second

// metric is one value of each T, where it has one.
type metric[T any] struct {
	name, help string
	value      func(T) (value float64, has bool)
}

var pipelineMetrics = []metric[Pipeline]{
	{"millrace_pipeline_halted", "1 if the pipeline is halted.", func(p Pipeline) (float64, bool) { return oneIf(p.Halt != nil), true }},
	{"millrace_pipeline_paused", "1 if the pipeline is paused.", func(p Pipeline) (float64, bool) { return oneIf(p.Barrier != nil && p.Barrier.Reached), true }},
	{"millrace_pipeline_revision", "The number of the spec under which records are read.", func(p Pipeline) (number float64, has bool) {
		for _, r := range p.Revisions {
			if !r.Pending {
				number, has = float64(r.Number), true
			}
		}
		return number, has
	}},
	{"millrace_pipeline_readable", "1 if the pipeline's progress and source could be read.", func(p Pipeline) (float64, bool) {
		return oneIf(p.Error == "" && p.ID != ""), true
	}},
}

var stageMetrics = []metric[Stage]{
	{"millrace_stage_lag_messages", "Source messages that wait for the stage. A pack is one.", always(func(s Stage) uint64 { return s.Lag })},
	{"millrace_stage_lag_seconds", "Age of the oldest source message that waits for the stage.", always(func(s Stage) float64 { return s.LagSeconds })},
	{"millrace_stage_behind", "1 if the stage works, but messages wait longer than its settings explain.", hasProblem(Lagging, SlowStore)},
	{"millrace_stage_blocked", "1 if the stage lacks a process or an owner, or retries an error.", always(func(s Stage) float64 { return oneIf(s.Health == Blocked) })},
	{"millrace_stage_rejecting", "1 if every recent record is a dead letter or dropped.", hasProblem(AllRejected)},
	{"millrace_stage_old_builds", "1 if a role is served by nobody, because its processes lack what the pipeline requires.", hasProblem(OldBuild)},
	{"millrace_stage_store_hung", "1 if the target's store has stopped answering.", hasProblem(HungStore)},
	{"millrace_stage_records_total", "Records written or applied, each counted once.", always(func(s Stage) int64 { return s.Records })},
	{"millrace_stage_dead_letters_total", "Dead letters, each counted once.", always(func(s Stage) int64 { return s.DeadLetters })},
	{"millrace_stage_dead_letters_pending", "Dead letters that are neither replayed nor discarded.", always(func(s Stage) int64 { return s.Pending })},
	{"millrace_stage_duplicates_total", "Records that --dedupe left out.", always(func(s Stage) int64 { return s.Duplicates })},
	{"millrace_stage_filtered_total", "Records that --where left out, or whose array had no element.", always(func(s Stage) int64 { return s.Filtered })},
	{"millrace_stage_exploded_total", "Records that --unwrap and --explode added to those that were read.", always(func(s Stage) int64 { return s.Exploded })},
	{"millrace_stage_empty_messages_total", "Messages that held no record, such as KV deletes.", always(func(s Stage) int64 { return s.Empty })},
	{"millrace_stage_gap_messages_total", "Source messages that were removed unread, in gaps that the stage has passed.", always(func(s Stage) uint64 {
		return gap.Record{Gaps: s.Gaps}.Missing()
	})},
	{"millrace_stage_headroom_ratio", "Share of the source's nearest limit that is left before unread messages are removed.", func(s Stage) (float64, bool) {
		if s.Headroom == nil {
			return 0, false
		}
		return 1 - s.Headroom.Used, true
	}},
	{"millrace_stage_start_sequence", "Where the stage really began, if older messages expired before it could.", func(s Stage) (float64, bool) {
		return float64(s.Start), s.Start > 0
	}},
	{"millrace_stage_watermark_seconds", "The watermark of a stage that has one, as a Unix time.", func(s Stage) (float64, bool) {
		return float64(s.watermark().UnixMilli()) / 1000, !s.watermark().IsZero()
	}},
	{"millrace_stage_table_files", "Data files in a table's current snapshot.", func(s Stage) (float64, bool) {
		if s.Files == nil || s.Files.Table == nil {
			return 0, false
		}
		return float64(s.Files.Table.Files), true
	}},
	{"millrace_stage_late_records_total", "Dead letters whose windows had all closed.", ofKeyed(func(k *Keyed) float64 { return float64(k.Late) })},
	{"millrace_stage_store_wait_ratio", "Greatest share of a service's time that goes in waiting for the store; 0 below a half.", func(s Stage) (float64, bool) {
		if s.Files == nil {
			return 0, false
		}
		return s.Files.StoreWait, true
	}},
	{"millrace_stage_unowned_key_groups", "Key groups that no live worker owns.", ofKeyed(func(k *Keyed) float64 { return float64(len(k.Unowned)) })},
	{"millrace_stage_worker_skew", "Load of the busiest keyed worker over the mean.", ofKeyed(func(k *Keyed) float64 { return k.WorkerSkew })},
}

func always[N int64 | uint64 | float64](value func(Stage) N) func(Stage) (float64, bool) {
	return func(s Stage) (float64, bool) { return float64(value(s)), true }
}

func hasProblem(kinds ...ProblemKind) func(Stage) (float64, bool) {
	return always(func(s Stage) float64 {
		return oneIf(slices.ContainsFunc(s.Problems, func(p Problem) bool { return slices.Contains(kinds, p.Kind) }))
	})
}

func ofKeyed(value func(*Keyed) float64) func(Stage) (float64, bool) {
	return func(s Stage) (float64, bool) {
		if s.Keyed == nil {
			return 0, false
		}
		return value(s.Keyed), true
	}
}

func (m metric[T]) collect(out chan<- prometheus.Metric, desc *prometheus.Desc, of T, labels ...string) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(m.name, "_total") {
		kind = prometheus.CounterValue
	}
	if value, has := m.value(of); has {
		out <- prometheus.MustNewConstMetric(desc, kind, value, labels...)
	}
}

func describe[T any](metrics []metric[T], labels ...string) (descs []*prometheus.Desc) {
	for _, m := range metrics {
		descs = append(descs, prometheus.NewDesc(m.name, m.help, labels, nil))
	}
	return descs
}

type collector struct {
	registry *control.Registry
	names    []string
	reading  singleflight.Group // scrapes that overlap share one reading

	up                *prometheus.Desc
	pipelines, stages []*prometheus.Desc // of pipelineMetrics and stageMetrics
}

// NewCollector returns the metrics of the named pipelines, or of all. It reads
// them at each scrape, so they cost nothing otherwise and every process gives
// the same values. A value that cannot be read is absent, never zero.
func NewCollector(registry *control.Registry, names ...string) prometheus.Collector {
	return &collector{
		registry: registry, names: names,
		up:        prometheus.NewDesc("millrace_status_up", "1 if this scrape could list the pipelines in NATS.", nil, nil),
		pipelines: describe(pipelineMetrics, "pipeline"), stages: describe(stageMetrics, "pipeline", "stage"),
	}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	out <- c.up
	for _, desc := range slices.Concat(c.pipelines, c.stages) {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	read, err, _ := c.reading.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), ScrapeTimeout)
		defer cancel()
		return readSome(ctx, c.registry, c.names)
	})
	if out <- prometheus.MustNewConstMetric(c.up, prometheus.GaugeValue, oneIf(err == nil)); err != nil {
		return
	}
	for _, p := range read.(*Report).Pipelines {
		name := record.Printable(p.Name) // a label must be UTF-8, and an unreadable spec's name is unchecked
		for i, m := range pipelineMetrics {
			m.collect(out, c.pipelines[i], p, name)
		}
		if p.Error != "" {
			continue
		}
		for _, s := range p.Stages {
			for i, m := range stageMetrics {
				m.collect(out, c.stages[i], s, name, string(s.Name))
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
