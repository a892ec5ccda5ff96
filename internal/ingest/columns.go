package ingest

import (
	"context"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
)

// Columns returns the columns that CSV inputs give a pipeline that lists none, or
// "" to have the writer infer them. With --infer-types it reads the inputs through,
// so that no cell further down can miss its column's type.
func (in *Inputs) Columns(ctx context.Context, s spec.Spec) (string, error) {
	s = s.ForSource()
	header := in.header()
	switch {
	case !fromHeader(s) || header == nil, s.InferTypes && in.Live(), s.Shapes() && !s.InferTypes:
		return "", nil
	case !s.InferTypes:
		columns := format.NameColumns(nil, header)
		return format.JoinColumns(columns[:min(len(columns), format.MaxColumns)]), nil
	}
	p, err := program.Compile(s.Written())
	if err != nil {
		return "", err
	}
	inference, err := s.Inference(p.Fields())
	if err != nil {
		return "", err
	}
	numbers, err := numbersOf(s)
	if err != nil {
		return "", err
	}
	for _, f := range in.files {
		styles, err := f.numberStyles(ctx, numbers)
		if err == nil {
			err = f.messages(ctx, math.MaxInt, math.MaxInt, styles, func(m *record.Message) {
				for r := range p.Records(m) {
					if r.Skipped == 0 && p.Read(r) == nil {
						inference.Add(p.Fields().JSON())
					}
				}
			})
		}
		if err != nil {
			return "", f.failed(err)
		}
	}
	if inference.Records() == 0 {
		s.InferTypes = false
		return in.Columns(ctx, s)
	}
	return inference.Columns(s.Format), nil
}

// fromHeader reports whether the inputs' fields are what the files' columns come from.
func fromHeader(s spec.Spec) bool {
	return s.Columns == "" && format.HasColumns(s.Format) && !s.IsSet("write")
}

// header returns the names in the CSV headers, each once and in order, or nil
// unless all inputs are CSV.
func (in *Inputs) header() (names []string) {
	if slices.ContainsFunc(in.files, func(f *file) bool { return f.info.Format != input.CSV }) {
		return nil
	}
	seen := map[string]bool{}
	for _, f := range in.files {
		for _, name := range f.info.Columns {
			if !seen[name] {
				seen[name], names = true, append(names, name)
			}
		}
	}
	return names
}

// checkHeader notes the names of a header that do not become columns as they stand.
func (in *Inputs) checkHeader(s spec.Spec) {
	if !fromHeader(s) {
		return
	}
	columns := format.NameColumns(nil, in.header())
	for _, c := range columns[:min(len(columns), format.MaxColumns)] {
		if name, _ := record.MemberName(c.Path()); name != c.Name {
			in.note("the column %q is written as %q, since a query engine would take it for another", name, c.Name)
		}
	}
	if over := len(columns) - format.MaxColumns; over > 0 {
		in.note("a file has at most %d columns: the last %d of the header are in %s", format.MaxColumns, over, format.ExtraColumn)
	}
}
