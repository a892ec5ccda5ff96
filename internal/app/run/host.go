// Package run creates, serves and awaits pipelines. The commands are thin users
// of it, and so can a program be that embeds Millrace.
//
// It reads no flag and no variable, takes no signal, prints nothing and never
// exits. The caller brings the connection, as a *control.Registry, the logger, in
// the context, and the registry of metrics. A mistake of the caller's is a *spec.Error.
package run

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/keyed"
)

// Host is what a process brings to every pipeline that it runs.
type Host struct {
	Targets  target.Config
	Handlers []keyed.Definition
}

// Check says whether the handlers are well defined, each under a name of its own.
func (h Host) Check() error {
	for i, handler := range h.Handlers {
		if err := handler.Err(); err != nil {
			return err
		}
		if slices.Contains(h.handlerNames()[:i], handler.Name()) {
			return fmt.Errorf("two handlers are named %s", handler.Name())
		}
	}
	return nil
}

func (h Host) handlerNames() (names []string) {
	for _, handler := range h.Handlers {
		names = append(names, handler.Name())
	}
	return names
}

// OpenTarget opens a target and checks, writing nothing, that it can be reached.
func (h Host) OpenTarget(ctx context.Context, url string) (*target.Target, error) {
	t, err := target.Open(url, h.Targets)
	if err != nil {
		return nil, mistake(err)
	}
	if err := t.Reach(ctx); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// MakeBucket makes the bucket of a target, unless it exists.
func (h Host) MakeBucket(ctx context.Context, url string) error {
	t, err := target.Open(url, h.Targets)
	if err != nil {
		return mistake(err)
	}
	defer t.Close()
	return t.MakeBucket(ctx)
}

// mistake marks an error as the caller's to mend.
func mistake(err error) error {
	if err == nil {
		return nil
	}
	return &spec.Error{Err: err}
}

// Version is that of Millrace in this program.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == "github.com/millrace/millrace" && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
