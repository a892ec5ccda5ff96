package cli

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/internal/streams"
)

func (a *app) auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit --stream S --key FIELD",
		Short: "Check that a stream is partitioned as --skip-shuffle would trust it to be",
		Long: `Audit reads a stream, and changes nothing. It reports the share of records whose key is not in the
group that their subject names, the likely cause, the skew and the hottest keys. It exits 3 if any strays.`,
		Example: "  millrace audit --stream ORDERS --key customer --partitioner nats --key-groups 16",
		Args:    arguments(0, 0),
	}
	name := cmd.Flags().String("stream", "", "the stream to read")
	subjects := cmd.Flags().StringSlice("subjects", nil, "read only these subjects")
	key := cmd.Flags().String("key", "", "`field` that holds the key")
	scheme := addSchemeFlags(cmd)
	_, _ = cmd.MarkFlagRequired("stream"), cmd.MarkFlagRequired("key")
	a.addJSONFlag(cmd)
	a.addNATSFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// The source must be one that a pipeline could have.
		trial := spec.Spec{Name: "audit", Source: spec.Source{Stream: *name, Subjects: *subjects}, Keyed: spec.Keyed{Key: *key, Aggregate: "count"}}
		if err := trial.Normalize(); err != nil {
			return err
		}
		audit, err := guard.NewAudit(*key, *scheme)
		if err != nil {
			return usage(err)
		}
		conn, err := a.connectExisting(cmd.Context())
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := auditStream(cmd.Context(), streams.Bind(conn.JetStream(), *name), trial.Subjects, audit); err != nil {
			return err
		}
		report := audit.Report()
		if report.Records == 0 && len(*subjects) > 0 {
			return spec.Errorf("stream %[1]s has no record on --subjects %[2]s, so nothing was checked; `nats stream subjects %[1]s` lists its subjects",
				*name, strings.Join(*subjects, ","))
		}
		if err := printResult(a, report, func(w io.Writer) { _ = report.Print(w) }); err != nil || report.Passed() {
			return err
		}
		return errFound
	}
	return cmd
}

func auditStream(ctx context.Context, stream *streams.Stream, subjects []string, audit *guard.Audit) error {
	info, err := stream.Info(ctx)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return spec.Errorf("--stream %s: there is no such stream; `nats stream ls` lists them", stream.Name())
	case err != nil:
		return err
	case info.Config.Retention != jetstream.LimitsPolicy:
		return spec.Errorf("stream %s has %s retention, so reading would consume it", stream.Name(), info.Config.Retention)
	case info.State.Msgs == 0:
		return nil
	}
	// What the stream's limits remove meanwhile needs no audit.
	what := streams.Range{To: info.State.LastSeq, Subjects: subjects, Gaps: streams.IgnoreGaps}
	for m, err := range stream.Messages(ctx, what) {
		if err != nil {
			return err
		}
		if source.Refers(m) {
			return spec.Errorf("stream %s has only the places of records in the files of a `millrace run`, so there is nothing to audit", stream.Name())
		}
		audit.Add((*record.Message)(m))
	}
	return nil
}
