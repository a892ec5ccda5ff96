package worker

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/millrace/millrace/internal/state/engine"
)

type metrics struct {
	records, deadLetters, misaligned, dropped *prometheus.CounterVec
	outputs, timers, retries, commits         *prometheus.CounterVec
	unknownFields                             *prometheus.CounterVec
	groups, keys                              *prometheus.GaugeVec
	rounds                                    *prometheus.HistogramVec
}

func newMetrics(reg prometheus.Registerer) *metrics {
	const prefix = "millrace_keyed_"
	factory, labels := promauto.With(reg), []string{"pipeline"}
	counter := func(name, help string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	gauge := func(name, help string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + name, Help: help}, labels)
	}
	return &metrics{
		records:       counter("records_total", "Records applied to state and committed."),
		deadLetters:   counter("dead_letters_total", "Dead letters committed by workers."),
		misaligned:    counter("misaligned_total", "Records that came in another key group than their key's."),
		dropped:       counter("dropped_total", "Misaligned records that the guard dropped."),
		outputs:       counter("outputs_total", "Outputs committed and relayed."),
		timers:        counter("timers_total", "Timers fired and committed."),
		retries:       counter("retries_total", "Handler calls that failed and will be made again."),
		unknownFields: counter("unknown_fields_total", "Stored states that lost a field which the handler's type lacks."),
		commits:       counter("commits_total", "Commits of key groups."),
		groups:        gauge("groups", "Key groups that this worker owns."),
		keys:          gauge("keys", "Keys with committed state in this worker's groups."),
		rounds: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: prefix + "round_seconds", Help: "Time to commit and relay one round of key groups.",
		}, labels),
	}
}

// forget removes the gauges of a pipeline that this worker no longer runs.
func (m *metrics) forget(pipeline string) {
	m.groups.DeleteLabelValues(pipeline)
	m.keys.DeleteLabelValues(pipeline)
}

// meter is the metrics of one pipeline.
type meter struct {
	all      *metrics
	pipeline string
}

// of starts the pipeline's counters at zero, so that an alert sees their first increase.
func (m *metrics) of(pipeline string) meter {
	one := meter{m, pipeline}
	one.add(m.retries, 0)
	one.add(m.unknownFields, 0)
	one.counted(engine.Counts{}, engine.Counts{})
	return one
}

func (m meter) add(c *prometheus.CounterVec, n uint64) { c.WithLabelValues(m.pipeline).Add(float64(n)) }

func (m meter) counted(before, after engine.Counts) {
	m.add(m.all.records, after.Applied-before.Applied)
	m.add(m.all.deadLetters, after.DeadLetters-before.DeadLetters)
	m.add(m.all.misaligned, after.Misaligned-before.Misaligned)
	m.add(m.all.dropped, after.Dropped-before.Dropped)
	m.add(m.all.outputs, after.Outputs-before.Outputs)
	m.add(m.all.timers, after.Timers-before.Timers)
}

func (m meter) round(commits int, took time.Duration) {
	m.add(m.all.commits, uint64(commits))
	m.all.rounds.WithLabelValues(m.pipeline).Observe(took.Seconds())
}

func (m meter) owns(groups, keys int) {
	m.all.groups.WithLabelValues(m.pipeline).Set(float64(groups))
	m.all.keys.WithLabelValues(m.pipeline).Set(float64(keys))
}
