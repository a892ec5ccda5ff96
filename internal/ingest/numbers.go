package ingest

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
)

// numberFields are the fields that a pipeline reads as numbers.
type numberFields struct {
	names    []string    // sorted
	copies   [][2]string // the names that --set gives to fields, and those fields
	anyField bool        // a handler, or --infer-types, may ask for others
}

func numbersOf(s spec.Spec) (numberFields, error) {
	s = s.ForSource()
	var fields []string
	if s.Aggregate != "" {
		list, err := s.Aggregates()
		if err != nil {
			return numberFields{}, err
		}
		for _, path := range list.NumberFields() {
			fields = append(fields, strings.TrimPrefix(path, "field:"))
		}
	}
	if s.Columns != "" {
		columns, err := format.ParseColumns(s.Columns)
		if err != nil {
			return numberFields{}, err
		}
		for _, c := range columns {
			if c.Type == format.Int || c.Type == format.Float || c.Type == format.Decimal {
				fields = append(fields, strings.TrimPrefix(c.Path(), "field:"))
			}
		}
	}
	n := numberFields{names: fields, anyField: s.Handler != "" || s.InferTypes}
	err := n.addShaping(s)
	n.names = slices.Compact(slices.Sorted(slices.Values(n.names)))
	return n, err
}

// otherFields is the key, among a pack's styles, of the fields that have none.
const otherFields = ""

// numberStyles returns how the file writes its numbers: as --decimal says or, in
// CSV, as each column itself shows.
func (f *file) numberStyles(ctx context.Context, numbers numberFields) (map[string]record.Style, error) {
	if f.styles != nil && f.styled.anyField == numbers.anyField && slices.Equal(f.styled.names, numbers.names) {
		return f.styles, nil
	}
	styles := map[string]record.Style{}
	mark, err := f.opt.DecimalMark()
	switch {
	case mark == '.':
		styles[otherFields] = record.DecimalPoint
	case mark == ',':
		styles[otherFields] = record.DecimalComma
	case f.info.Format == input.CSV && (len(numbers.names) > 0 || numbers.anyField):
		err = f.sampleColumns(ctx, numbers, styles)
		numbers.copyStyles(styles)
	case f.info.Format == "": // Live, with nothing yet to go by: each number must speak for itself.
		styles[otherFields] = record.Unsettled
	}
	if err != nil {
		return nil, err
	}
	f.styles, f.styled = styles, numbers
	return styles, nil
}

// sampleColumns reads the first rows, and then on until every column that must
// hold numbers has shown its decimal mark: "1,234" in the first row may be
// settled by the last.
func (f *file) sampleColumns(ctx context.Context, numbers numberFields, styles map[string]record.Style) error {
	var columns []*column
	for place, name := range f.info.Columns {
		if _, needed := slices.BinarySearch(numbers.names, name); needed || numbers.anyField {
			columns = append(columns, &column{name: name, place: place, needed: needed, commaLikely: f.info.Delimiter == ';'})
		}
	}
	err := f.inspect(ctx, func(r *input.Reader) error {
		for watched := slices.Clone(columns); len(watched) > 0; watched = slices.DeleteFunc(watched, (*column).settled) {
			if err := watch(r, watched); err != nil {
				return ignoreEOF(err)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, c := range columns {
		if styles[c.name], err = record.DetectStyle(c.witnesses(), c.commaLikely); err != nil && c.needed {
			return refuse("in column `%s`, %w: choose with --decimal point or --decimal comma", c.name, err)
		}
	}
	return nil
}

// watch shows the columns their cells in the next rows.
func watch(r *input.Reader, columns []*column) error {
	places := make([]int, len(columns))
	for i, c := range columns {
		places[i] = c.place
	}
	for range sampleRecords {
		if err := r.NextCells(places, func(i int, cell []byte) { columns[i].see(cell) }); err != nil {
			return err
		}
	}
	return nil
}

// column keeps one cell of each kind that says something of a column's style.
type column struct {
	name                            string
	place                           int
	needed, commaLikely             bool
	point, comma, doubtful, grouped string
}

func (c *column) settled() bool { return !c.needed || c.point != "" || c.comma != "" }

func (c *column) witnesses() []string {
	return slices.DeleteFunc([]string{c.point, c.comma, c.doubtful, c.grouped}, func(cell string) bool { return cell == "" })
}

func (c *column) see(cell []byte) {
	if !slices.ContainsFunc(cell, func(b byte) bool { return (b < '0' || b > '9') && b != '-' }) {
		return
	}
	text := string(cell)
	switch style, err := record.DetectStyle([]string{text}, c.commaLikely); {
	case err != nil:
		c.doubtful = cmp.Or(c.doubtful, text)
	case style == record.DecimalPoint:
		c.point = cmp.Or(c.point, text)
	case style == record.DecimalComma:
		c.comma = cmp.Or(c.comma, text)
	case style == record.Unsettled:
		c.grouped = cmp.Or(c.grouped, text)
	}
}
