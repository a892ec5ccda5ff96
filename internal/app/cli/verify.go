package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/gap"
)

func (a *app) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify URL",
		Short: "Hold a target's files against their manifests",
		Long: `Verify reads every committed file. It reports missing, changed and unlisted files, and any gap or
overlap in the source that the commits cover. It needs no NATS, and exits 3 if it finds a problem.`,
		Example: `  millrace verify out
  millrace verify s3://lake/orders --json`,
		Args: arguments(1, 1),
	}
	a.addJSONFlag(cmd)
	a.addS3Flags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := a.host.OpenTarget(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		defer t.Close()
		report, err := target.Verify(cmd.Context(), t)
		if errors.Is(err, target.ErrNoOutput) {
			return fmt.Errorf("%s: %w", args[0], err)
		} else if err != nil {
			return err
		}
		if err := printResult(a, report, func(w io.Writer) { printVerified(w, report) }); err != nil || report.OK() {
			return err
		}
		return errFound
	}
	return cmd
}

func printVerified(w io.Writer, r *target.Report) {
	var problems int64
	for _, n := range r.Counts {
		problems += int64(n)
	}
	for _, problem := range r.Problems {
		fmt.Fprintln(w, problem)
	}
	printPassed(w, "", gap.Record(r.Passed))
	printTally(w, "", r.Tally, r.Records+r.DeadLetters+r.Waiting)
	for _, takeover := range r.Takeovers {
		fmt.Fprintln(w, takeover)
	}
	verdict := "OK"
	if problems > 0 {
		verdict = counted(problems, "problem")
	}
	fmt.Fprintf(w, "%s: %s in %s (%s), %s, %s.\n", verdict, counted(r.Records, "record"), counted(r.Files, "file"),
		humanize.IBytes(uint64(r.Bytes)), counted(r.DeadLetters, "dead letter"), counted(r.Commits, "commit"))
	if r.Settled > 0 {
		fmt.Fprintf(w, "Of the dead letters, %s replayed or discarded.\n", humanize.Comma(r.Settled)+english.PluralWord(int(r.Settled), " was", " were"))
	}
	if t := r.Table; t != nil && t.Snapshot != 0 {
		fmt.Fprintf(w, "The table has %s in %s, as of snapshot %d.\n", counted(t.Records, "record"), counted(t.Files, "file"), t.Snapshot)
	}
	if r.Table != nil && r.Table.Waiting > 0 {
		fmt.Fprintf(w, "The table lacks the latest %s, which a finalizer is still to add; if that stays so, see millrace status.\n", counted(r.Table.Waiting, "record"))
	}
	if r.Table != nil && r.Table.Replaced > 0 {
		fmt.Fprintf(w, "Other engines have replaced %s, of which only the number of records was checked.\n", counted(int64(r.Table.Replaced), "file"))
	}
	if r.Removed > 0 {
		fmt.Fprintf(w, "--retain has removed %s.\n", counted(r.Removed, "record"))
	}
	if !r.Finished {
		fmt.Fprintf(w, "The pipeline has not finished: %s wait for a commit.\n", counted(r.TempObjects, "temp object"))
	}
}
