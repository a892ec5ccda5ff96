package cli

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/files/finalizer"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/files/writer"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/shuffle"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/objstore"
)

// newSupervisor wires the loops of the named services. Run and the services
// both come through here, so there is no second path.
func (a *app) newSupervisor(metrics prometheus.Registerer, only []string, fixed worker.Config, services ...string) *service.Supervisor {
	s := &service.Supervisor{Only: only}
	s.Presence = service.NewPresence(control.Process{Version: version(), Roles: services, Pipelines: only, Handlers: a.handlerNames()})
	for _, name := range services {
		switch name {
		case control.Writer:
			role := a.filesRole(name, writer.New(metrics).Run)
			role.Serves = func(p *control.Pipeline) bool { return !p.Spec.External }
			s.Roles = append(s.Roles, role)
		case control.Finalizer:
			role := a.filesRole(name, finalizer.New(metrics, s.Presence.ID()).Run)
			role.Expires = true
			s.Roles = append(s.Roles, role)
		case control.KeyedWorker:
			fixed.Handlers = a.handlers
			s.Roles = append(s.Roles, keyedRoles(worker.New(metrics, s.Presence.ID(), fixed), shuffle.New(metrics, s.Presence.ID()))...)
		}
	}
	return s
}

func (a *app) filesRole(name string, loop func(context.Context, *control.Pipeline, objstore.Store) error) service.Role {
	return service.Role{Name: name, Stage: control.Files, Open: func(ctx context.Context, p *control.Pipeline) (func() error, error) {
		// A target that is not allowed, or not reachable, is that pipeline's trouble alone.
		t, err := target.Open(p.Spec.To, a.targets)
		if err != nil {
			return nil, err
		}
		if err := t.Reach(ctx); err != nil {
			return nil, errors.Join(err, t.Close())
		}
		return func() error {
			defer t.Close()
			return loop(ctx, p, t)
		}, nil
	}}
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
						return usage(err)
					}
					return err
				}, usage(workers.Check(&p.Spec))
			},
		}
	}
	return []service.Role{role(control.KeyedWorker, workers.Run), role(control.Shuffle, shuffler.Run)}
}
