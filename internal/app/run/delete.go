package run

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// Holdings is what a pipeline holds in NATS and has not committed.
type Holdings struct {
	// Unread counts the source's records that it has not passed, and Waiting those in temp objects.
	Unread, Waiting int64
	// Exact is false if there may be more than were counted.
	Exact bool
	// Keys is the number of keys with state.
	Keys int64
	// Stream is the source, if that outlives the pipeline.
	Stream string
}

func (h Holdings) String() string {
	var said []string
	events := counted(h.Unread+h.Waiting, "uncommitted event")
	if !h.Exact {
		events = "At least " + events
	}
	switch {
	case h.Exact && h.Unread+h.Waiting == 0:
		said = append(said, "It had no uncommitted events.")
	case h.Stream != "":
		said = append(said, fmt.Sprintf("%s, which stream %s keeps, went with it.", events, h.Stream))
	default:
		said = append(said, fmt.Sprintf("%s went with it: %s unread, and %s in temp objects.", events, humanize.Comma(h.Unread), humanize.Comma(h.Waiting)))
	}
	if h.Keys > 0 {
		said = append(said, fmt.Sprintf("The state of %s is gone.", counted(h.Keys, "key")))
	}
	return strings.Join(said, " ")
}

// holdings counts what it can: a pipeline whose streams are damaged can still be deleted.
func holdings(ctx context.Context, p *control.Pipeline) (h Holdings) {
	if !p.Spec.OwnsSource() {
		h.Stream = p.Source.Stream
	}
	through, done, err := p.Reached(ctx)
	if h.Exact = done || p.Spec.External; err == nil && !h.Exact {
		h.Unread, h.Exact, _ = p.Source.Count(ctx, through)
	}
	for _, stage := range p.Stages() {
		progress, err := p.Progress(ctx, stage)
		h.Waiting, h.Keys = h.Waiting+progress.Uncommitted, h.Keys+progress.Keys
		// A finalizer of the first release reports only that some wait.
		h.Exact = h.Exact && err == nil && (stage != control.Files || progress.Uncommitted > 0 || progress.Waiting == "")
	}
	return h
}

// Delete removes the named pipeline, or what an interrupted create or delete has
// left, and returns what it held. Without force it leaves one that another reads.
func Delete(ctx context.Context, registry *control.Registry, name string, force bool) (Holdings, error) {
	held := Holdings{Exact: true}
	if p, err := registry.Get(ctx, name); err == nil {
		if err := checkUnread(ctx, p); err != nil && !force {
			return held, fmt.Errorf("%w, or give --force", err)
		}
		held = holdings(ctx, p)
	} else if !errors.Is(err, control.ErrNotFound) {
		return held, err
	}
	return held, registry.Delete(ctx, name)
}

// checkUnread refuses while a pipeline that is not done reads one of p's streams.
func checkUnread(ctx context.Context, p *control.Pipeline) error {
	others, err := p.Registry().List(ctx)
	for _, other := range others {
		reads := func(c jetstream.StreamConfig) bool { return c.Name == other.Source.Stream }
		if other.ID == p.ID || !slices.ContainsFunc(p.StreamConfigs(&p.Spec), reads) {
			continue
		}
		if _, done, err := other.Reached(ctx); err != nil {
			return err
		} else if !done {
			return spec.Errorf("pipeline %[1]s reads the outputs of %[2]s, and would halt without those that it has not committed; first finish it with `millrace end %[1]s` and `millrace wait %[1]s`", other.Spec.Name, p.Spec.Name)
		}
	}
	return err
}
