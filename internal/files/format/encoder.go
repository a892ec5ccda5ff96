package format

import (
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/record"
)

// Times says how to read timestamp columns: --time, --time-format and --timezone.
type Times struct{ Field, Format, Zone string }

// Encoder turns records into rows. It is not safe for concurrent use.
type Encoder struct {
	format  *Format
	scanner *record.Scanner

	members map[string]bool // the top-level fields that have a column
	flat    []bool          // by column: only a top-level field can fill it
	times   [][]*record.TimeParser

	text, cell, extra []byte // scratch
}

// Fields returns the paths that an Encoder reads.
func (f *Format) Fields() (paths []string) {
	for _, c := range f.columns {
		paths = append(paths, c.Name)
	}
	if len(paths) > 0 {
		paths = append(paths, "ce:specversion") // for extraFields
	}
	return paths
}

// NewEncoder returns an Encoder of the scanner's current record. The scanner's
// first paths must be [Format.Fields].
func (f *Format) NewEncoder(times Times, scanner *record.Scanner) (*Encoder, error) {
	e := &Encoder{format: f, scanner: scanner, members: map[string]bool{}}
	given, err := record.NewTimeParser(times.Format, times.Zone)
	if err != nil {
		return nil, err
	}
	usual, err := record.NewTimeParser("", times.Zone)
	if err != nil {
		return nil, err
	}
	for _, c := range f.columns {
		name, ok := record.MemberName(c.Name)
		if ok {
			e.members[name] = true
		}
		e.flat = append(e.flat, ok && name == c.Name && !strings.Contains(name, "."))
		// --time-format describes the --time field, so for another column it comes second.
		if times.Field == "" || times.Field == c.Name {
			e.times = append(e.times, []*record.TimeParser{given, usual})
		} else {
			e.times = append(e.times, []*record.TimeParser{usual, given})
		}
	}
	return e, nil
}

// Append appends the current record's row. An error names the field that does
// not fit, is the reason for a dead letter, and comes with dst as it was.
func (e *Encoder) Append(dst []byte) ([]byte, error) {
	switch {
	case e.format.name == Text && e.scanner.Line() != nil:
		return append(append(dst, e.scanner.Line()...), '\n'), nil
	case !HasColumns(e.format.name):
		return append(append(dst, e.scanner.JSON()...), '\n'), nil
	}
	row, csv := dst, e.format.name == CSV
	covered := len("{") // how long the record is, if it is compact and the columns hold all of it
	for i := range e.format.columns {
		v := e.scanner.Value(i)
		if e.flat[i] && v.Kind != record.Missing {
			covered += len(e.format.columns[i].Name) + len(`"":,`) + len(v.Raw)
		}
		var err error
		if csv {
			row, err = e.appendCSV(row, i, v)
			row = append(row, ',')
		} else {
			row, err = e.appendParquet(row, i, v)
		}
		if err != nil {
			c := e.format.columns[i]
			return dst, fmt.Errorf("field `%s` does not fit its %s column: %w", c.Name, c.Type, err)
		}
	}
	switch extra := e.extraFields(covered); {
	case csv && extra == nil:
		return append(row, '\n'), nil
	case csv:
		return append(appendCSVText(row, extra, false), '\n'), nil
	case extra == nil:
		return append(row, 0), nil
	default:
		return appendCell(row, extra), nil
	}
}

// extraFields returns the members that have no column as an object, or nil.
func (e *Encoder) extraFields(covered int) []byte {
	doc := e.scanner.JSON()
	if len(e.format.columns) == 0 {
		return doc // even {}, or a CSV row would be a blank line
	}
	// The lengths spare most records a second pass. A CloudEvent's columns can
	// come from inside its data, so there the sum proves nothing.
	if covered == len(doc) && e.scanner.Value(len(e.format.columns)).Kind == record.Missing {
		return nil
	}
	extra, before := e.extra[:0], byte('{')
	for name, v := range record.Members(doc) {
		if !e.members[string(name)] {
			extra = append(append(record.AppendString(append(extra, before), name), ':'), v.Raw...)
			before = ','
		}
	}
	if len(extra) == 0 {
		return nil
	}
	e.extra = append(extra, '}')
	return e.extra
}
