package millrace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/objstore/s3"
)

// ErrExists means that a pipeline has the name and other settings, as it does after an update.
var ErrExists = errors.New("the pipeline exists")

// Create is `millrace create -f`: it stores the pipeline that a spec in YAML or JSON describes, whose
// fields are the names of that command's flags. Creating the same spec again succeeds.
// Warnings go to slog.Default.
func Create(ctx context.Context, js jetstream.JetStream, specText string) error {
	var s spec.Spec
	if err := spec.ReadYAML([]byte(specText), s.Flags()); err != nil {
		return fmt.Errorf("reading the spec: %w", err)
	}
	var t *target.Target
	if s.HasFiles() {
		var err error
		if t, err = (run.Host{Targets: target.Config{S3: s3.FromEnv(), Catalogs: table.AccessFromEnv()}}).OpenTarget(ctx, s.To); err != nil {
			return err
		}
		defer t.Close()
		s.To = t.Location.String()
	}
	registry, err := service.Borrow(js)
	if err != nil {
		return err
	}
	defer registry.Close()
	_, err = run.Create(service.WithSlog(ctx, slog.Default()), registry, s, t)
	if other, ok := errors.AsType[*control.ExistsError](err); ok {
		return fmt.Errorf("%w: %s: %s", ErrExists, other.Name, other.Differences[0])
	}
	return err
}

// Get returns a key's committed state, and whether it has any. S is the handler's type, or one with
// the aggregates' names as its JSON fields; an integer key is in decimal. The state is no older than
// the call. A keyed worker of the pipeline must be running, or the error wraps nats.ErrNoResponders.
//
// If the program has defined a handler with the type S, and a worker of another build answers, an
// older version of the state is migrated and a newer one is an error.
func Get[S any](ctx context.Context, js jetstream.JetStream, pipeline, key string) (state S, ok bool, err error) {
	answer, err := wire.LookUp(ctx, js.Conn(), pipeline, key)
	if err != nil || string(answer.State) == "null" {
		return state, false, err
	}
	data, err := handler.Readable(reflect.TypeFor[S](), answer.Version, answer.State)
	if err == nil {
		err = json.Unmarshal(data, &state)
	}
	if err != nil {
		return *new(S), false, fmt.Errorf("reading the state of key %q: %w", key, err)
	}
	return state, true, nil
}
