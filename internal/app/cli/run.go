package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/ingest"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
)

// run is one invocation of the run command.
type run struct {
	*app
	spec              spec.Spec
	reading           ingest.Options
	http              *httpFlags
	overwrite, dryRun bool
	named             bool // the user chose the pipeline's name

	inputs   *ingest.Inputs // nil without any
	target   *target.Target // nil without a files stage
	registry *control.Registry
}

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [INPUT...]",
		Short: "Run a pipeline, with every role in this process",
		Long: `Run reads files, folders, globs or standard input (-), or drains --stream, then ends the pipeline
and prints a summary. With --follow it keeps going. After a crash the same command resumes,
and after success it changes nothing.`,
		Example: `  millrace run events.jsonl --to out --destination 'type={type}' --compression gzip
  millrace run sales.csv --name sales --key shop --aggregate 'count,sum(amount)'
  millrace run --server nats://127.0.0.1:4222 --stream ORDERS --follow --to s3://lake/orders \
    --time created_at --window 1m --lateness 10s --destination 'dt=%Y-%m-%d' --format parquet`,
	}
	r := &run{app: a}
	cmd.Flags().BoolVar(&r.reading.Follow, "follow", false, "keep going until stopped, or until the pipeline is ended")
	cmd.Flags().BoolVar(&r.overwrite, "overwrite", false, "replace the pipeline, and what Millrace wrote in --to")
	cmd.Flags().BoolVar(&r.dryRun, "dry-run", false, "write nothing; show what was detected, and where the first records would go")
	a.addJSONFlag(cmd)
	r.http = addHTTPFlags(cmd)
	given := addSpecFlags(cmd)
	reading := r.reading.Flags()
	addFlags(cmd, "Input", reading)
	given.flags.AddFlagSet(reading) // so that the file can say how its inputs are read
	a.addNATSFlags(cmd)
	a.addS3Flags(cmd)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if err := given.read(); err != nil {
			return err
		}
		r.spec = given.spec
		return r.run(cmd.Context(), paths)
	}
	return cmd
}

func (r *run) run(ctx context.Context, paths []string) (err error) {
	start := time.Now()
	if err := r.check(paths); err != nil {
		return err
	}
	if len(paths) > 0 {
		if r.inputs, err = r.openInputs(ctx, paths, r.reading, r.spec.To); err != nil {
			return err
		}
		defer r.inputs.Close()
	}
	if err := r.completeSpec(ctx); err != nil {
		return err
	}
	if r.dryRun {
		return r.preview(ctx)
	}
	if r.spec.HasFiles() {
		if r.target, err = r.openTarget(ctx, r.spec.To); err != nil {
			return err
		}
		defer r.target.Close()
	}
	if r.lacksInput() && r.noDataDir() {
		return errNoInput
	}
	conn, err := r.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	r.registry = conn.Registry

	p, finished, err := r.resolve(ctx)
	if err != nil {
		return err
	}
	if !finished {
		if err := r.work(ctx, p); ctx.Err() != nil && r.reading.Follow {
			fmt.Fprintf(r.stderr, "Stopped. The same command goes on from here; without --follow, it ends pipeline %s.\n", p.Spec.Name)
			return nil
		} else if err != nil {
			return err
		}
	}
	if p != nil && p.Spec.Batch {
		if err := p.Source.DropInput(ctx); err != nil {
			return err
		}
	}
	return r.summarize(ctx, p, finished, time.Since(start))
}

// check finds the mistakes that show before any input is read.
func (r *run) check(paths []string) error {
	s := &r.spec
	if r.named = s.Name != ""; !r.named {
		s.Name = defaultName(s, paths)
	}
	s.Batch = !r.reading.Follow
	trial := *s // the inputs may yet decide a default
	switch err := trial.Normalize(); {
	case err != nil:
		return err
	case len(paths) > 0 && !s.OwnsSource():
		return spec.Errorf("a pipeline has one source: give INPUT files, or --stream, --from or --external")
	case r.reading.Follow && s.HasFiles() && !s.Windowed():
		return spec.Errorf("--follow would never commit a file, since an unwindowed write is final only at its end; add --window, such as --window 1m")
	case r.dryRun && len(paths) == 0:
		return spec.Errorf("--dry-run needs an INPUT; save a few of the stream's messages to a file")
	case s.Handler != "" && !slices.Contains(r.handlerNames(), s.Handler):
		return spec.Errorf("--handler %s: this program has the handlers %v; build your own with millrace.Main", s.Handler, r.handlerNames())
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

// completeSpec fills in the defaults, and holds the first records against them.
func (r *run) completeSpec(ctx context.Context) error {
	if r.inputs != nil && r.inputs.Text() && r.spec.HasFiles() && r.spec.Format == "" {
		r.spec.Format = format.Text
	}
	if err := r.spec.Normalize(); err != nil || r.inputs == nil {
		return err
	}
	err := r.inputs.Check(ctx, r.spec)
	sayNotes(ctx, r.inputs)
	return err
}

func (r *run) preview(ctx context.Context) error {
	preview, err := r.inputs.Preview(ctx, r.spec)
	if err != nil {
		return err
	}
	return printResult(r.app, preview, func(w io.Writer) { _ = preview.WriteText(w) })
}

// work serves the pipeline with every role, and feeds it, until it is done.
func (r *run) work(ctx context.Context, p *control.Pipeline) error {
	metrics := service.NewMetrics()
	supervisor := r.newSupervisor(metrics, []string{p.Spec.Name}, worker.Config{}, control.Writer, control.Finalizer, control.KeyedWorker)
	supervisor.Registry = r.registry
	metrics.MustRegister(status.NewCollector(r.registry, p.Spec.Name))
	stopHTTP, err := r.http.listen(ctx, supervisor.Presence, metrics)
	if err != nil {
		return err
	}
	defer stopHTTP()
	meter := newMeter(r.stderr, 0, p)
	if meter.endless = r.reading.Follow || p.Spec.External; r.inputs != nil && p.State().Phase == control.Open {
		meter.size = r.inputs.Size()
	}
	defer meter.show(ctx)()

	errDone := errors.New("done")
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return supervisor.Run(ctx) })
	g.Go(func() error { return r.feed(ctx, p, meter) })
	g.Go(func() error { return cmp.Or(await(ctx, p, untilDone), errDone) })
	if err := g.Wait(); !errors.Is(err, errDone) {
		return err
	}
	return nil
}

func (r *run) feed(ctx context.Context, p *control.Pipeline, meter *meter) error {
	// A batch is ended only after all its input, and forgets that once it is done.
	if r.inputs != nil && (!p.Spec.Batch || p.State().Phase == control.Open) {
		if _, err := publish(ctx, r.inputs, p, meter); err != nil {
			return err
		}
	}
	if r.reading.Follow || p.Spec.External {
		return nil
	}
	return p.End(ctx, 0)
}
