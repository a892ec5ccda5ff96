package finalizer

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/millrace/millrace/internal/files/commit"
)

// metrics count this process's work. The exact totals are in the progress reports.
type metrics struct {
	commits, files, records, bytes, rejected, cleanupFailures *prometheus.CounterVec
	seconds                                                   *prometheus.HistogramVec
}

func newMetrics(reg prometheus.Registerer) *metrics {
	counter := func(name, help string) *prometheus.CounterVec {
		return promauto.With(reg).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"pipeline"})
	}
	return &metrics{
		commits:         counter("millrace_finalizer_commits_total", "Commits that this process finished."),
		files:           counter("millrace_finalizer_files_total", "Data files of those commits."),
		records:         counter("millrace_finalizer_records_total", "Records in those files."),
		bytes:           counter("millrace_finalizer_bytes_total", "Bytes of those files."),
		rejected:        counter("millrace_finalizer_invalid_results_total", "FileResults that were dead-lettered."),
		cleanupFailures: counter("millrace_finalizer_cleanup_failures_total", "Removals of temp objects or old plans that failed."),
		seconds: promauto.With(reg).NewHistogramVec(prometheus.HistogramOpts{
			Name: "millrace_finalizer_commit_seconds", Help: "Time from a round of commits being due to its checkpoint.",
			Buckets: prometheus.ExponentialBuckets(0.005, 4, 9),
		}, []string{"pipeline"}),
	}
}

func (m *metrics) committed(pipeline string, manifests []*commit.Manifest, took time.Duration) {
	if len(manifests) == 0 {
		return
	}
	var files, records, bytes int64
	for _, manifest := range manifests {
		for _, f := range manifest.Files {
			files, records, bytes = files+1, records+f.Records, bytes+f.Size
		}
	}
	m.commits.WithLabelValues(pipeline).Add(float64(len(manifests)))
	m.files.WithLabelValues(pipeline).Add(float64(files))
	m.records.WithLabelValues(pipeline).Add(float64(records))
	m.bytes.WithLabelValues(pipeline).Add(float64(bytes))
	m.seconds.WithLabelValues(pipeline).Observe(took.Seconds())
}

// forget drops the series of a deleted pipeline.
func (m *metrics) forget(pipeline string) {
	for _, counter := range []*prometheus.CounterVec{m.commits, m.files, m.records, m.bytes, m.rejected, m.cleanupFailures} {
		counter.DeleteLabelValues(pipeline)
	}
	m.seconds.DeleteLabelValues(pipeline)
}
