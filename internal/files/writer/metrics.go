package writer

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/millrace/millrace/internal/files/commit"
)

// metrics count attempts, so after a crash they count a bundle twice. The
// exact totals are the finalizer's.
type metrics struct {
	cuts, attempts, records, deadLetters, files, bytes *prometheus.CounterVec
	seconds                                            *prometheus.HistogramVec
}

func newMetrics(reg prometheus.Registerer) *metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(reg).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"pipeline"}, labels...))
	}
	return &metrics{
		cuts:        counter("millrace_writer_cuts_total", "Bundles that this process cut."),
		attempts:    counter("millrace_writer_attempts_total", "Attempts at bundles, by outcome: announced, late or failed.", "outcome"),
		records:     counter("millrace_writer_records_total", "Records in the temp objects of announced attempts."),
		deadLetters: counter("millrace_writer_dead_letters_total", "Dead letters of announced attempts."),
		files:       counter("millrace_writer_files_total", "Temp objects with records, of announced attempts."),
		bytes:       counter("millrace_writer_bytes_total", "Bytes of those temp objects."),
		seconds: promauto.With(reg).NewHistogramVec(prometheus.HistogramOpts{
			Name: "millrace_writer_bundle_seconds", Help: "Time from taking a bundle to having announced it.",
			Buckets: prometheus.ExponentialBuckets(0.005, 4, 8),
		}, []string{"pipeline"}),
	}
}

func (m *metrics) announced(pipeline string, written []commit.FileResult, took time.Duration) {
	var records, deadLetters, files, bytes int64
	for _, r := range written {
		for _, f := range r.Files {
			records, files, bytes = records+f.Records, files+1, bytes+f.Size
		}
		for _, f := range r.DeadLetters {
			deadLetters += f.Records
		}
	}
	m.attempts.WithLabelValues(pipeline, "announced").Inc()
	m.records.WithLabelValues(pipeline).Add(float64(records))
	m.deadLetters.WithLabelValues(pipeline).Add(float64(deadLetters))
	m.files.WithLabelValues(pipeline).Add(float64(files))
	m.bytes.WithLabelValues(pipeline).Add(float64(bytes))
	m.seconds.WithLabelValues(pipeline).Observe(took.Seconds())
}

// forget drops the series of a deleted pipeline.
func (m *metrics) forget(pipeline string) {
	labels := prometheus.Labels{"pipeline": pipeline}
	for _, counter := range []*prometheus.CounterVec{m.cuts, m.attempts, m.records, m.deadLetters, m.files, m.bytes} {
		counter.DeletePartialMatch(labels)
	}
	m.seconds.DeletePartialMatch(labels)
}
