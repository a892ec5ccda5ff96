// Package dashboard serves status as one read-only web page.
//
// The page is embedded as it is written, asks no other origin for anything, and
// puts users' text only into text nodes. However many people watch, NATS and the
// targets are read at a bounded rate, and one that is slow delays no request for long.
package dashboard

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
)

// chartHistory is how far back the charts go.
const chartHistory = 15 * time.Minute

const (
	// A reading serves every request for fresh. With no request, one is made
	// every unwatched, so that the charts have a past.
	fresh     = time.Second
	unwatched = 15 * time.Second
	// patience is how long a request waits for a reading before it takes the last one.
	patience = 2 * time.Second
)

// DeadLetters returns up to the last n dead letters of a stage, the oldest first.
type DeadLetters func(ctx context.Context, p *control.Pipeline, stage control.Stage, n int) ([]deadletter.Letter, error)

// Dashboard is the page and the readings behind it. It is safe for concurrent use.
type Dashboard struct {
	deadLetters DeadLetters
	located     func(string) string
	readings    singleflight.Group
	lookUps     bool

	mu       sync.Mutex
	registry *control.Registry
	report   *status.Report // the last that succeeded
	failure  error          // of the last reading
	readAt   time.Time
	pasts    map[string]*past // by pipeline ID
}

// past is what is remembered of one pipeline.
type past struct {
	samples map[control.Stage][]sample
	recent  recent
}

type sample struct {
	Time       int64   `json:"time"` // Unix milliseconds
	Rate       float32 `json:"rate"`
	Lag        uint64  `json:"lag"`
	LagSeconds float32 `json:"lag_seconds"`
}

// view is all that the page shows.
type view struct {
	Now       time.Time        `json:"now"`
	Read      time.Time        `json:"read,omitzero"`
	Error     string           `json:"error,omitempty"`
	Summary   []status.Tally   `json:"summary"`
	Pipelines []entry          `json:"pipelines"`
	Processes []status.Process `json:"processes"`

	LookUps  bool                       `json:"look_ups,omitempty"`
	Pipeline *status.Pipeline           `json:"pipeline,omitempty"`
	Samples  map[control.Stage][]sample `json:"samples"`
	Recent   recent                     `json:"recent"`
}

// entry is a pipeline's line in the overview. The figures are those of its worst stage.
type entry struct {
	Name       string        `json:"name"`
	Health     status.Health `json:"health"`
	Why        string        `json:"why,omitempty"`
	Rate       float64       `json:"rate"`
	LagSeconds float64       `json:"lag_seconds"`
	Pending    int64         `json:"pending"` // dead letters, of all stages
}

func newEntry(p status.Pipeline) entry {
	e := entry{Name: p.Name, Health: p.Health, Why: p.Error}
	if p.Halt != nil {
		e.Why = p.Halt.Reason
	}
	if e.Why == "" && p.Health == status.Paused {
		e.Why = p.Barrier.Text
	}
	for i, s := range p.Stages {
		if i == 0 || s.Rate < e.Rate {
			e.Rate = s.Rate
		}
		e.LagSeconds, e.Pending = max(e.LagSeconds, s.LagSeconds), e.Pending+s.Pending
		if e.Why == "" && s.Health == p.Health && len(s.Problems) > 0 {
			e.Why = s.Problems[0].Text
		}
	}
	e.Why = clip(e.Why)
	return e
}

// New returns a dashboard that says that it is connecting, until Run. The
// remedies that it shows pass through located: see status.Report.Locate.
func New(deadLetters DeadLetters, located func(string) string) *Dashboard {
	return &Dashboard{deadLetters: deadLetters, located: located, failure: errors.New("connecting to NATS"), pasts: map[string]*past{}}
}

// Run shows the registry's pipelines until ctx ends.
func (d *Dashboard) Run(ctx context.Context, registry *control.Registry) {
	d.mu.Lock()
	d.registry = registry
	d.mu.Unlock()
	for ctx.Err() == nil {
		d.share(ctx, "status", d.read)
		pause := unwatched
		if d.Ready() != nil {
			pause = fresh
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// Ready returns why the page cannot show the present, if it cannot.
func (d *Dashboard) Ready() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.trouble()
}

func (d *Dashboard) trouble() error {
	if d.registry != nil && !d.registry.JetStream().Conn().IsConnected() {
		return errors.New("NATS is unreachable; reconnecting")
	}
	return d.failure
}

// share runs a reading or joins the one under way, and waits a while for it.
// The reading outlives a request that gives up, since others may be waiting too.
func (d *Dashboard) share(ctx context.Context, key string, read func(context.Context)) {
	done := d.readings.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), status.ScrapeTimeout)
		defer cancel()
		read(ctx)
		return nil, nil
	})
	select {
	case <-done:
	case <-time.After(patience):
	case <-ctx.Done():
	}
}

func (d *Dashboard) read(ctx context.Context) {
	d.mu.Lock()
	registry, due := d.registry, time.Since(d.readAt) >= fresh
	d.mu.Unlock()
	if registry == nil || !due {
		return
	}
	report, err := status.Read(ctx, registry)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failure, d.readAt = err, time.Now(); err == nil {
		report.Locate(d.located)
		d.remember(report)
	}
}

// remember adds a report to the charts, and forgets deleted pipelines.
func (d *Dashboard) remember(report *status.Report) {
	pasts := make(map[string]*past, len(report.Pipelines))
	oldest := report.Time.Add(-chartHistory).UnixMilli()
	for _, p := range report.Pipelines {
		known := d.pasts[p.ID]
		if known == nil {
			known = &past{samples: map[control.Stage][]sample{}}
		}
		for _, s := range p.Stages {
			samples := slices.DeleteFunc(known.samples[s.Name], func(s sample) bool { return s.Time < oldest })
			if p.Error == "" {
				samples = append(samples, sample{report.Time.UnixMilli(), float32(s.Rate), s.Lag, float32(s.LagSeconds)})
			}
			known.samples[s.Name] = samples
		}
		pasts[p.ID] = known
	}
	d.report, d.pasts = report, pasts
}

// view shows the named pipeline or, with no name, the only one or else the overview.
func (d *Dashboard) view(ctx context.Context, name string) view {
	d.share(ctx, "status", d.read)
	v := view{Summary: []status.Tally{}, Pipelines: []entry{}, Processes: []status.Process{}, Samples: map[control.Stage][]sample{}}
	d.mu.Lock()
	report, trouble := d.report, d.trouble()
	d.mu.Unlock()
	if trouble != nil {
		v.Error = trouble.Error()
	}
	if report != nil {
		v.Read, v.Summary, v.Processes = report.Time, report.Summary, report.Processes
		for _, p := range report.WorstFirst() {
			v.Pipelines = append(v.Pipelines, newEntry(p))
		}
		if name == "" && len(report.Pipelines) == 1 {
			name = report.Pipelines[0].Name
		}
		v.Pipeline = report.Pipeline(name)
	}
	if p := v.Pipeline; p != nil {
		if trouble == nil {
			d.share(ctx, "recent "+p.ID, func(ctx context.Context) { d.readRecent(ctx, p) })
		}
		d.mu.Lock()
		if known := d.pasts[p.ID]; known != nil {
			v.Recent = known.recent
			for stage, samples := range known.samples {
				v.Samples[stage] = slices.Clone(samples)
			}
		}
		d.mu.Unlock()
	}
	v.LookUps = d.lookUps
	v.Now = time.Now().UTC()
	return v
}
