package writer

import (
	"context"
	"errors"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
)

// errEnough stops a read early.
var errEnough = errors.New("enough records have been read")

// read calls visit with each record of a range, in order, until it fails. The
// record is valid during the call. What is missing goes to missed.
func (r *run) read(ctx context.Context, source commit.Range, p *program.Program, missed *missed, visit func(*record.Record) error) error {
	if source.Empty() {
		return nil
	}
	reader := r.p.Source.ReadPastGaps(ctx, source.First, source.Last)
	defer reader.Close()
	for through := uint64(0); through < source.Last; {
		batch, err := reader.Next(ctx)
		if err != nil {
			return err
		}
		missed.note(batch)
		for i := range batch.Messages {
			m := (*record.Message)(&batch.Messages[i])
			if err := m.Check(); err != nil {
				return control.Haltf("sequence %d of the source: %w", m.Seq, err)
			}
			for current := range p.Records(m) {
				if err := visit(current); err != nil {
					return err
				}
			}
		}
		through = batch.Through
	}
	return nil
}

// formatFor returns the pipeline's format. If that needs columns and none are
// stored, it infers them from the given range.
func (r *run) formatFor(ctx context.Context, source commit.Range) (*format.Format, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.format != nil {
		return r.format, nil
	}
	s := &r.p.Spec
	config := s.FormatConfig("")
	var err error
	if format.HasColumns(s.Format) {
		if config.Columns = r.p.State().Columns; config.Columns == "" {
			if config.Columns, err = r.infer(ctx, source); err != nil {
				return nil, err
			}
		}
	}
	f, err := format.New(config)
	if err != nil {
		return nil, control.Haltf("this build cannot write the pipeline's files: %w", err)
	}
	if config.Columns != "" || !format.HasColumns(s.Format) {
		r.format = f
	}
	return f, nil
}

// infer stores the columns of a range's first records, and returns the columns
// that stand. It returns none if no record is readable, so that none can be a row.
func (r *run) infer(ctx context.Context, source commit.Range) (string, error) {
	p, err := program.Compile(program.Config{})
	if err != nil {
		return "", err
	}
	inference, err := r.p.Spec.Inference(p.Fields())
	if err != nil {
		return "", err
	}
	err = r.read(ctx, source, p, &missed{}, func(rec *record.Record) error {
		if p.Read(rec) == nil {
			inference.Add(p.Fields().JSON())
		}
		if inference.Enough() {
			return errEnough
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) || inference.Records() == 0 {
		return "", err
	}
	columns, err := r.p.SetColumns(ctx, inference.Columns(r.p.Spec.Format))
	if errors.Is(err, control.ErrNotFound) {
		return "", errFinished
	}
	if err == nil && r.p.Spec.Format == format.Parquet {
		zerolog.Ctx(ctx).Info().Int("records", inference.Records()).Str("columns", columns).
			Msg("inferred the columns; a value that does not fit is a dead letter, and --columns sets other types")
	}
	return columns, err
}
