package run

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/ingest"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// Job is one pipeline run from start to finish in one process. Its steps are
// Check, Complete, Resolve, Work and Finish, and each needs only the fields that
// it names, so that a mistake shows before anything is opened or made.
type Job struct {
	Spec    spec.Spec
	Repeats spec.Repeats
	// Follow keeps the pipeline going until the job is stopped or someone ends it.
	Follow bool
	// Overwrite replaces what an earlier, other job left.
	Overwrite bool
	// Confirm, if set, is asked before Overwrite deletes what may be the only copy
	// of a continuous pipeline's records. It is told what that is.
	Confirm func(deletion string) bool

	// Alone says that the server is embedded, so that no service elsewhere is to share the work.
	Alone bool

	Inputs   *ingest.Inputs // nil without any
	Target   *target.Target // nil without a files stage
	Registry *control.Registry

	named bool // the caller chose the pipeline's name
	idle  bool // the work was finished before the job began
}

// Check names the pipeline, and finds the mistakes that show before any of the
// inputs at paths is read.
func (j *Job) Check(host Host, paths []string) error {
	s := &j.Spec
	if j.named = s.Name != ""; !j.named {
		s.Name = defaultName(s, paths)
	}
	s.Batch = !j.Follow
	trial := *s // the inputs may yet decide a default
	switch err := trial.Normalize(); {
	case err != nil:
		return err
	case len(paths) > 0 && !s.OwnsSource():
		return spec.Errorf("a pipeline has one source: give INPUT files, or --stream, --from or --external")
	case j.Follow && s.HasFiles() && !trial.Windowed() && s.Stop == "":
		return spec.Errorf("--follow would never commit a file, since an unwindowed write is final only at its end; add --window, such as --window 1m")
	case s.Handler != "" && !slices.Contains(host.handlerNames(), s.Handler):
		return spec.Errorf("--handler %s: this program has the handlers %v; build your own with millrace.Main", s.Handler, host.handlerNames())
	}
	return nil
}

// defaultName names a pipeline after its target, or else after its source.
func defaultName(s *spec.Spec, paths []string) string {
	base := s.Stream + s.From
	if s.HasFiles() {
		base = filepath.Base(s.To)
	} else if len(paths) > 0 {
		base, _, _ = strings.Cut(filepath.Base(paths[0]), ".")
	}
	name := strings.Trim(regexp.MustCompile(`[^A-Za-z0-9_]+`).ReplaceAllString(base, "-"), "-")
	if name = name[:min(len(name), 40)]; name == "" {
		name = "run"
	}
	if s.HasFiles() || s.From != "" {
		sum := sha256.Sum256([]byte(s.To)) // two targets may have one last folder
		name += fmt.Sprintf("-%x", sum[:3])
	}
	return name
}

// Complete fills in the defaults, and holds the first records of Inputs against them.
func (j *Job) Complete(ctx context.Context) error {
	if j.Inputs != nil && j.Inputs.Text() && j.Spec.HasFiles() && j.Spec.Format == "" && !j.Spec.WritesOutputs() {
		j.Spec.Format = format.Text
	}
	if err := j.Spec.Normalize(); err != nil {
		return err
	}
	if warn(ctx, j.Spec.Doubts()); j.Inputs == nil {
		return nil
	}
	return j.Inputs.Check(ctx, j.Spec)
}

// Services are those of the server that Work needs: every role, for this pipeline alone.
func (j *Job) Services() Services {
	return Services{Roles: []string{control.Writer, control.Finalizer, control.KeyedWorker}, Only: []string{j.Spec.Name}}
}

// Work serves the pipeline that Resolve returned, and feeds it, until it is done.
func (j *Job) Work(ctx context.Context, p *control.Pipeline, server *Server, published func(ingest.Progress)) error {
	j.lend(p)
	errDone := errors.New("done")
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return server.Serve(ctx, j.Registry) })
	g.Go(func() error { return j.feed(ctx, p, published) })
	g.Go(func() error { return cmp.Or(await(ctx, p, untilDone), errDone) })
	if err := g.Wait(); !errors.Is(err, errDone) {
		return err
	}
	return nil
}

func (j *Job) feed(ctx context.Context, p *control.Pipeline, published func(ingest.Progress)) error {
	// A batch is ended only after all its input, and forgets that once it is done.
	if j.Inputs != nil && (!p.Spec.Batch || p.State().Phase == control.Open) {
		if _, err := Publish(ctx, j.Inputs, p, published); err != nil {
			return err
		}
	}
	if _, known := p.StopsAt(); p.Spec.Stop != "" && !known && p.Spec.Batch {
		zerolog.Ctx(ctx).Info().Msgf("the source has not yet come to --stop %s; the run goes on until it has", p.Spec.Stop)
	}
	if j.Follow || p.Spec.External || p.Spec.Stop != "" && p.Spec.Batch {
		return nil
	}
	return p.End(ctx, 0)
}

// Publish adds the records of inputs to the pipeline, and reports its progress as it goes.
func Publish(ctx context.Context, inputs *ingest.Inputs, p *control.Pipeline, report func(ingest.Progress)) (ingest.Progress, error) {
	published, err := inputs.Publish(ctx, p, report)
	switch {
	case errors.Is(err, streams.ErrClosed):
		err = fmt.Errorf("pipeline %s has ended and takes no more input; %s were added", p.Spec.Name, counted(published.Added, "record"))
	case inputs.Live() && errors.Is(err, context.Canceled):
		err = nil // that is how a live input ends
	}
	return published, err
}

// counted writes "1 file" or "2,000 files".
func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}
