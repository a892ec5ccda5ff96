package ingest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/aggregate"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/input"
	"github.com/millrace/millrace/internal/limit"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/spec"
)

// numberFields are the fields that a pipeline reads as numbers.
type numberFields []string

func numbersOf(s spec.Spec) (numberFields, error) {
	var fields numberFields
	if s.Aggregate != "" {
		list, err := aggregate.Parse(s.Aggregate)
		if err != nil {
			return nil, err
		}
		for _, path := range list.NumberFields() {
			fields = append(fields, strings.TrimPrefix(path, "field:"))
		}
	}
	if s.Columns != "" {
		columns, err := format.ParseColumns(s.Columns)
		if err != nil {
			return nil, err
		}
		for _, c := range columns {
			if c.Type == format.Int || c.Type == format.Float || c.Type == format.Decimal {
				fields = append(fields, c.Name)
			}
		}
	}
	slices.Sort(fields)
	return slices.Compact(fields), nil
}

// numberStyles returns how the file writes each of the fields: as --decimal says
// or, in CSV, as the column itself shows.
func (f *file) numberStyles(ctx context.Context, fields numberFields) (map[string]record.Style, error) {
	if f.settled != nil && slices.Equal(*f.settled, fields) {
		return f.styles, nil
	}
	styles := map[string]record.Style{}
	mark, err := f.opt.DecimalMark()
	switch {
	case mark != 0:
		for _, name := range fields {
			styles[name] = map[byte]record.Style{'.': record.DecimalPoint, ',': record.DecimalComma}[mark]
		}
	case f.info.Format == input.CSV && len(fields) > 0:
		err = f.surveyColumns(ctx, fields, styles)
	case f.live != nil && f.info.Format == "":
		// Nothing has come yet to go by, so each number must speak for itself.
		for _, name := range fields {
			styles[name] = record.Unsettled
		}
	}
	if err != nil {
		return nil, err
	}
	f.styles, f.settled = styles, &fields
	return styles, nil
}

// surveyColumns reads the first rows, and then on until every column has shown
// its decimal mark: "1,234" in the first row may be settled by the last.
func (f *file) surveyColumns(ctx context.Context, fields numberFields, styles map[string]record.Style) error {
	var places []int
	var columns []*column
	for _, name := range fields {
		if i := slices.Index(f.info.Columns, name); i >= 0 {
			places, columns = append(places, i), append(columns, &column{name: name, commaLikely: f.info.Delimiter == ';'})
		}
	}
	err := f.inspect(ctx, func(r *input.Reader) error {
		visit := func(i int, cell []byte) { columns[i].see(cell) }
		for row := 0; row < limit.InputSample || slices.ContainsFunc(columns, (*column).open); row++ {
			if err := r.NextCells(places, visit); err != nil {
				return ignoreEOF(err)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, c := range columns {
		if styles[c.name], err = record.DetectStyle(c.witnesses(), c.commaLikely); err != nil {
			return refusal{fmt.Errorf("in column `%s`, %w: choose with --decimal point or --decimal comma", c.name, err)}
		}
	}
	return nil
}

// column keeps one cell of each kind that says something of a column's style.
type column struct {
	name                            string
	commaLikely                     bool
	point, comma, doubtful, grouped string
}

func (c *column) open() bool { return c.point == "" && c.comma == "" }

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
