package ingest

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
)

// checkShaping holds the fields that shaping names against the first records of the first inputs.
func (in *Inputs) checkShaping(ctx context.Context, s spec.Spec) error {
	const inputs = 16
	if !s.Shapes() {
		return nil
	}
	var records []record.Record
	for _, f := range in.files[:min(len(in.files), inputs)] {
		first, err := f.first(ctx, sampleRecords, nil)
		if err != nil {
			return f.failed(err)
		}
		records = append(records, first...)
	}
	doubts, err := program.Misspelt(s.Written(), records)
	if err != nil {
		return refuse("%w", err)
	}
	for _, doubt := range doubts {
		in.note("%s", doubt)
	}
	if !s.SkipShuffle {
		return nil
	}
	keys, err := s.KeyProgram()
	for i := 0; i < len(records) && err == nil; i++ {
		if _, split, _ := keys.Group(&records[i]); split {
			file, line := records[i].Place()
			err = refuse("line %d of %s: %w", line, file, program.ErrSplit)
		}
	}
	return err
}

// shaped returns the file's first records as the stages get them.
func (f *file) shaped(ctx context.Context, s spec.Spec) ([]record.Record, error) {
	if !s.Shapes() {
		return f.first(ctx, sampleRecords, nil)
	}
	numbers, err := numbersOf(s)
	if err != nil {
		return nil, err
	}
	styles, err := f.numberStyles(ctx, numbers)
	if err != nil {
		return nil, err
	}
	records, err := f.first(ctx, sampleRecords, styles)
	if err != nil {
		return nil, err
	}
	return shape(s, records)
}

// shape returns the first records that some give.
func shape(s spec.Spec, records []record.Record) ([]record.Record, error) {
	p, err := program.Compile(s.Shaped())
	if err != nil {
		return nil, err
	}
	var shaped []record.Record
	size := 0
	for r := range p.Sample(records) {
		own := *r
		own.Data, own.Origin = bytes.Clone(r.Data), nil
		if shaped, size = append(shaped, own), size+len(r.Data); len(shaped) == sampleRecords || size > sampleBytes {
			break
		}
	}
	return shaped, nil
}

// addShaping adds the fields that expressions read as numbers, and those that --set copies into one.
func (n *numberFields) addShaping(s spec.Spec) error {
	uses, err := s.Steps().Uses()
	for _, use := range slices.Backward(uses) {
		name := strings.TrimPrefix(use.Path, "field:")
		if use.Number || use.Given && slices.Contains(n.names, use.Sets) {
			n.names = append(n.names, name)
		}
		if use.Given && use.Sets != "" {
			n.copies = slices.Insert(n.copies, 0, [2]string{use.Sets, name})
		}
	}
	return err
}

// copyStyles gives a field that --set copies from columns their style.
func (n *numberFields) copyStyles(styles map[string]record.Style) {
	last := ""
	for _, c := range n.copies {
		to, style := c[0], styles[c[1]]
		if to == last && styles[to] != style {
			style = record.Unsettled
		}
		styles[to], last = style, to
	}
}
