package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/room"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// Draft is a pipeline to create.
type Draft struct {
	Spec spec.Spec
	// Columns, if the spec has none, come from the input's header.
	Columns string
	// Inputs is the fingerprint of run's input files.
	Inputs string
	// Named says that the name was given, and is not a run's default.
	Named bool
	// Restored is the checksum of the export that Prepare restores.
	Restored string
	// Prepare, if set, is called with the pipeline before any service can see
	// it. If it fails, the pipeline is not made.
	Prepare func(*Pipeline) error
}

// ErrUnsure marks a failed step of a create that may have landed, or may land yet.
// The pipeline then keeps its ID, unseen, so that the same create can finish it.
var ErrUnsure = errors.New("the same command goes on from here")

// ExistsError says that a pipeline has the name, and other settings.
type ExistsError struct {
	Name        string
	Differences []spec.Difference
}

func (e *ExistsError) Error() string {
	return fmt.Sprintf("pipeline %s exists with other settings: %s", e.Name, e.Differences[0])
}

// Create makes a pipeline, or returns the one that has the same spec.
func (r *Registry) Create(ctx context.Context, d Draft) (*Pipeline, error) {
	if err := d.Spec.Normalize(); err != nil {
		return nil, err
	}
	origin, err := r.InspectSource(ctx, d.Spec)
	if err != nil {
		// The stream may have moved past the bounds of a pipeline that exists already.
		if p, missing := r.Get(ctx, d.Spec.Name); missing == nil && d.Spec.Start+d.Spec.Stop != "" && len(spec.Diff(p.State().Latest(), d.Spec)) == 0 {
			return p, nil
		}
		return nil, err
	}
	if err := r.CheckAlone(ctx); err != nil {
		return nil, err
	}
	if err := r.ensureShared(ctx, d.Spec.Replicas); err != nil {
		return nil, err
	}
	room.Of(r.js).Lay(ctx)
	fresh := State{
		ID: newID(), Spec: d.Spec, Revision: 1, Expands: true, Grows: d.Spec.SizedByDefault, Created: time.Now().UTC(),
		Phase: Creating, Source: origin, Columns: d.Spec.Columns, Inputs: d.Inputs, Named: d.Named, Restored: d.Restored,
	}
	if fresh.Columns == "" {
		fresh.Columns = d.Spec.WithPartitionColumns(d.Columns)
	}
	if d.Spec.OwnsSource() {
		fresh.Source = source.Origin{Stream: r.handle(fresh).In().Name(), First: 1}
	}
	for {
		state, err := r.change(ctx, d.Spec.Name, func(s *State) error {
			if s.Phase == Deleted {
				*s = fresh
			} else if s.Phase == Creating && (len(spec.Diff(s.Spec, d.Spec)) > 0 || s.Inputs != d.Inputs || s.Restored != d.Restored) {
				s.Phase = Deleting // an interrupted create, which nothing has used
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		p := r.handle(state)
		switch differences := spec.Diff(state.Latest(), d.Spec); {
		case state.Phase == Creating:
			return p, p.finishCreate(ctx, d.Prepare, state.ID != fresh.ID)
		case state.Phase == Deleting:
			if err := p.Delete(ctx); err != nil {
				return nil, err
			}
		case len(differences) > 0:
			return nil, &spec.Error{Err: &ExistsError{d.Spec.Name, differences}}
		case d.Restored != "" && state.Restored != d.Restored:
			return nil, spec.Errorf("pipeline %s exists, and was not made from this export; choose another name", d.Spec.Name)
		case state.Inputs != d.Inputs:
			return nil, spec.Errorf("pipeline %s has just been made from other input; is another run using its name?", d.Spec.Name)
		default:
			return p, nil
		}
	}
}

func newID() string { return strings.ToLower(rand.Text()[:12]) }

// FinishCreate completes the create of the pipeline with this name and ID, if
// that was interrupted after Prepare, and otherwise returns nil.
func (r *Registry) FinishCreate(ctx context.Context, name, id string) (*Pipeline, error) {
	state, err := r.change(ctx, name, func(*State) error { return nil })
	if err != nil || state.Phase != Creating || state.ID != id {
		return nil, err
	}
	p := r.handle(state)
	return p, p.finishCreate(ctx, nil, true)
}

// finishCreate undoes the create after a refusal, unless it has resumed one that
// may have put the ID in a target already.
func (p *Pipeline) finishCreate(ctx context.Context, prepare func(*Pipeline) error, resumed bool) error {
	var creating errgroup.Group
	for _, config := range p.StreamConfigs(&p.Spec) {
		creating.Go(func() error { return p.registry.createStream(ctx, config) })
	}
	err := creating.Wait()
	if _, refused := errors.AsType[*jetstream.APIError](err); err != nil && !refused {
		err = fmt.Errorf("%w; %w", err, ErrUnsure)
	} else if err == nil && prepare != nil {
		err = prepare(p)
	}
	held := p.Source.Held
	if err == nil && p.Source.Floats {
		last, _ := p.Source.Last(ctx) // no service can have read what came during the create
		held = max(held, last)
	}
	failure, undo := err, !resumed && !errors.Is(err, ErrUnsure)
	var phase Phase
	err = p.change(ctx, func(s *State) error {
		switch {
		case s.Phase != Creating: // another process has finished it
		case failure == nil:
			s.Phase, s.Source.Held = Open, held
			p.Source.Held = held
		case undo:
			s.Phase = Deleting
		}
		phase = s.Phase
		return nil
	})
	if phase == Deleting || errors.Is(err, ErrNotFound) {
		return errors.Join(failure, err, p.Delete(ctx))
	}
	return errors.Join(failure, err)
}

// ensureShared makes the two shared streams, with at least as many replicas as
// the pipeline that will depend on them.
func (r *Registry) ensureShared(ctx context.Context, replicas int) error {
	if replicas > 1 && r.js.Conn().ConnectedClusterName() == "" {
		return spec.Errorf("--replicas %d needs a NATS cluster, and this server is alone", replicas)
	}
	for _, config := range []jetstream.StreamConfig{
		{Name: layout.Registry, Subjects: []string{layout.SpecSubject("*"), "millrace.*.progress.>"}},
		{Name: layout.Leases, Subjects: []string{"millrace.*.lease.>"}, MaxAge: streams.LeaseTTL, Storage: r.leaseStorage()},
	} {
		config.MaxMsgsPerSubject, config.Replicas = 1, replicas
		info, err := streams.Bind(r.js, config.Name).Info(ctx)
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			if err = r.createStream(ctx, config); err != nil && config.Storage == jetstream.MemoryStorage {
				config.Storage = jetstream.FileStorage // an account may have no memory quota
				err = r.createStream(ctx, config)
			}
		case err == nil && info.Config.Replicas < replicas:
			info.Config.Replicas = replicas
			err = r.updateStream(ctx, info.Config)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Registry) updateStream(ctx context.Context, config jetstream.StreamConfig) error {
	return streams.Retry(ctx, "updating stream "+config.Name, func(ctx context.Context) error {
		_, err := r.js.UpdateStream(ctx, config)
		return err
	})
}

// InspectSource finds and checks a source that is not the pipeline's own.
func (r *Registry) InspectSource(ctx context.Context, s spec.Spec) (source.Origin, error) {
	name, expired := s.Stream, uint64(0)
	if s.From != "" {
		upstream, err := r.Get(ctx, s.From)
		if errors.Is(err, ErrNotFound) {
			return source.Origin{}, spec.Errorf("--from %s: there is no such pipeline; create it first", s.From)
		} else if err != nil {
			return source.Origin{}, err
		}
		if !upstream.Spec.HasOutputs() {
			return source.Origin{}, spec.Errorf("--from %s: that pipeline has no outputs; those come of --handler, --aggregate-window, --session-gap or --emit changes", s.From)
		}
		name, expired = upstream.Out().Name(), upstream.State().Expired
	}
	if name == "" {
		return source.Origin{}, nil
	}
	return source.Inspect(ctx, r.js, &s, name, expired)
}
