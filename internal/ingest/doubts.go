package ingest

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
)

// Doubts holds the first records of a stream against a normalized spec, as Check
// does those of an input, and returns what the user should be told.
func Doubts(s spec.Spec, stream string, records []record.Record) ([]string, error) {
	misspelt, err := program.Misspelt(s.Written(), records)
	if err != nil {
		misspelt = []string{err.Error()}
	}
	if records, err = shape(s, records); err != nil {
		return nil, err
	}
	doubts, err := doubtsOf(s, "stream "+stream, records)
	return append(misspelt, doubts...), err
}

// doubtsOf takes records that are shaped already.
func doubtsOf(s spec.Spec, source string, records []record.Record) (doubts []string, err error) {
	needed, wanted, err := fieldsOf(s)
	if err != nil {
		return nil, err
	}
	sample, err := record.NewFieldSample(slices.Concat(needed, wanted)...)
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(records) && !sample.Complete(); i++ {
		sample.Add(&records[i])
	}
	if lacks := sample.Err(); lacks != nil {
		doubts = append(doubts, fmt.Sprintf("the first records of %s have %v", source, lacks))
	}
	for _, path := range timeFields(s) {
		if read, ok := misread(s, valuesOf(records, path)); ok {
			remedy := "--time-format"
			if path != s.Time {
				remedy = fmt.Sprintf("--set '%s=time(%[1]s, \"FORMAT\")'", path)
			}
			doubts = append(doubts, fmt.Sprintf("the first times in `%s` of %s are numbers, read as epoch times such as %s and not as years, dates or a "+
				"spreadsheet's day numbers; give %s with their form, such as %%Y%%m%%d%%H, or with unix if that is right", path, source, read.Format(time.DateOnly), remedy))
		}
	}
	for _, p := range s.Partitions() {
		if !strings.EqualFold(p.Field, p.Name) && s.InfersColumn(p.Name) && len(valuesOf(records, p.Name)) > 0 {
			doubts = append(doubts, spec.Clash(p.Name)+": give the folder another name")
		}
		if code, ok := readsAsNumber(valuesOf(records, p.Field)); ok {
			doubts = append(doubts, fmt.Sprintf("pyarrow and Polars read the folder %s=%s as a number, unless they are told that `%[1]s` is a string", p.Name, code))
		}
	}
	return doubts, nil
}

// valuesOf returns the values that the records have at a path.
func valuesOf(records []record.Record, path string) (values []record.Value) {
	scanner, err := record.NewScanner(path)
	for i := 0; i < len(records) && err == nil && path != ""; i++ {
		if scanner.Scan(&records[i]) == nil && !scanner.Value(0).Absent() {
			v := scanner.Value(0)
			values = append(values, record.Value{Kind: v.Kind, Raw: bytes.Clone(v.Raw)})
		}
	}
	return values
}

// timeFields lists what is read as a time whose form is guessed.
func timeFields(s spec.Spec) (paths []string) {
	if s.Time != "" && s.TimeFormat == "" {
		paths = append(paths, s.Time)
	}
	uses, _ := s.Steps().Uses() // Normalize has compiled them.
	for _, use := range uses {
		if use.Time && s.TimeFormat == "" && !slices.Contains(paths, use.Path) {
			paths = append(paths, use.Path)
		}
	}
	var add func(prefix string, columns []format.Column)
	add = func(prefix string, columns []format.Column) {
		for _, c := range columns {
			switch path := prefix + c.Path(); {
			case c.Type == format.Struct:
				add(path+".", c.Fields)
			case c.Type != format.Timestamp && c.Type != format.Date, path == s.Time, slices.Contains(paths, path):
			default:
				paths = append(paths, path)
			}
		}
	}
	add("", listedColumns(s))
	return paths
}

// listedColumns returns the columns of --columns that the source's records fill.
func listedColumns(s spec.Spec) []format.Column {
	if s.IsSet("write") {
		return nil
	}
	columns, _ := format.ParseColumns(s.Columns) // Normalize has checked them.
	return columns
}

// misread reports numbers of which none is likely as an epoch time, with the
// reading of the first. Up to eight digits lie before 1974.
func misread(s spec.Spec, values []record.Value) (first time.Time, is bool) {
	parser, err := record.NewTimeParser("", s.Timezone)
	if err != nil {
		return first, false
	}
	for _, v := range values {
		t, err := parser.Parse(v)
		if err != nil {
			continue
		}
		if _, number := record.ParseNumeral(bytes.TrimSpace(v.Text(nil)), record.Plain); !number || t.Year() >= 1974 && time.Until(t) < 2*365*24*time.Hour {
			return first, false
		}
		first, is = cmp.Or(first, t), true
	}
	return first, is
}

// readsAsNumber returns a code such as 007, if all the values are digits.
func readsAsNumber(values []record.Value) (code []byte, is bool) {
	for _, v := range values {
		text := v.Text(nil)
		if len(bytes.Trim(text, "0123456789")) > 0 {
			return nil, false
		}
		if len(text) > 1 && text[0] == '0' && code == nil {
			code = text
		}
	}
	return code, code != nil
}
