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

// read calls visit with each record of a bundle, in order, until it fails. The
// record is valid during the call. What is missing goes to missed.
func (r *run) read(ctx context.Context, bundle commit.Bundle, p *program.Program, missed *missed, visit func(*record.Record) error) error {
	source := bundle.Source
	if bundle.Replay != 0 {
		return r.readReplay(ctx, bundle, p, visit)
	} else if source.Empty() {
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
		if err := r.p.AdmitEncoded(ctx, batch.Messages); err != nil {
			return err
		}
		for i := range batch.Messages {
			m := (*record.Message)(&batch.Messages[i])
			if err := m.Check(); err != nil {
				return control.Haltf(control.NewerBuild, "sequence %d of the source: %w", m.Seq, err)
			}
			for current := range p.Records(m) {
				if err := visit(current); err != nil {
					return err
				}
			}
		}
		through = batch.Through
		reader.Recycle(batch)
	}
	return nil
}

// formatFor returns the format of a bundle's files.
func (r *run) formatFor(ctx context.Context, bundle commit.Bundle) (*format.Format, error) {
	if err := r.settleColumns(ctx, bundle); err != nil {
		return nil, err
	}
	return r.p.Format(ctx, bundle.Schema)
}

// settleColumns stores the columns of a bundle's first records, if the format needs
// some and none are stored. It stores none if no record is readable, so that none can be a row.
func (r *run) settleColumns(ctx context.Context, bundle commit.Bundle) error {
	r.inferring.Lock()
	defer r.inferring.Unlock()
	if !format.HasColumns(r.p.Spec.Format) || r.p.State().Columns != "" {
		return nil
	}
	inference, err := r.sample(ctx, bundle, func(in *format.Inference, object []byte) (enough bool) {
		in.Add(object)
		return in.Enough()
	})
	if err != nil || inference.Records() == 0 {
		return err
	}
	columns, err := r.p.SetColumns(ctx, inference.Columns(r.p.Spec.Format))
	if errors.Is(err, control.ErrNotFound) {
		return errFinished
	}
	if err == nil && r.p.Spec.Format == format.Parquet {
		zerolog.Ctx(ctx).Info().Int("records", inference.Records()).Str("columns", columns).
			Msg("inferred the columns; a value that does not fit is a dead letter, and --columns sets other types")
	}
	return err
}

// sample offers a bundle's readable records to a new inference, until that has enough.
func (r *run) sample(ctx context.Context, bundle commit.Bundle, offer func(*format.Inference, []byte) (enough bool)) (*format.Inference, error) {
	p, err := program.Compile(r.p.Spec.Written())
	if err != nil {
		return nil, err
	}
	inference, err := r.p.Spec.Inference(p.Fields())
	if err != nil {
		return nil, err
	}
	err = r.read(ctx, bundle, p, &missed{}, func(rec *record.Record) error {
		if rec.Skipped == 0 && p.Read(rec) == nil && offer(inference, p.Fields().JSON()) {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return inference, err
}
