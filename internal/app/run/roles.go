package run

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/files/finalizer"
	"github.com/millrace/millrace/internal/files/share"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/files/writer"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/dedupe"
	"github.com/millrace/millrace/internal/state/shuffle"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/objstore"
)

// Services says what a Server runs.
type Services struct {
	// Roles are any of control.Writer, control.Finalizer and control.KeyedWorker.
	Roles []string
	// Only names the pipelines to serve. None means all.
	Only []string
	// Worker is how the keyed worker takes its key groups. Its handlers are the host's.
	Worker worker.Config
}

// Server runs the loops of some roles. A Job and the services both go through
// one, so there is no second path.
type Server struct {
	supervisor *service.Supervisor
	metrics    prometheus.Registerer
	workers    *worker.Service // nil without that role
	writers    *writer.Service // likewise
}

// Presence is the server's ID and health, which it has before it has a connection.
func (s *Server) Presence() *service.Presence { return s.supervisor.Presence }

// Serve runs the loops until ctx ends and they have drained. Call it once.
func (s *Server) Serve(ctx context.Context, registry *control.Registry) error {
	s.supervisor.Registry = registry
	if err := s.metrics.Register(status.NewCollector(registry, s.supervisor.Only...)); err != nil {
		return err
	}
	var answering sync.WaitGroup
	defer answering.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.workers != nil {
		answering.Go(func() { s.workers.Answer(ctx, registry, s.supervisor.Only) })
	}
	if s.writers != nil {
		answering.Go(func() { s.writers.WatchPeers(ctx, registry) })
	}
	return s.supervisor.Run(ctx)
}

// NewServer wires the roles' loops, and registers their metrics.
func (h Host) NewServer(metrics prometheus.Registerer, services Services) *Server {
	s := &service.Supervisor{Only: services.Only}
	s.Presence = service.NewPresence(control.Process{Version: Version(), Roles: services.Roles, Pipelines: services.Only, Handlers: h.handlerNames()})
	var workers *worker.Service
	var writers *writer.Service
	for _, name := range services.Roles {
		switch name {
		case control.Writer:
			writers = writer.New(metrics)
			role := h.filesRole(s.Presence, name, writers.Run)
			role.Serves = func(p *control.Pipeline) bool { return !p.Spec.External }
			s.Roles = append(s.Roles, role)
		case control.Finalizer:
			commits := finalizer.New(metrics, s.Presence.ID())
			commits.Catalogs = h.Targets.Catalogs
			role := h.filesRole(s.Presence, name, commits.Run)
			role.Expires, role.WhilePaused = true, h.noteRevision
			s.Roles = append(s.Roles, role)
		case control.KeyedWorker:
			services.Worker.Handlers = h.Handlers
			workers = worker.New(metrics, s.Presence.ID(), services.Worker)
			s.Roles = append(s.Roles, keyedRoles(workers, shuffle.New(metrics, s.Presence.ID()))...)
		}
	}
	if slices.Contains(services.Roles, control.KeyedWorker) {
		s.Roles = append(s.Roles, dedupeRole(control.Keyed, s.Presence.ID()))
	}
	if slices.Contains(services.Roles, control.Writer) {
		s.Roles = append(s.Roles, dedupeRole(control.Files, s.Presence.ID()))
	}
	return &Server{s, metrics, workers, writers}
}

// dedupeRole stands by beside each stage that reads the source, so that either can go on alone.
func dedupeRole(stage control.Stage, name string) service.Role {
	return service.Role{
		Name: control.Dedupe, Stage: stage,
		Serves: func(p *control.Pipeline) bool { return p.For(stage).Spec.Dedupe != "" },
		Open: func(ctx context.Context, p *control.Pipeline) (func() error, error) {
			return func() error { return dedupe.Run(ctx, p, name) }, nil
		},
	}
}

func (h Host) filesRole(presence *service.Presence, name string, loop func(context.Context, *control.Pipeline, objstore.Store) error) service.Role {
	return service.Role{Name: name, Stage: control.Files, Open: func(ctx context.Context, p *control.Pipeline) (func() error, error) {
		// A target that is not allowed, or not reachable, is that pipeline's trouble alone.
		t, err := target.Open(p.Spec.To, h.Targets)
		if err != nil {
			return nil, err
		}
		watch := share.Watched(t.Store)
		go presence.WatchStore(ctx, p, name, watch)
		if err := watch.Call(ctx, t.Reach); err != nil {
			return nil, errors.Join(err, t.Close())
		}
		return func() error {
			defer t.Close()
			return loop(ctx, p, watch)
		}, nil
	}}
}

func (h Host) noteRevision(ctx context.Context, p *control.Pipeline) error {
	if p.Revision == 1 {
		return nil
	}
	t, err := h.OpenTarget(ctx, p.Spec.To)
	if err != nil {
		return err
	}
	defer t.Close()
	return finalizer.NoteRevision(ctx, p, t)
}

func keyedRoles(workers *worker.Service, shuffler *shuffle.Service) []service.Role {
	role := func(name string, loop func(context.Context, *control.Pipeline) error) service.Role {
		return service.Role{
			Name: name, Stage: control.Keyed, Expires: name == control.Shuffle,
			Serves: func(p *control.Pipeline) bool { return workers.Serves(&p.Spec) },
			Open: func(ctx context.Context, p *control.Pipeline) (func() error, error) {
				return func() error {
					err := loop(ctx, p)
					if _, mismatch := errors.AsType[*worker.MismatchError](err); mismatch {
						return mistake(err)
					}
					return err
				}, mistake(workers.Check(&p.Spec))
			},
		}
	}
	return []service.Role{role(control.KeyedWorker, workers.Run), role(control.Shuffle, shuffler.Run)}
}
