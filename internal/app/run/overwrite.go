package run

import (
	"context"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// remove deletes what the job replaces, once every check has passed. A pipeline
// that goes on, and that the command does not name together with its target, may
// hold someone's only copy.
func (j *Job) remove(ctx context.Context, e earlier) error {
	if err := j.Spec.CheckTablePaths(); err != nil {
		return err
	}
	var doomed []*control.Pipeline
	if e.pipeline != nil {
		doomed = append(doomed, e.pipeline)
	}
	if e.writer != nil && e.writer.Spec.Name != j.Spec.Name {
		doomed = append(doomed, e.writer)
	}
	byChance := !j.named && j.Target == nil && j.Spec.Batch // the name is only that of the input
	for _, p := range doomed {
		if err := checkUnread(ctx, p); err != nil {
			return err
		}
		if !p.Spec.Batch && (p.Spec.Name != j.Spec.Name || p.Spec.To != j.Spec.To || byChance) {
			return spec.Errorf("--overwrite does not replace pipeline %[1]s, which is not this command's; choose another %[2]s, or if you mean to lose what it holds, run `millrace delete %[1]s` first",
				p.Spec.Name, j.identity())
		}
	}
	var joins *format.Format
	if e.owner != nil {
		var err error
		if joins, err = j.formatOf(*e.owner); err != nil {
			return err
		}
		if err := j.checkClear(ctx, e, joins); err != nil {
			return err
		}
	}
	for _, p := range doomed {
		if !p.Spec.Batch {
			zerolog.Ctx(ctx).Warn().Msgf("deleting pipeline %s. %s", p.Spec.Name, holdings(ctx, p))
		}
		if err := p.Delete(ctx); err != nil {
			return err
		}
	}
	if e.owner == nil {
		return nil
	}
	return target.Clear(ctx, j.Target, joins)
}

// formatOf returns the format of the owner's files or, where the target does not say, the job's.
func (j *Job) formatOf(owner target.Owner) (*format.Format, error) {
	s := j.Spec
	if state, err := control.DecodeCopy(owner.Pipeline, owner.State); err == nil {
		s = state.Spec
	}
	return format.New(format.Config{Format: s.Format, Compression: s.Compression, Columns: s.Columns, KeepFormulas: s.KeepFormulas})
}

// checkClear says what clearing the target will delete, and refuses if that is
// an input, or needs a confirmation and gets none.
func (j *Job) checkClear(ctx context.Context, e earlier, joins *format.Format) error {
	output, err := target.ReadOutput(ctx, j.Target, joins)
	if err != nil {
		return err
	}
	if j.Inputs != nil {
		if path, err := j.Target.Holds(output, j.Inputs.Paths()); err != nil {
			return err
		} else if path != "" {
			return spec.Errorf("the input %s is in the target, and --overwrite would delete it before it is read; choose another --to", path)
		}
	}
	if j.Spec.HasTable() {
		if err := checkNewTable(ctx, j.Target, control.State{Spec: j.Spec, Columns: j.Spec.Columns}, output.Where); err != nil {
			return err
		}
	}
	what := fmt.Sprintf("%s with %s in %s", counted(output.Files, "file"), counted(output.Records, "record"), j.Spec.To)
	risk, err := j.risk(ctx, e)
	if err != nil {
		return err
	}
	if risk != "" {
		risk = fmt.Sprintf(", and all that is not committed there: the output of continuous pipeline %s, %s", e.owner.Pipeline, risk)
	}
	others := othersLoss(output.Table)
	if deletion := "--overwrite would delete " + what + risk + others; risk+others != "" && (j.Confirm == nil || !j.Confirm(deletion)) {
		return spec.Errorf("%s. Nothing is deleted; choose another --to, or if you mean it, add --yes", deletion)
	}
	zerolog.Ctx(ctx).Warn().Msg("deleting " + what + others)
	if len(output.Spared) > 0 {
		zerolog.Ctx(ctx).Warn().Msgf("leaving %s under a planned name that Millrace did not write, such as %q", counted(int64(len(output.Spared)), "file"), output.Spared[0])
	}
	return nil
}

// othersLoss says what other engines lose with a table, or is empty.
func othersLoss(h *table.Holdings) string {
	switch {
	case h == nil:
	case h.Unknown != nil:
		return fmt.Sprintf(". The table goes too, with any records that other engines wrote, which cannot be counted: %v", h.Unknown)
	case h.Foreign > 0:
		return fmt.Sprintf(". The table goes too, with %s that other engines wrote, whose files stay", counted(h.Foreign, "record"))
	}
	return ""
}

// risk says why clearing the target may be a slip that loses an only copy, or is empty.
func (j *Job) risk(ctx context.Context, e earlier) (string, error) {
	if e.writer == nil {
		if continuous, err := wasContinuous(ctx, j.Target, *e.owner); !continuous || err != nil {
			return "", err
		}
		return "which this NATS does not have (is --server missing?)", nil
	}
	if !e.writer.Spec.Batch && !j.named && !j.Follow {
		return "which this command does not name", nil
	}
	return "", nil
}
