package control

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// Pipeline is a handle on one pipeline at one revision of its spec. It is safe
// for concurrent use.
type Pipeline struct {
	ID       string
	Spec     spec.Spec
	Revision int
	InForce  int // as State.InForce
	Source   *source.Source

	layout.Layout // the names of its streams and subjects
	*cell         // its stored state
	*reports      // its stages' progress
	*lifecycle    // its halt, end and deletion

	formats *formats
	within  *stretch // of a handle that Between made
}

func (r *Registry) handle(s State) *Pipeline {
	p := &Pipeline{ID: s.ID, Spec: s.Spec, Revision: s.Revision, InForce: s.InForce()}
	p.Spec.FirstRelease = !s.Expands
	p.Layout = layout.New(r.js, r.Leases(), s.Spec.Name, s.ID)
	p.Generation = s.Generation
	p.formats = &formats{built: map[int]*format.Format{}}
	p.cell = &cell{registry: r, name: s.Spec.Name, id: s.ID}
	p.Source = source.New(r.js, s.Source, &p.Spec, p.Layout, p)
	p.reports = &reports{state: p.cell, log: p.ProgressLog(), stages: p.Stages(), source: p.Source, layout: p.Layout, chained: p.Spec.WritesOutputs()}
	p.lifecycle = &lifecycle{p.cell, &p.Spec, s.Revision, p.Layout, p.Source}
	return p
}

// Registry returns the registry that the handle came from.
func (p *Pipeline) Registry() *Registry { return p.registry }

// Conn returns the NATS connection, for messages that are not stored.
func (p *Pipeline) Conn() *nats.Conn { return p.registry.js.Conn() }

// Stages lists the stages that the pipeline has.
func (p *Pipeline) Stages() []Stage { return stagesOf(&p.Spec) }

func stagesOf(s *spec.Spec) (stages []Stage) {
	if s.HasFiles() {
		stages = append(stages, Files)
	}
	if s.HasKeyed() {
		stages = append(stages, Keyed)
	}
	return stages
}

// Flush asks the writers to cut the source up to seq without waiting for more.
func (p *Pipeline) Flush(ctx context.Context, seq uint64) error {
	return p.change(ctx, func(s *State) error {
		if s.Phase == Open {
			s.Flush = max(s.Flush, seq)
		}
		return nil
	})
}
