package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

const (
	// readTimeout bounds the listing of the pipelines, and the reading of each.
	readTimeout = 5 * time.Second
	// readersAtOnce is how many pipelines are read at a time.
	readersAtOnce = 16
)

// Read reports on the named pipelines, or on all. It fails only if NATS does not
// answer, or with control.ErrNotFound.
func Read(ctx context.Context, registry *control.Registry, names ...string) (*Report, error) {
	for _, name := range names {
		if err := spec.CheckName(name); err != nil {
			return nil, err
		}
	}
	report, err := readSome(ctx, registry, names)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if report.Pipeline(name) == nil {
			return nil, fmt.Errorf("%w: %s; millrace status lists those there are", control.ErrNotFound, name)
		}
	}
	return report, nil
}

// Pipeline returns the named pipeline's status, or nil.
func (r *Report) Pipeline(name string) *Pipeline {
	if i := slices.IndexFunc(r.Pipelines, func(p Pipeline) bool { return p.Name == name }); i >= 0 {
		return &r.Pipelines[i]
	}
	return nil
}

// readSome is Read that leaves out the names that it does not find.
func readSome(ctx context.Context, registry *control.Registry, names []string) (*Report, error) {
	listCtx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	processes, err := registry.Processes(listCtx)
	if err != nil {
		return nil, fmt.Errorf("asking NATS for the live services: %w", err)
	}
	pipelines, err := registry.List(listCtx)
	if err != nil {
		return nil, fmt.Errorf("asking NATS for the pipelines: %w", err)
	}
	pipelines = slices.DeleteFunc(pipelines, func(p *control.Pipeline) bool {
		return len(names) > 0 && !slices.Contains(names, p.Spec.Name)
	})
	report := &Report{Time: time.Now().UTC(), Pipelines: make([]Pipeline, len(pipelines)), Processes: []Process{}}
	for _, p := range processes {
		report.Processes = append(report.Processes, Process{p.ID, p.Version, p.Started, orEmpty(p.Roles), p.Pipelines, p.Handlers, p.Supports})
	}
	var readers errgroup.Group
	readers.SetLimit(readersAtOnce)
	for i, p := range pipelines {
		readers.Go(func() error {
			report.Pipelines[i] = judge(gather(ctx, p), processes, time.Now())
			return nil
		})
	}
	_ = readers.Wait() // a pipeline's error is in its status
	report.Pipelines = slices.DeleteFunc(report.Pipelines, func(p Pipeline) bool { return p.Phase == control.Deleted })
	report.summarize()
	return report, nil
}

// facts are what is stored about a pipeline, or as much as could be read.
type facts struct {
	state  control.State
	source string
	last   uint64
	stages []stageFacts
	err    error
}

type stageFacts struct {
	name     control.Stage
	progress control.Progress
	read     bool // all of these facts were
	// oldestSeq and oldestTime are those of the first message that waits, if any.
	oldestSeq  uint64
	oldestTime time.Time
	// due is since when the stage could have worked on that message.
	due time.Time
	// filling says that the writers wait, as they should, for a bundle's worth.
	filling    bool
	reading    Reading
	lastOutput uint64 // if the stage reads the outputs
}

func gather(ctx context.Context, p *control.Pipeline) facts {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	f := facts{state: p.State(), source: describeSource(p)}
	if f.state.Gone() {
		return facts{state: control.State{Phase: control.Deleted}}
	}
	if err := f.state.Unmet(); err != nil {
		return facts{state: f.state, err: err}
	}
	for _, name := range p.Stages() {
		progress, err := p.Progress(ctx, name)
		f.stages = append(f.stages, stageFacts{name: name, progress: progress, read: err == nil})
		f.err = cmp.Or(f.err, err)
	}
	for i := range f.stages {
		if s := &f.stages[i]; s.read && !s.progress.Done && !p.Spec.External {
			err := s.findOldest(ctx, p.For(s.name), p.For(s.name).State())
			s.read, f.err = err == nil, cmp.Or(f.err, err)
		}
	}
	if len(f.stages) > 0 {
		// Last of all, so that it is not before anything that was read above.
		var err error
		gauge := p.Source.Gauge()
		f.last, err = gauge.Look(ctx)
		for i := range f.stages {
			s, view, own := &f.stages[i], p.For(f.stages[i].name), gauge
			if view != p && err == nil {
				own = view.Source.Gauge()
				s.lastOutput, err = own.Look(ctx)
			}
			err = cmp.Or(err, s.readSource(ctx, view, own))
		}
		f.err = cmp.Or(f.err, err)
		for i := range f.stages {
			f.stages[i].read = f.stages[i].read && err == nil
		}
	}
	return f
}

func (s *stageFacts) findOldest(ctx context.Context, p *control.Pipeline, state control.State) error {
	oldest, err := p.Source.OldestAfter(ctx, s.progress.Through)
	if err != nil || oldest == nil {
		return err
	}
	s.oldestSeq, s.oldestTime, s.due = oldest.Seq, oldest.Time, oldest.Time
	if s.name != control.Files || p.Spec.Windowed() && !p.Spec.Batch {
		return nil
	}
	// Bundles are cut by size alone, so a message is not due before its bundle is cut.
	cut, err := p.Cuts().Next(ctx, p.Cuts().Subject(), uint64(s.progress.Bundles)+1)
	if cut != nil {
		s.due = cut.Time
	} else if err == nil && state.Phase == control.Open && state.Flush < oldest.Seq {
		s.filling = true
	}
	return err
}

func describeSource(p *control.Pipeline) string {
	switch s := p.Spec; {
	case s.External:
		return "external writers"
	case s.From != "":
		return "outputs of " + s.From
	case len(s.Subjects) > 0:
		return "stream " + s.Stream + " (" + strings.Join(s.Subjects, ", ") + ")"
	case s.Stream != "":
		return "stream " + s.Stream
	}
	return p.In().Subject()
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
