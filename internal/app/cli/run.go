package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/ingest"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// running is one invocation of the run command.
type running struct {
	*app
	job     run.Job
	reading ingest.Options
	http    *httpFlags
	dryRun  bool
	yes     bool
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
	r := &running{app: a}
	cmd.Flags().BoolVar(&r.reading.Follow, "follow", false, "keep going until stopped, or until the pipeline is ended")
	cmd.Flags().BoolVar(&r.job.Overwrite, "overwrite", false, "replace the pipeline, and what Millrace wrote in --to")
	cmd.Flags().BoolVar(&r.yes, "yes", false, "let --overwrite delete a continuous pipeline's files, or other engines' rows of a table, without asking")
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
		r.job.Repeats = given.settleRepeats(cmd.Context())
		r.job.Spec, r.job.Follow = given.spec, r.reading.Follow
		r.job.Confirm = func(deletion string) bool { return r.yes || a.ask(cmd.Context(), deletion) }
		return r.run(cmd.Context(), paths)
	}
	return cmd
}

func (r *running) run(ctx context.Context, paths []string) (err error) {
	start, job := time.Now(), &r.job
	if err := job.Check(r.host, paths); err != nil {
		return err
	}
	if r.dryRun && len(paths) == 0 && job.Spec.Stream+job.Spec.From == "" {
		return spec.Errorf("--dry-run needs an INPUT, --stream or --from")
	}
	if len(paths) > 0 {
		if job.Inputs, err = r.openInputs(ctx, paths, r.reading, job.Spec.To); err != nil {
			return err
		}
		defer job.Inputs.Close()
	}
	err = job.Complete(ctx)
	if job.Inputs != nil {
		sayNotes(ctx, job.Inputs)
	}
	if err != nil {
		return err
	}
	if r.dryRun {
		return r.preview(ctx)
	}
	if job.Spec.HasFiles() {
		if job.Target, err = r.host.OpenTarget(ctx, job.Spec.To); err != nil {
			return err
		}
		defer job.Target.Close()
	}
	if job.LacksInput() && r.noDataDir() {
		return run.ErrNoInput
	}
	conn, err := r.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	job.Registry, job.Alone = conn.Registry, r.nats.Embedded()

	p, finished, err := job.Resolve(ctx)
	if err != nil {
		return err
	}
	if !finished {
		if err := r.work(ctx, p); ctx.Err() != nil && job.Follow {
			fmt.Fprintf(r.stderr, "Stopped. The same command goes on from here; without --follow, it ends pipeline %s.\n", p.Spec.Name)
			return nil
		} else if err != nil {
			return err
		}
	}
	summary, err := job.Finish(ctx, p)
	if err != nil {
		return err
	}
	summary.Unchanged, summary.Seconds = finished, time.Since(start).Seconds()
	if err := printResult(r.app, summary, func(w io.Writer) { printSummary(w, summary, r.where()) }); err != nil {
		return err
	}
	return summary.Err()
}

func (r *running) preview(ctx context.Context) (err error) {
	var preview *ingest.Preview
	if r.job.Inputs != nil {
		preview, err = r.job.Inputs.Preview(ctx, r.job.Spec)
	} else {
		preview, err = r.previewSource(ctx)
	}
	if err != nil {
		return err
	}
	return printResult(r.app, preview, func(w io.Writer) { _ = preview.WriteText(w) })
}

func (r *running) previewSource(ctx context.Context) (*ingest.Preview, error) {
	conn, err := r.connectExisting(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	origin, err := conn.InspectSource(ctx, r.job.Spec)
	if err != nil {
		return nil, err
	}
	return ingest.PreviewStream(ctx, conn.JetStream(), origin, r.job.Spec)
}

// work shows the job's progress, and serves its health and metrics, until it is done.
func (r *running) work(ctx context.Context, p *control.Pipeline) error {
	metrics := service.NewMetrics()
	server := r.host.NewServer(metrics, r.job.Services())
	stopHTTP, err := r.http.listen(ctx, server.Presence(), metrics)
	if err != nil {
		return err
	}
	defer stopHTTP()
	meter := newMeter(r.stderr, 0, p)
	if meter.endless = r.job.Follow || p.Spec.External; r.job.Inputs != nil && p.State().Phase == control.Open {
		meter.size = r.job.Inputs.Size()
	}
	defer meter.show(ctx)()
	return r.job.Work(ctx, p, server, meter.published)
}
